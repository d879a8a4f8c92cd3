/** Watches a run's metrics for signs that it is wasting its time. */

import type { Config } from "../config/schema.ts";
import type { Metrics } from "../trainer.ts";
import { mean } from "./statistics.ts";

/** A trend is judged over this many iterations, since a single one is noisy. */
const WINDOW = 10;
/** Nats per token. A choice between two has this much when one is taken 99.7% of the time. */
const COLLAPSED_ENTROPY = 0.02;
/** An agent that wins this often at its last attempt has little left to learn. */
const SOLVED = 0.9;

type Settings = Pick<Config, "iterations" | "mode">;

interface Evidence {
  latest: Metrics;
  /** The mean over the last iterations. It is NaN, which passes no test, until there are enough. */
  recently: (read: (metrics: Metrics) => number) => number;
  /** Whether the run is winning, or has so little left to do that settling down is right. */
  isDone: boolean;
  config: Settings;
}

type Check = (evidence: Evidence) => string | false;

const CHECKS: readonly Check[] = [
  ({ latest: { skippedSteps, iteration } }) =>
    skippedSteps > 0 &&
    `steps skipped for a non-finite gradient: ${skippedSteps} by iteration ${iteration}. ` +
      "Try a lower update.learningRate or credit.rewardScale.",
  ({ latest: { unknownWords, iteration } }) =>
    unknownWords > 0 &&
    `words that the built-in model read as <unk>: ${unknownWords} in iteration ${iteration}. ` +
      "It knows only those of its warm start: use fewer distinct words, or a pretrained model.",
  ({ latest: { truncations, iteration } }) =>
    truncations > 0 &&
    `contexts that dropped their oldest history: ${truncations} in iteration ${iteration}. ` +
      "Raise contextTokens, or set memory to reflection.",
  ({ recently, config }) =>
    // In `choose` mode only reflections can be invalid, and one that is cut off still serves.
    config.mode === "free" && recently(({ invalid }) => invalid) > 0.5 &&
    `most replies of the last ${WINDOW} iterations were invalid. ` +
      "Raise replyTokens if they are cut off, or set mode to choose.",
  ({ recently, isDone }) =>
    !isDone && recently(({ signal }) => signal) === 0 &&
    `no group has carried a signal for ${WINDOW} iterations: its rollouts all earn the same, so ` +
      "nothing is learned. Try easier instances, rewards for progress, demonstrations, or a " +
      "higher groupSize or temperature.",
  ({ recently, isDone }) =>
    !isDone && recently(({ moveEntropy }) => moveEntropy ?? NaN) < COLLAPSED_ENTROPY &&
    "entropy has collapsed: the agent no longer explores. " +
      "Raise update.entropy, or lower update.learningRate.",
];

export class Warnings {
  readonly #pending = new Set(CHECKS);
  readonly #window: Metrics[] = [];

  constructor(private readonly config: Settings) {}

  /** Takes each iteration in turn, and returns what is newly wrong. Each kind is told only once. */
  after(latest: Metrics): string[] {
    const window = this.#window, { config } = this;
    if (window.push(latest) > WINDOW) window.shift();
    const recently: Evidence["recently"] = (read) =>
      window.length < WINDOW ? NaN : mean(window.map(read));
    const isDone = recently(({ success }) => success.at(-1)!) >= SOLVED ||
      (latest.iteration > config.iterations / 2 && recently(({ success }) => success.at(-1)!) > 0);
    return [...this.#pending].flatMap((check) => {
      const message = check({ latest, recently, isDone, config });
      return message && this.#pending.delete(check) ? message : [];
    });
  }
}
