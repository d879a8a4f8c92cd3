/** A square board with its mines, and what a click on it opens. Cells are numbered row by row. */

import { hashJson } from "../../util/hash.ts";
import type { Random } from "../environment.ts";

export const MINE = -1;

const HELD_OUT_ONE_IN = 4;

export class Board {
  /** For each cell, how many of its neighbours are mines, or `MINE`. */
  readonly counts: Int8Array;
  readonly #regions: (readonly number[] | undefined)[] = [];

  constructor(readonly size: number, readonly mines: readonly number[]) {
    this.counts = new Int8Array(size * size);
    for (const mine of mines) for (const cell of this.around(mine)) this.counts[cell]++;
    for (const mine of mines) this.counts[mine] = MINE;
  }

  get safeCells(): number {
    return this.counts.length - this.mines.length;
  }

  /** A cell and its neighbours. */
  around(cell: number): number[] {
    const { size } = this, row = Math.floor(cell / size), column = cell % size, cells = [];
    for (let r = Math.max(row - 1, 0); r <= Math.min(row + 1, size - 1); r++) {
      for (let c = Math.max(column - 1, 0); c <= Math.min(column + 1, size - 1); c++) {
        cells.push(r * size + c);
      }
    }
    return cells;
  }

  /**
   * The cells that a click opens, in order: a blank cell opens its neighbours too, and so on. All
   * the blank cells of a region give the same array.
   */
  region(clicked: number): readonly number[] {
    if (this.counts[clicked] !== 0) return [clicked];
    if (!this.#regions[clicked]) {
      const reached = new Set([clicked]);
      for (const cell of reached) {
        if (this.counts[cell] === 0) this.around(cell).forEach((next) => reached.add(next));
      }
      const cells = [...reached].sort((a, b) => a - b);
      for (const cell of cells) if (this.counts[cell] === 0) this.#regions[cell] = cells;
    }
    return this.#regions[clicked]!;
  }

  /** Whether a shortest win may click a cell: it is blank, or it is safe and no blank cell opens it. */
  isNeeded(cell: number): boolean {
    const { counts } = this;
    return counts[cell] === 0 ||
      (counts[cell] !== MINE && this.around(cell).every((next) => counts[next] !== 0));
  }

  /** The cells on which the game may make its own first click: safe ones that do not win at once. */
  firstClicks(): number[] {
    return [...this.counts.keys()]
      .filter((cell) => this.counts[cell] !== MINE && this.region(cell).length < this.safeCells);
  }

  /** Whether only evaluation has this layout. It is the same for one that is turned or mirrored. */
  isHeldOut(): boolean {
    const { size, mines } = this;
    const images = Array.from({ length: 8 }, (_, symmetry) =>
      mines.map((mine) => {
        const [row, column] = [Math.floor(mine / size), mine % size]
          .map((place, axis) => symmetry >> axis & 1 ? size - 1 - place : place);
        return symmetry & 4 ? column * size + row : row * size + column;
      }).sort((a, b) => a - b).join());
    return parseInt(hashJson(images.sort()[0]).slice(0, 8), 16) % HELD_OUT_ONE_IN === 0;
  }
}

/** A board on one side of the split, with every layout of that side as likely. */
export function drawBoard(size: number, count: number, random: Random, heldOut: boolean): Board {
  for (;;) {
    const mines = new Set<number>();
    while (mines.size < count) mines.add(random.int(size * size));
    const board = new Board(size, [...mines]);
    if (board.isHeldOut() === heldOut) return board;
  }
}
