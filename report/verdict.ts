/** Says in plain words whether a run worked, from the paired intervals of its evaluation. */

import type { Config } from "../trainers/config/schema.ts";
import type { Gain } from "../trainers/metrics/statistics.ts";
import { decimal } from "./numbers.ts";
import type { SavedEvaluation } from "./record.ts";

type Finding = "better" | "worse" | "unclear";

function judge({ interval }: Gain): Finding {
  if (!interval) return "unclear";
  return interval[0] > 0 ? "better" : interval[1] < 0 ? "worse" : "unclear";
}

function formatGain({ mean, interval }: Gain): string {
  const margin = interval ? ` ± ${decimal((interval[1] - interval[0]) / 2)}` : "";
  return `${mean > 0 ? "+" : ""}${decimal(mean)}${margin}`;
}

const OVER_CHANCE = {
  better: "The agent beats chance",
  worse: "The agent is worse than chance",
  unclear: "The agent does not clearly beat chance",
};
const OVER_CONTROL = {
  better: "Memory helps",
  worse: "Memory hurts",
  unclear: "Memory adds nothing that can be measured",
};

/** The verdict's heading and sentences. There is none for an evaluation saved without its gains. */
export function listVerdict(evaluation: SavedEvaluation, config: Config): string[] {
  const { gains, warmStart, latestReward } = evaluation;
  if (!gains) return [];
  const { overChance, overControl, overWarmStart } = gains;
  const before = evaluation.demonstrations ? "warm start and the demonstrations" : "warm start";
  return [
    `Verdict, from the reward by attempt ${latestReward.length}, with paired 95% intervals:`,
    `${OVER_CHANCE[judge(overChance)]}: ${formatGain(overChance)}.`,
    overControl &&
    `${OVER_CONTROL[judge(overControl)]}: ${formatGain(overControl)} over the control.`,
    warmStart && overWarmStart &&
    `The ${before} reached ${decimal(warmStart.latestReward.at(-1))}, and ` +
      `${config.method === "mage" ? "MAGE" : "training"} added ${formatGain(overWarmStart)}.`,
    advise(evaluation, config),
  ].filter((line) => typeof line === "string");
}

/** What to try next, if the agent does not beat chance or gains nothing from its memory. */
function advise(
  { gains, chance, success, latestReward, intervals, unknownWords }: SavedEvaluation,
  { stopOnWin }: Config,
): string | undefined {
  const { overChance, overControl } = gains!, interval = intervals.latestReward.at(-1);
  if (!interval) return "Evaluate on more instances.";
  if (judge(overChance) !== "better") {
    if (interval[0] === interval[1] && latestReward.at(-1) === chance!.latestReward.at(-1)) {
      return "Every rollout earned the same. Give rewards for progress, mix in easier instances, " +
        "or add demonstrations.";
    }
    return "Check with the play command that the text holds what is needed to choose well. " +
      (unknownWords > 0
        ? "The model met words that it never trained on, so try a pretrained one, or a higher effort."
        : "Then try a higher effort, rewards for progress, or demonstrations.");
  }
  if (!overControl || judge(overControl) === "better") return;
  if (stopOnWin && success[0] >= 0.95) return "The first attempt nearly always wins already.";
  return "That is right if an attempt reveals nothing about the next. Otherwise, check that the " +
    "secret comes from setup.random and that the feedback tells something of it, then try a " +
    "higher effort.";
}
