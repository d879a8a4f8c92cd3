/** The measures that a run's page and the comparison page both plot. */

import type { Results } from "../trainers/metrics/statistics.ts";
import type { Reader } from "./charts.ts";
import type { Estimate } from "./pool.ts";

/** Both are over all rollouts at every attempt, unlike `reward`, and so compare across attempts. */
export const OUTCOMES = [
  { measure: "success", name: "success", caption: "Success", isShare: true },
  { measure: "latestReward", name: "reward", caption: "Mean reward", isShare: false },
] as const;

export type Measure = typeof OUTCOMES[number]["measure"];

/** Each attempt's result, with its interval over the instances. */
export function listEstimates(results: Results, measure: Measure): (Estimate | null)[] {
  return results.success.map((_, index) => {
    const value = results[measure].at(index);
    return value === undefined ? null : { value, interval: results.intervals[measure][index] };
  });
}

/** Signs of the training's health. A run that lacks one, as an older run may, has no plot of it. */
export const DIAGNOSTICS: readonly { caption: string; read: Reader; isShare?: boolean }[] = [
  { caption: "Entropy", read: ({ entropy }) => entropy },
  { caption: "KL from the sampling policy", read: ({ approxKl }) => approxKl },
  { caption: "KL from the base model", read: ({ kl }) => kl },
  { caption: "Clip fraction", read: ({ clipFraction }) => clipFraction },
  { caption: "Share of invalid replies", read: ({ invalid }) => invalid, isShare: true },
  { caption: "Share of groups with a signal", read: ({ signal }) => signal, isShare: true },
  { caption: "Loss", read: ({ loss }) => loss },
  { caption: "Gradient norm", read: ({ gradNorm }) => gradNorm },
  {
    caption: "Tokens per second",
    read: ({ tokens, seconds }) => tokens && seconds ? tokens / seconds : null,
  },
];
