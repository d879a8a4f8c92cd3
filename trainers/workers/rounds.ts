/** An iteration that is played in shares, whose results are put together in a fixed order. */

import type { Parameters } from "../../models/parameters.ts";
import type { RolloutSummary } from "../algorithm/groups.ts";
import type { WeightedOpponent } from "../algorithm/population.ts";
import type { Sums } from "../algorithm/update.ts";
import type { RolloutSpec } from "../rollout/batch.ts";

/** What is left of an iteration's rollouts once they are learned from. */
export interface Played {
  /** In the order of their groups. */
  rollouts: RolloutSummary[];
  tokens: number;
  /** The first rollout, as text. */
  sample: string;
}

/** The same of one share, in a form that can be sent. Only that of group 0 has the sample. */
export interface Tally {
  rollouts: Omit<RolloutSummary, "opponent">[];
  tokens: number;
  sample?: string;
}

/** One iteration's rollouts and gradients. */
export interface Round {
  /**
   * Sets `gradients` to the mean gradient of these groups, at the weights as they are now. It is
   * called for each minibatch in order.
   */
  gradientOf(groups: readonly number[], gradients: Parameters): Promise<Sums>;
  /** It is whole once every group has been asked for. */
  played: Played;
}

export interface Workers {
  /** Whether an abort can end a round between two of its steps. */
  readonly isAbortable: boolean;
  /** Starts an iteration whose rollouts are all sampled from the weights as they are now. */
  begin(done: number, weights: Parameters, rivals: readonly WeightedOpponent[]): Promise<Round>;
  /** Gives notice of the next `begin`, which an abort may yet call off. Nothing comes between. */
  headStart?(done: number, weights: Parameters, rivals: readonly WeightedOpponent[]): void;
}

export function runsOf(items: readonly number[], length: number): number[][] {
  const count = Math.ceil(items.length / length);
  return Array.from({ length: count }, (_, run) => items.slice(run * length, (run + 1) * length));
}

/** Puts a share's rollouts in their places, each with the opponent that was drawn for it. */
export function record(
  played: Played,
  drawn: readonly RolloutSpec[][],
  groups: readonly number[],
  { rollouts, tokens, sample = "" }: Tally,
): void {
  const groupSize = drawn[0].length;
  rollouts.forEach((rollout, index) => {
    const group = groups[Math.floor(index / groupSize)], member = index % groupSize;
    played.rollouts[group * groupSize + member] = {
      ...rollout,
      opponent: drawn[group][member].opponent,
    };
  });
  played.tokens += tokens;
  if (groups[0] === 0) played.sample = sample;
}

/** Adds up the gradients of summed losses, as their number of tokens is known only at the end. */
export class GradientSum {
  readonly #total: Float32Array;

  constructor(private readonly gradients: Parameters) {
    this.#total = new Float32Array(gradients.flat.length);
  }

  add(part: Float32Array): void {
    const total = this.#total;
    for (let i = 0; i < total.length; i++) total[i] += part[i];
  }

  /** Sets the gradients to the mean over so many tokens. */
  finish(tokens: number): void {
    const total = this.#total, divisor = tokens || 1, { backend, flat } = this.gradients;
    for (let i = 0; i < total.length; i++) total[i] /= divisor;
    backend.write(flat, total);
  }
}
