/**
 * A solver that sees only what an agent sees, and forgets nothing. It keeps every layout that fits
 * its attempts so far, and chooses each click greedily. Its chance of winning is summed exactly over
 * the held-out boards. The best strategy's chance lies between that and the share that can be won.
 */

import { pauseForEvents } from "../../util/pause.ts";
import type { Ceiling, Contest } from "../environment.ts";
import { Board, MINE } from "./board.ts";
import type { Rules } from "./game.ts";

/** The most layouts times cells that are solved. A board of 6×6 with 4 mines is just within it. */
const MAX_CELLS = 2_200_000;
/** How much more a mine counts against a click than its being needed counts for it. */
const MINE_COST = 4;

/** A board, with what the solver asks of it often. */
class Layout {
  readonly isHeldOut: boolean;
  readonly isNeeded: boolean[];
  /** The clicks of a shortest win from a closed board, which players call its 3BV. */
  readonly fewestClicks: number;
  readonly #views = new Map<readonly number[], string>();

  constructor(readonly board: Board) {
    const { counts } = board;
    this.isHeldOut = board.isHeldOut();
    this.isNeeded = Array.from(counts, (_, cell) => board.isNeeded(cell));
    const needed = [...counts.keys()].filter((cell) => this.isNeeded[cell]);
    this.fewestClicks = new Set(needed.map((cell) => this.view(cell))).size;
  }

  /** A key for what a click shows. */
  view(clicked: number): number | string {
    const { counts } = this.board, shown = (cell: number): number => 10 * cell + counts[cell];
    if (counts[clicked] !== 0) return shown(clicked);
    const region = this.board.region(clicked);
    if (!this.#views.has(region)) this.#views.set(region, region.map(shown).join());
    return this.#views.get(region)!;
  }
}

/** A layout after the game's first click, with the chance of that click. */
interface Start {
  layout: Layout;
  firstClick: number;
  weight: number;
}

function* listMines(cells: number, count: number): Generator<number[]> {
  if (count === 0) return yield [];
  for (let last = count - 1; last < cells; last++) {
    for (const others of listMines(last, count - 1)) yield [...others, last];
  }
}

/** The layout's starts. First clicks in one blank region look alike, so they are one start. */
function listStarts(layout: Layout): Start[] {
  const clicks = layout.board.firstClicks();
  return [...Map.groupBy(clicks, (cell) => layout.view(cell)).values()]
    .map((alike) => ({ layout, firstClick: alike[0], weight: alike.length / clicks.length }));
}

function heldOutWeight(starts: readonly Start[]): number {
  return starts.reduce((sum, { layout, weight }) => sum + (layout.isHeldOut ? weight : 0), 0);
}

/** The closed cell that is most likely needed, and least likely a mine. It does not know the split. */
function chooseClick(starts: readonly Start[], open: ReadonlySet<number>): number {
  const scores = new Float64Array(starts[0].layout.isNeeded.length);
  for (const { layout: { isNeeded, board }, weight } of starts) {
    for (let cell = 0; cell < scores.length; cell++) if (isNeeded[cell]) scores[cell] += weight;
    for (const mine of board.mines) scores[mine] -= MINE_COST * weight;
  }
  for (const cell of open) scores[cell] = -Infinity;
  return scores.indexOf(Math.max(...scores));
}

/** Undefined if the board has too many layouts. */
export async function solve(
  { size, mines, clicks }: Rules,
  { attempts, freshInstances, signal }: Contest,
): Promise<Ceiling | undefined> {
  let layouts = 1;
  for (let mine = 0; mine < mines; mine++) layouts *= (size * size - mine) / (mine + 1);
  if (layouts * size * size > MAX_CELLS) return undefined;

  const all: Start[] = [];
  for (const cells of listMines(size * size, mines)) {
    await pauseForEvents(signal);
    all.push(...listStarts(new Layout(new Board(size, cells))));
  }
  const isWinnable = ({ layout, firstClick }: Start): boolean =>
    layout.fewestClicks - Number(layout.isNeeded[firstClick]) <= clicks;
  const canScore = (start: Start): boolean => start.layout.isHeldOut && isWinnable(start);
  const wins = new Array<number>(freshInstances ? 1 : attempts).fill(0);

  // Each call has the starts that have looked alike so far, and splits them by what a click shows.
  const begin = (starts: readonly Start[], attempt: number): void => {
    const [{ layout, firstClick }] = starts;
    if (attempt < wins.length) play(starts, attempt, new Set(layout.board.region(firstClick)), 1);
  };
  const play = (
    starts: readonly Start[],
    attempt: number,
    open: Set<number>,
    click: number,
  ): void => {
    const cell = chooseClick(starts, open);
    for (const alike of Map.groupBy(starts, ({ layout }) => layout.view(cell)).values()) {
      if (!alike.some(canScore)) continue;
      const { board } = alike[0].layout, next = new Set([...open, ...board.region(cell)]);
      const isMine = board.counts[cell] === MINE;
      if (!isMine && next.size === board.safeCells) wins[attempt] += heldOutWeight(alike);
      else if (isMine || click === clicks) begin(alike, attempt + 1);
      else play(alike, attempt, next, click + 1);
    }
  };
  for (
    const starts of Map.groupBy(all, ({ layout, firstClick }) => layout.view(firstClick)).values()
  ) {
    await pauseForEvents(signal);
    if (starts.some(canScore)) begin(starts, 0);
  }

  const total = heldOutWeight(all);
  const success = Array.from(
    { length: attempts },
    (_, index) =>
      freshInstances
        ? 1 - (1 - wins[0] / total) ** (index + 1)
        : Math.min(1, wins.slice(0, index + 1).reduce((sum, won) => sum + won) / total),
  );
  return { success, winnable: heldOutWeight(all.filter(isWinnable)) / total, estimated: true };
}
