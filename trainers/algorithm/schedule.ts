/**
 * The schedules of the learning rate and the entropy bonus. A run that is resumed with another
 * length goes on from the point that it has reached in them, and never goes back.
 */

import { warmUpAndDecay } from "../../models/optimizer.ts";
import type { Config } from "../config/schema.ts";

/** A part of a run, which ended when the run was resumed with another length, rate or entropy. */
export interface Stage {
  /** The iterations that the run had done by then. */
  until: number;
  /** The length that the run had in this part. */
  iterations: number;
}

/** What the schedules give an iteration. */
export interface ScheduleValues {
  learningRate: number;
  /** The factor of both entropy bonuses. It falls from 1 to `entropyDecay`. */
  entropyFactor: number;
}

/** The values for the iteration that follows `iteration` finished ones. */
export function scheduleAt(
  { update, iterations }: Config,
  iteration: number,
  earlier: readonly Stage[] = [],
): ScheduleValues {
  // Each stage spreads what is left of the first one's schedule over the iterations that it has left.
  const stages = [...earlier, { until: iteration, iterations }], total = stages[0].iterations;
  let done = 0, from = 0;
  for (const { until, iterations: end } of stages) {
    done += (total - done) / (end - from) * (until - from);
    from = until;
  }
  const rateFactor = update.schedule === "cosine" ? warmUpAndDecay(done, total) : 1;
  return {
    learningRate: update.learningRate * rateFactor,
    entropyFactor: 1 - (1 - update.entropyDecay) * done / total,
  };
}
