/** One attempt at a board, with the text, the actions and the rewards of LaMer's Minesweeper. */

import type { Line, Outcome, TextStyle, Turn } from "../environment.ts";
import { type Board, MINE } from "./board.ts";

export interface Rules {
  size: number;
  mines: number;
  /** The most clicks in an attempt, not counting the game's own first one. */
  clicks: number;
}

const REWARD = { win: 10, mine: -0.1, oneCell: 0.5, severalCells: 2, noEffect: -1 };

const ENDINGS = {
  win: "You win.",
  mine: "You hit a mine.",
  late: "You have no clicks left.",
};

export function rulesText({ size, mines, clicks }: Rules): Record<TextStyle, string> {
  const full = [
    `You are playing Minesweeper on a board of ${size} by ${size} cells, of which ${mines} hide a mine.`,
    "On the board, ? is a closed cell, a digit counts the mines in the eight cells around it, . has none around it, and * is a mine.",
    "Open a cell by giving its row and column, counted from 1, as in (2, 3). A cell with no mine around it opens its neighbours too.",
    `You win when every cell without a mine is open. You lose if you open a mine, or have not won after ${clicks} clicks.`,
  ];
  return { terse: "minesweeper", full: full.join("\n") };
}

/** The action for each cell. Open cells stay legal, as in LaMer, where such a click costs a point. */
export function listActions(size: number): string[] {
  return Array.from(
    { length: size * size },
    (_, cell) => `(${Math.floor(cell / size) + 1}, ${cell % size + 1})`,
  );
}

/** Words that random play may miss. */
export function vocabulary(): string[] {
  return ["1 2 3 4 5 6 7 8", ...Object.values(ENDINGS)];
}

/** The last click and how the attempt ended, which places the mine if it hit one. */
export function recap({ actions }: Line, { observation }: Outcome): string {
  return [...actions.slice(-1), observation.split("\n").at(-1)].join(" ");
}

function draw({ size, counts }: Board, open: ReadonlySet<number>): string {
  const symbols = Array.from(
    counts,
    (count, cell) => !open.has(cell) ? "?" : count === MINE ? "*" : count || ".",
  );
  return Array.from(
    { length: size },
    (_, row) => `Row ${row + 1}: ${symbols.slice(row * size, (row + 1) * size).join(" ")}`,
  ).join("\n");
}

export function* playBoard(
  board: Board,
  firstClick: number,
  clicks: number,
  actions: readonly string[],
): Generator<Turn, Outcome, string> {
  const open = new Set(board.region(firstClick));
  const end = (ending: keyof typeof ENDINGS, reward: number): Outcome => (
    { observation: `${draw(board, open)}\n${ENDINGS[ending]}`, reward, won: ending === "win" }
  );
  let reward = 0;
  for (let click = 0; click < clicks; click++) {
    const observation = draw(board, open), before = open.size;
    const clicked = actions.indexOf(yield { observation, actions, reward, state: observation });
    for (const cell of board.region(clicked)) open.add(cell);
    if (board.counts[clicked] === MINE) return end("mine", REWARD.mine);
    if (open.size === board.safeCells) return end("win", REWARD.win);
    reward = [REWARD.noEffect, REWARD.oneCell][open.size - before] ?? REWARD.severalCells;
  }
  return end("late", reward);
}
