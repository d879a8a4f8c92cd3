/** A* over moves, for shortest solutions and for dead ends. Every search has a budget. */

import { Cache } from "../../util/cache.ts";
import { advance, type Move, type Position, positionKey, type Room } from "./level.ts";

export interface Limits {
  /** The most positions to look at. */
  budget: number;
  /** The longest solution that counts. */
  maxMoves?: number;
  /** Above 1, the search is greedier, and its solution need not be a shortest. */
  greed?: number;
}

/** `none` is a proof that no solution counts; `unknown` means that the budget ran out. */
export type Verdict = readonly Move[] | "none" | "unknown";

interface Visit {
  position: Position;
  moves: number;
  /** A lower bound on the pushes that are still needed. */
  pushes: number;
  last?: { move: Move; from: Visit };
}

/** The positions searched for a dead end: enough for a 6×6 room with three boxes, in milliseconds. */
const DEAD_END_BUDGET = 8000;
const MAX_CACHED_POSITIONS = 4096;

export class Solver {
  /** The fewest pushes that take a lone box from each cell to a target, or infinity. */
  readonly #pushes: Float32Array;
  readonly #deadEnds = new Cache<string, boolean>(MAX_CACHED_POSITIONS);

  constructor(private readonly room: Room) {
    const pushes = this.#pushes = new Float32Array(room.floor.length).fill(Infinity);
    const queue = [...room.targets];
    for (const target of queue) pushes[target] = 0;
    for (const cell of queue) {
      for (const step of room.steps) {
        const from = cell + step;
        if (!room.floor[from] || !room.floor[from + step] || pushes[from] < Infinity) continue;
        pushes[from] = pushes[cell] + 1;
        queue.push(from);
      }
    }
  }

  /** True only when it is proved that no solution is left. */
  isDeadEnd(position: Position): boolean {
    return this.#deadEnds.get(positionKey(position), () => {
      // A position costs in proportion to its boxes, so crowded levels get fewer.
      const budget = DEAD_END_BUDGET / Math.max(1, position.boxes.length - 2);
      return this.solve(position, { budget, greed: 4 }) === "none";
    });
  }

  solve(start: Position, { budget, maxMoves = Infinity, greed = 1 }: Limits): Verdict {
    const byEstimate: Visit[][] = [], seen = new Set<string>();
    let least = Infinity;
    const offer = (visit: Visit): void => {
      if (visit.pushes === Infinity || visit.moves + visit.pushes > maxMoves) return;
      const estimate = visit.moves + greed * visit.pushes;
      (byEstimate[estimate] ??= []).push(visit);
      least = Math.min(least, estimate);
    };

    offer({ position: start, moves: 0, pushes: this.#pushesLeft(start.boxes) });
    while (least < byEstimate.length) {
      const from = byEstimate[least]?.pop();
      if (!from) {
        least++;
        continue;
      }
      if (from.pushes === 0) return movesTo(from);
      if (seen.size === seen.add(positionKey(from.position)).size) continue;
      if (seen.size > budget) return "unknown";
      for (let move = 0; move < 4; move++) {
        const position = advance(this.room, from.position, move);
        if (position === from.position) continue;
        const pushed = position.boxes !== from.position.boxes;
        const pushes = pushed ? this.#pushesLeft(position.boxes) : from.pushes;
        offer({ position, moves: from.moves + 1, pushes, last: { move, from } });
      }
    }
    return "none";
  }

  #pushesLeft(boxes: readonly number[]): number {
    let sum = 0;
    for (const box of boxes) {
      if (this.#pushes[box] > 0 && this.#isJammed(box, boxes)) return Infinity;
      sum += this.#pushes[box];
    }
    return sum;
  }

  /** Whether a box is in a 2×2 block of walls and boxes, where no box can ever move. */
  #isJammed(box: number, boxes: readonly number[]): boolean {
    const { room } = this, blocks = (step: number): boolean => !room.isFree(box + step, boxes);
    const closes = (vertical: number): boolean =>
      blocks(vertical) &&
      ((blocks(-1) && blocks(vertical - 1)) || (blocks(1) && blocks(vertical + 1)));
    return closes(-room.width) || closes(room.width);
  }
}

function movesTo(end: Visit): Move[] {
  const moves: Move[] = [];
  for (let { last } = end; last; last = last.from.last) moves.push(last.move);
  return moves.reverse();
}
