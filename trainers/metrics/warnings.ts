/** Watches a run's metrics for signs that it is wasting its time. */

import type { Config } from "../config/schema.ts";
import type { Fault } from "../rollout/prompts.ts";
import type { Metrics } from "./iteration.ts";
import { mean } from "./statistics.ts";

/** A trend is judged over this many iterations, since a single one is noisy. */
const WINDOW = 10;
/**
 * The entropy, in nats per token, that counts as collapsed. A choice between two has this much when
 * one is taken 99.7% of the time.
 */
const COLLAPSED_ENTROPY = 0.02;
/** An agent that wins this often at its last attempt has little left to learn. */
const SOLVED = 0.9;

type Settings = Pick<Config, "iterations" | "mode">;

interface CheckContext {
  latest: Metrics;
  /** The mean over the last iterations. It is NaN, which passes no test, until there are enough. */
  recentMean: (read: (metrics: Metrics) => number) => number;
  /** Whether the agent wins nearly always, or sometimes in the run's second half. */
  mayHaveConverged: boolean;
  config: Settings;
}

type Check = (evidence: CheckContext) => string | false;

const CHECKS: readonly Check[] = [
  ({ latest: { skippedSteps, iteration } }) =>
    skippedSteps > 0 &&
    `steps skipped for a non-finite gradient: ${skippedSteps} by iteration ${iteration}. ` +
      "Try a lower update.learningRate or credit.rewardScale.",
  ({ latest: { truncations, iteration } }) =>
    truncations > 0 &&
    `contexts that dropped their oldest history: ${truncations} in iteration ${iteration}. ` +
      "Raise contextTokens, or set memory to reflection.",
  ({ latest, recentMean, config }) =>
    // In `choose` mode only reflections can be invalid, and one that is cut off still serves.
    config.mode === "free" && recentMean(({ invalid }) => invalid) > 0.5 &&
    `most replies of the last ${WINDOW} iterations were invalid. ` +
      describeFaults(latest.faults),
  ({ recentMean, mayHaveConverged }) =>
    !mayHaveConverged && recentMean(({ signal }) => signal) === 0 &&
    `no group has carried a signal for ${WINDOW} iterations: its rollouts all earn the same, so ` +
      "nothing is learned. Try easier instances, rewards for progress, demonstrations, or a " +
      "higher groupSize or temperature.",
  ({ recentMean, mayHaveConverged }) =>
    !mayHaveConverged && recentMean(({ moveEntropy }) => moveEntropy ?? NaN) < COLLAPSED_ENTROPY &&
    "entropy has collapsed: the agent no longer explores. " +
      "Raise update.entropy, or lower update.learningRate.",
];

const REMEDIES: Record<Fault, string> = {
  cutOff: "were cut off: raise replyTokens and reflection.maxTokens",
  untagged: "had no tags: raise formatSteps",
  illegal: "named an action that is not legal: raise formatSteps",
};

/** Names the commonest cause of invalid replies, and what to do about it. */
function describeFaults(faults: Metrics["faults"]): string {
  const [commonest] = (Object.keys(REMEDIES) as Fault[]).sort((a, b) => faults[b] - faults[a]);
  return `Most of them ${REMEDIES[commonest]}, or set mode to choose.`;
}

export class Warnings {
  readonly #pending = new Set(CHECKS);
  readonly #window: Metrics[] = [];

  constructor(private readonly config: Settings) {}

  /** Takes each iteration in turn, and returns what is newly wrong. Each kind is told only once. */
  after(latest: Metrics): string[] {
    const window = this.#window, { config } = this;
    if (window.push(latest) > WINDOW) window.shift();
    const recentMean: CheckContext["recentMean"] = (read) =>
      window.length < WINDOW ? NaN : mean(window.map(read));
    const mayHaveConverged = recentMean(({ success }) => success.at(-1)!) >= SOLVED ||
      (latest.iteration > config.iterations / 2 &&
        recentMean(({ success }) => success.at(-1)!) > 0);
    return [...this.#pending].flatMap((check) => {
      const message = check({ latest, recentMean, mayHaveConverged, config });
      return message && this.#pending.delete(check) ? message : [];
    });
  }
}
