/**
 * The reference model's passes of one iteration, done by whichever half has time. They need no
 * weights and give the same bits in either thread, so they take up the slack when one half is slow.
 */

import type { Lesson } from "../update.ts";
import { growableBuffer, growTo } from "./growable.ts";

type Target = Lesson["targets"][number];

const [OPEN, TAKEN, DONE] = [0, 1, 2];

/** Shared memory for the chores of the groups that one half played. It grows to fit. */
export interface ChoreBoard {
  /** An i32 for each minibatch. */
  states: SharedArrayBuffer;
  /** An f32 for each target that has a KL term. */
  results: SharedArrayBuffer;
}

export function newChoreBoard(): ChoreBoard {
  return { states: growableBuffer(), results: growableBuffer() };
}

interface Chore {
  minibatch: number;
  targets: Target[];
  state: Int32Array;
  results: Float32Array;
}

export class Chores {
  /** By minibatch, and within one this half's own first. */
  #chores: Chore[] = [];

  /** `score` sets the targets' `referenceLogProb`. */
  constructor(private readonly score: (targets: Target[]) => Promise<unknown>) {}

  /** Lists one half's chores. That half lists them first, as `isNew`. */
  add(board: ChoreBoard, minibatches: readonly Target[][], isNew: boolean): void {
    const lists = minibatches.map((targets) => targets.filter(({ klWeight }) => klWeight > 0));
    if (isNew) {
      growTo(board.states, 4 * lists.length);
      growTo(board.results, 4 * lists.reduce((sum, { length }) => sum + length, 0));
      new Int32Array(board.states).fill(OPEN);
    }
    let first = 0;
    lists.forEach((targets, minibatch) => {
      const state = new Int32Array(board.states, 4 * minibatch, 1);
      const results = new Float32Array(board.results, 4 * first, targets.length);
      if (targets.length > 0) this.#chores.push({ minibatch, targets, state, results });
      first += targets.length;
    });
    this.#chores.sort((a, b) => a.minibatch - b.minibatch);
  }

  /** Does the most urgent chore that nobody has taken. Returns whether there was one. */
  async doOne(): Promise<boolean> {
    const chore = this.#chores.find(({ state }) =>
      Atomics.compareExchange(state, 0, OPEN, TAKEN) === OPEN
    );
    if (!chore) return false;
    // One that fails is left open, so that the other half meets the error too and does not wait.
    let outcome = OPEN;
    try {
      await this.score(chore.targets);
      chore.targets.forEach((target, index) => chore.results[index] = target.referenceLogProb);
      outcome = DONE;
      return true;
    } finally {
      Atomics.store(chore.state, 0, outcome);
      Atomics.notify(chore.state, 0);
    }
  }

  /** Gives the targets of the next minibatch their results. */
  async finish(minibatch: number): Promise<void> {
    while (this.#chores[0]?.minibatch === minibatch) {
      const [{ targets, state, results }] = this.#chores;
      while (Atomics.load(state, 0) !== DONE) {
        if (!await this.doOne()) Atomics.wait(state, 0, TAKEN);
      }
      targets.forEach((target, index) => target.referenceLogProb = results[index]);
      this.#chores.shift();
    }
  }
}
