/** Means over the study's three seeds, and what can be concluded from them. */

import { mean, standardError } from "../../trainers/metrics/statistics.ts";

/** Student's t for a 95% interval with two degrees of freedom. */
const T = 4.302653;

export interface Estimate {
  mean: number;
  low: number;
  high: number;
}

export function estimate(values: readonly number[]): Estimate {
  if (values.length !== 3) {
    throw new RangeError(`the interval is for 3 seeds, not ${values.length}`);
  }
  const centre = mean(values), margin = T * standardError(values);
  return { mean: centre, low: centre - margin, high: centre + margin };
}

/** Seed by seed, since runs of one seed share their warm start and their evaluation's instances. */
export function difference(ours: readonly number[], theirs: readonly number[]): Estimate {
  return estimate(ours.map((value, seed) => value - theirs[seed]));
}

export function verdict({ low, high }: Estimate): "better" | "worse" | "unclear" {
  return low > 0 ? "better" : high < 0 ? "worse" : "unclear";
}

export function show({ mean, high }: Estimate): string {
  return `${mean.toFixed(3)} ± ${(high - mean).toFixed(3)}`;
}
