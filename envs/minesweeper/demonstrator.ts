/**
 * A player who sees the mines. A model that predicts its clicks from the board must work out where
 * they can be. It loses some attempts on purpose, to show how the next uses what those revealed.
 */

import type { Random } from "../environment.ts";
import type { Board } from "./board.ts";

/** A demonstration draws one of these as the number of attempts that it loses. */
const LOSSES = [0, 1, 1, 2];

/** The clicks of each attempt, the last of which wins. Undefined if no `maxClicks` clicks can. */
export function planAttempts(
  board: Board,
  firstClick: number,
  maxClicks: number,
  random: Random,
): number[][] | undefined {
  const win = drawShortestWin(board, firstClick, random);
  if (win.length > maxClicks) return undefined;
  const unseen = [...board.mines];
  const losses = Array.from({ length: random.pick(LOSSES) }, () => [
    ...drawShortestWin(board, firstClick, random).slice(0, random.int(win.length)),
    ...unseen.splice(random.int(unseen.length), 1),
  ]);
  return [...losses, win];
}

/** Opens the needed cells in a random order. */
function drawShortestWin(board: Board, firstClick: number, random: Random): number[] {
  let left = [...board.counts.keys()].filter((cell) => board.isNeeded(cell));
  const clicks = [firstClick];
  for (;;) {
    const opened = board.region(clicks.at(-1)!);
    left = left.filter((cell) => !opened.includes(cell));
    if (left.length === 0) return clicks.slice(1);
    clicks.push(random.pick(left));
  }
}
