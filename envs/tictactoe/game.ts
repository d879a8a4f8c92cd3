/** The rules and wording of tic-tac-toe. Each player sees itself as X, whoever moved first. */

import type { Line, Outcome, Seat, TextStyle, Turn } from "../environment.ts";
import { type Game, otherSeat } from "../game.ts";
import { type Board, CELLS_IN, emptyCells, formatBoard, hasLine, tabulate } from "./board.ts";

export interface Position extends Board {
  /** The seat that owns `mine`. */
  readonly seat: Seat;
  /** The cell that the other seat has just marked. */
  readonly lastMove?: number;
}

export const rules: Readonly<Record<TextStyle, string>> = {
  terse: "tictactoe",
  full: "You are playing tic-tac-toe on a 3 by 3 board. You are X and your opponent is O; " +
    "a dot is an empty cell. You take turns to mark an empty cell. Whoever first has three marks " +
    "in a row, a column or a diagonal wins. A full board with no such line is a draw. " +
    "Name your move as row,column, each from 1 to 3: 1,1 is the top left cell and 2,3 is the " +
    "right end of the middle row.",
};

const VERDICTS = { win: "You win.", draw: "It is a draw.", loss: "You lose." };

function coordinates(cell: number, separator: string): string {
  return `${Math.floor(cell / 3) + 1}${separator}${cell % 3 + 1}`;
}

/** The actions for each set of empty cells. Turns share these lists. */
const ACTIONS: Record<TextStyle, readonly (readonly string[])[]> = {
  terse: tabulate((empty) => CELLS_IN[empty].map((cell) => `X${coordinates(cell, "")}`)),
  full: tabulate((empty) => CELLS_IN[empty].map((cell) => coordinates(cell, ","))),
};

function observe(board: Board, theirMove: number | undefined, text: TextStyle): string {
  if (text === "terse") return theirMove === undefined ? "" : `O${coordinates(theirMove, "")}`;
  const grid = formatBoard(board).match(/.../g)!.map((row) => [...row].join(" ")).join("\n");
  const news = theirMove === undefined ? "" : `O played ${coordinates(theirMove, ",")}. `;
  return `${news}The board is:\n${grid}`;
}

function result(won: boolean, drawn?: boolean): keyof typeof VERDICTS {
  return won ? "win" : drawn ? "draw" : "loss";
}

export const game: Game<Position> = {
  starts: [{ mine: 0, theirs: 0, seat: "first", lastMove: undefined }],

  privateView: (): string => "",

  mover(position: Position): Seat | undefined {
    return hasLine(position.theirs) || emptyCells(position) === 0 ? undefined : position.seat;
  },

  turn(position: Position, text: TextStyle): Turn {
    return {
      observation: observe(position, position.lastMove, text),
      actions: ACTIONS[text][emptyCells(position)],
      state: formatBoard(position),
    };
  },

  after(position: Position, action: number): Position {
    const cell = CELLS_IN[emptyCells(position)][action];
    return {
      mine: position.theirs,
      theirs: position.mine | 1 << cell,
      seat: otherSeat(position.seat),
      lastMove: cell,
    };
  },

  outcome(position: Position, seat: Seat, text: TextStyle): Outcome {
    const movedLast = seat !== position.seat;
    const drawn = !hasLine(position.theirs);
    const won = movedLast && !drawn;
    const seen = movedLast
      ? observe({ mine: position.theirs, theirs: position.mine }, undefined, text)
      : observe(position, position.lastMove, text);
    const word = result(won, drawn);
    return {
      observation: text === "terse" ? `${seen} ${word}`.trimStart() : `${seen}\n${VERDICTS[word]}`,
      reward: won ? 1 : drawn ? 0 : -1,
      won,
      drawn,
    };
  },
};

/** The result, the agent's first move and the reply to it, such as `loss X11 O22`. */
export function recap({ turns, actions }: Line, { won, drawn }: Outcome): string {
  return [result(won, drawn), actions[0], turns[1]?.observation].filter(Boolean).join(" ");
}
