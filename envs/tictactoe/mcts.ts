/**
 * Monte Carlo tree search with a solver, move for move as likely as OpenSpiel's Python `MCTSBot`
 * with one random playout per leaf.
 *
 * OpenSpiel creates a node's children in shuffled order and visits each before it revisits any.
 * Drawing one untried move per visit is the same thing, and adds at most one node per simulation.
 */

import type { Random } from "../environment.ts";
import { ALL_CELLS, type Board, CELLS_IN, emptyCells, hasLine } from "./board.ts";

/** The root is nobody's child, so its index also ends a list of children. */
const ROOT = 0;
const NONE = ROOT;
const WIN = 1;
const UNPROVEN = 2;
const FACTORIALS = [1, 1, 2, 6, 24, 120, 720, 5040, 40320, 362880];

/** The result of random play from an unfinished game, for the player who has just moved. */
function playout(mover: number, waiting: number, random: Random): number {
  let empty = ALL_CELLS ^ mover ^ waiting;
  // One draw orders all the empty cells: its digits in the factorial base are the moves.
  let order = random.int(FACTORIALS[CELLS_IN[empty].length]);
  for (let result = -WIN; empty !== 0; result = -result) {
    const cells = CELLS_IN[empty];
    const move = 1 << cells[order % cells.length];
    order = order / cells.length | 0;
    const marked = mover | move;
    if (hasLine(marked)) return result;
    empty ^= move;
    mover = waiting;
    waiting = marked;
  }
  return 0;
}

/** A search whose node arrays serve every move. Values are for the player who moved into a node. */
export class TreeSearch {
  readonly #cell: Uint8Array;
  readonly #untried: Uint16Array;
  readonly #firstChild: Int32Array;
  readonly #nextSibling: Int32Array;
  readonly #visits: Int32Array;
  readonly #total: Int32Array;
  readonly #proven: Int8Array;
  /** The logarithm of each number of visits. */
  readonly #logs: Float64Array;
  #nodes = 0;

  /** `simulations` must be two or more, as the first only visits the root. */
  constructor(readonly simulations: number, private readonly exploration: number = 1.4) {
    this.#cell = new Uint8Array(simulations);
    this.#untried = new Uint16Array(simulations);
    this.#firstChild = new Int32Array(simulations);
    this.#nextSibling = new Int32Array(simulations);
    this.#visits = new Int32Array(simulations);
    this.#total = new Int32Array(simulations);
    this.#proven = new Int8Array(simulations);
    this.#logs = new Float64Array(simulations).map((_, visits) => Math.log(visits));
  }

  /** The cell to mark on an unfinished board. */
  chooseCell(board: Board, random: Random): number {
    this.#nodes = 0;
    this.#addNode(0, emptyCells(board), 0, UNPROVEN);
    while (this.#visits[ROOT] < this.simulations && this.#proven[ROOT] === UNPROVEN) {
      this.#simulate(ROOT, board.mine, board.theirs, random);
    }
    let best = this.#firstChild[ROOT];
    for (let child = this.#nextSibling[best]; child !== NONE; child = this.#nextSibling[child]) {
      const lead = this.#provenOrZero(child) - this.#provenOrZero(best) ||
        this.#visits[child] - this.#visits[best] ||
        this.#total[child] - this.#total[best];
      if (lead >= 0) best = child;
    }
    return this.#cell[best];
  }

  /** Runs one simulation through a node that has been visited before, and returns its result. */
  #simulate(node: number, mover: number, waiting: number, random: Random): number {
    let child: number;
    let result: number;
    if (this.#untried[node] !== 0) {
      child = this.#expand(node, mover, waiting, random);
      result = -this.#total[child];
    } else if (this.#firstChild[node] !== NONE) {
      child = this.#select(node);
      result = -this.#simulate(child, waiting, mover | 1 << this.#cell[child], random);
    } else {
      child = NONE;
      result = this.#proven[node];
    }
    this.#visits[node]++;
    this.#total[node] += result;
    if (child !== NONE && this.#proven[child] !== UNPROVEN) this.#solve(node);
    return result;
  }

  /** Adds the child for a random untried move, with the result of its first visit. */
  #expand(node: number, mover: number, waiting: number, random: Random): number {
    const cell = random.pick(CELLS_IN[this.#untried[node]]);
    const marked = mover | 1 << cell;
    const empty = ALL_CELLS ^ marked ^ waiting;
    const proven = hasLine(marked) ? WIN : empty === 0 ? 0 : UNPROVEN;
    const child = proven === UNPROVEN
      ? this.#addNode(cell, empty, playout(waiting, marked, random), proven)
      : this.#addNode(cell, 0, proven, proven);
    this.#untried[node] ^= 1 << cell;
    this.#nextSibling[child] = this.#firstChild[node];
    this.#firstChild[node] = child;
    return child;
  }

  /** The child with the highest bound. Lists run newest first, so `>=` gives ties to the oldest. */
  #select(node: number): number {
    const logVisits = this.#logs[this.#visits[node]];
    let best = NONE;
    let highest = -Infinity;
    for (let child = this.#firstChild[node]; child !== NONE; child = this.#nextSibling[child]) {
      const visits = this.#visits[child];
      const bound = this.#proven[child] === UNPROVEN
        ? this.#total[child] / visits + this.exploration * Math.sqrt(logVisits / visits)
        : this.#proven[child];
      if (bound >= highest) {
        best = child;
        highest = bound;
      }
    }
    return best;
  }

  /** Proves a node once a child is a proven win for the mover, or all its children are proven. */
  #solve(node: number): void {
    let allProven = this.#untried[node] === 0;
    let best = -WIN;
    for (let child = this.#firstChild[node]; child !== NONE; child = this.#nextSibling[child]) {
      if (this.#proven[child] === UNPROVEN) allProven = false;
      else best = Math.max(best, this.#proven[child]);
    }
    if (allProven || best === WIN) this.#proven[node] = -best;
  }

  #provenOrZero(node: number): number {
    return this.#proven[node] === UNPROVEN ? 0 : this.#proven[node];
  }

  #addNode(cell: number, untried: number, result: number, proven: number): number {
    const node = this.#nodes++;
    this.#cell[node] = cell;
    this.#untried[node] = untried;
    this.#firstChild[node] = NONE;
    this.#visits[node] = 1;
    this.#total[node] = result;
    this.#proven[node] = proven;
    return node;
  }
}
