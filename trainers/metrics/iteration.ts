/** What is logged of an iteration. */

import type { CreditedReply, MinibatchGradient } from "../algorithm/update.ts";
import type { Config } from "../config/schema.ts";
import { listReplies, type Rollout } from "../rollout/batch.ts";
import type { Fault } from "../rollout/prompts.ts";
import { mean, type Results, summarize, summarizeByOpponent } from "./statistics.ts";

/** What an iteration's update did. Means are over the trained tokens, in the steps that were taken. */
export interface UpdateMetrics {
  /** The mean loss. */
  loss: number;
  /** The mean norm of the gradients, before clipping. */
  gradNorm: number;
  /** The mean entropy. */
  entropy: number;
  /** The mean over moves alone, whose collapse reflections can hide. Null if none had a choice. */
  moveEntropy: number | null;
  /** The KL from the base model, over the tokens that have a KL term. Null if none has. */
  kl: number | null;
  /** The KL from the policy that sampled. */
  approxKl: number;
  /** The share of tokens whose ratio was outside the clip range. */
  clipFraction: number;
  /** The rate that the schedule gave this iteration. */
  learningRate: number;
  /** How many tokens were trained on in an epoch. */
  decisions: number;
  /** The share of groups in which some advantage is not 0. */
  signal: number;
  /** How many minibatches had a gradient that was not finite. */
  skippedSteps: number;
}

/** One line of `metrics.jsonl`. Its results are those of the training rollouts. */
export interface Metrics
  extends UpdateMetrics, Pick<Results, "success" | "reward" | "latestReward" | "played"> {
  /** Counts from 1. */
  iteration: number;
  /** The same results against each opponent that was drawn. */
  opponents: Record<string, Pick<Results, "success" | "reward" | "latestReward" | "played">>;
  /** The share of replies that were not valid: no legal action in tags, or a reflection cut off. */
  invalid: number;
  /** How many replies were invalid for each cause. */
  faults: Record<Fault, number>;
  /** How many words the built-in model had no token for, and spelled. */
  unknownWords: number;
  /** How many times a context outgrew `contextTokens` and dropped its oldest history. */
  truncations: number;
  /** The size of the token tree. */
  tokens: number;
  /** How long the iteration took. */
  seconds: number;
}

/** One step of the optimizer. It was skipped if `norm`, its gradient's, is not finite. */
export interface Step extends Omit<MinibatchGradient, "gradient"> {
  norm: number;
}

export function measureUpdate(
  groups: readonly (readonly CreditedReply[])[],
  steps: readonly Step[],
  { update: { clip, clipHigh = clip, epochs } }: Config,
): Omit<UpdateMetrics, "learningRate"> {
  const taken = steps.filter(({ norm }) => Number.isFinite(norm));
  let tokens = 0,
    entropy = 0,
    approxKl = 0,
    clipped = 0,
    moves = 0,
    moveEntropy = 0,
    klTokens = 0,
    kl = 0;
  for (const { replies, scores } of taken) {
    let index = 0;
    for (const { reply, targets } of replies) {
      for (const { logProb, klWeight } of targets) {
        const score = scores[index++],
          logRatio = score.logProb - logProb,
          ratio = Math.exp(logRatio);
        tokens++, entropy += score.entropy, approxKl += ratio - 1 - logRatio;
        if (ratio < 1 - clip || ratio > 1 + clipHigh) clipped++;
        if ("turn" in reply) moves++, moveEntropy += score.entropy;
        if (klWeight > 0) klTokens++, kl += score.kl;
      }
    }
  }
  return {
    loss: taken.reduce((sum, { summedLoss }) => sum + summedLoss, 0) / (tokens || 1),
    gradNorm: mean(taken.map(({ norm }) => norm)),
    entropy: entropy / (tokens || 1),
    moveEntropy: moves > 0 ? moveEntropy / moves : null,
    kl: klTokens > 0 ? kl / klTokens : null,
    approxKl: approxKl / (tokens || 1),
    clipFraction: clipped / (tokens || 1),
    decisions: Math.ceil(tokens / epochs),
    signal: mean(groups.map((group) => Number(group.some(({ advantage }) => advantage !== 0)))),
    skippedSteps: steps.length - taken.length,
  };
}

function countFaults(rollouts: readonly Rollout[]): Metrics["faults"] {
  const counts = { cutOff: 0, untagged: 0, illegal: 0 };
  for (const { fault } of rollouts.flatMap(listReplies)) if (fault) counts[fault]++;
  return counts;
}

export function measureRollouts(
  rollouts: readonly Rollout[],
  attempts: number,
): Omit<Metrics, keyof UpdateMetrics | "iteration" | "tokens" | "seconds"> {
  const headline = (results: Results): Metrics["opponents"][string] => {
    const { success, reward, latestReward, played } = results;
    return { success, reward, latestReward, played };
  };
  const byOpponent = Object.entries(summarizeByOpponent(rollouts, attempts));
  return {
    ...headline(summarize(rollouts, attempts)),
    opponents: Object.fromEntries(byOpponent.map(([name, results]) => [name, headline(results)])),
    invalid: mean(rollouts.flatMap(listReplies).map(({ valid }) => Number(!valid))),
    faults: countFaults(rollouts),
    unknownWords: rollouts.reduce((sum, { unknownWords }) => sum + unknownWords, 0),
    truncations: rollouts.reduce((sum, { truncations }) => sum + truncations, 0),
  };
}
