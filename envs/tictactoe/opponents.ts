/** The paper's tic-tac-toe players. They read a turn's `state`, so either wording suits them. */

import type { Environment, TurnOpponent } from "../environment.ts";
import { following, randomOpponent, wholeArgument, withoutArguments } from "../opponents.ts";
import { CELLS_IN, emptyCells, parseBoard } from "./board.ts";
import { TreeSearch } from "./mcts.ts";

/** An opponent that searches, and so treats every rotation and reflection of a board alike. */
export type SearchOpponent = TurnOpponent & { readonly simulations: number };

export function isSearch(opponent: TurnOpponent): opponent is SearchOpponent {
  return "simulations" in opponent;
}

const MOST_SIMULATIONS = 100_000;

const PREFERENCES = [
  [4, 0, 2, 6, 8, 1, 3, 5, 7],
  [0, 2, 6, 8, 4, 1, 3, 5, 7],
  [1, 3, 5, 7, 4, 0, 2, 6, 8],
  [0, 4, 8, 2, 6, 1, 3, 5, 7],
  [2, 4, 6, 0, 8, 1, 3, 5, 7],
  [8, 6, 2, 0, 4, 7, 5, 3, 1],
];

function mcts(argument: string = "100"): SearchOpponent {
  const simulations = wholeArgument("mcts", argument, 2, MOST_SIMULATIONS);
  const search = new TreeSearch(simulations);
  const opponent: TurnOpponent = ({ state, actions }, random) => {
    const board = parseBoard(state!);
    return actions[CELLS_IN[emptyCells(board)].indexOf(search.chooseCell(board, random))];
  };
  return Object.assign(opponent, { simulations });
}

/** Marks the first empty cell of a fixed list, blind to lines. */
function preferred(argument?: string): TurnOpponent {
  const preference = PREFERENCES[wholeArgument("preferred", argument, 0, PREFERENCES.length - 1)];
  return following(({ state }) => {
    const empty = CELLS_IN[emptyCells(parseBoard(state!))];
    const choice = preference.find((cell) => empty.includes(cell));
    return empty.map((cell) => Number(cell === choice));
  });
}

export const opponents: Environment["opponents"] = {
  ...withoutArguments({ random: randomOpponent }),
  mcts,
  preferred,
};
