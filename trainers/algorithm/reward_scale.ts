/** Puts an iteration's rewards in the units that the penalties and the entropy bonus assume. */

import type { Config } from "../config/schema.ts";
import { mean } from "../metrics/statistics.ts";
import type { Attempt } from "../rollout/attempts.ts";
import type { Rollout } from "../rollout/batch.ts";

/** Rewards that differ by less than this share of their size differ only by rounding. */
const ROUNDING = 1e-9;

/**
 * Multiplies rewards by a number. With `auto`, their unit is the usual gap between a group's best and
 * worst attempt, and a group's 0 is what its attempts earn that are followed by another. Rewards of 1
 * for a win that ends the rollout, and 0 for a failure, so stay as they are.
 */
export function scaleRewards(
  groups: readonly (readonly Rollout[])[],
  scale: Config["credit"]["rewardScale"],
): Rollout[][] {
  const factor = scale === "auto" ? inverseRange(groups.map(listRewards)) : scale;
  return groups.map((group) => {
    const offset = scale === "auto" ? retryReward(group) : 0;
    return group.map((rollout) => (
      { ...rollout, attempts: rollout.attempts.map((own) => rescale(own, offset, factor)) }
    ));
  });
}

function listRewards(group: readonly Rollout[]): number[] {
  return group.flatMap(({ attempts }) => attempts.map(({ reward }) => reward));
}

/**
 * One over the mean range of the groups whose rewards differ, or 0 if none do. A standard deviation
 * would shrink as the agent stops exploring, and so weaken the entropy bonus just when it is needed.
 */
function inverseRange(groups: readonly (readonly number[])[]): number {
  const ranges = groups.flatMap((rewards) => {
    const low = rewards.reduce((a, b) => Math.min(a, b)),
      high = rewards.reduce((a, b) => Math.max(a, b));
    return high - low > ROUNDING * Math.max(-low, high) ? [high - low] : [];
  });
  return ranges.length > 0 ? 1 / mean(ranges) : 0;
}

/** The mean reward of the attempts that are followed by another, or of all if none is. */
function retryReward(group: readonly Rollout[]): number {
  const retried = group.flatMap(({ attempts }) =>
    attempts.slice(0, -1).map(({ reward }) => reward)
  );
  return mean(retried.length > 0 ? retried : listRewards(group));
}

/** The offset is taken from the last move, which has the outcome's reward. */
function rescale(attempt: Attempt, offset: number, factor: number): Attempt {
  const last = attempt.moves.length - 1;
  const moves = attempt.moves.map((move, step) => (
    { ...move, reward: (move.reward - (step === last ? offset : 0)) * factor }
  ));
  return { ...attempt, moves, reward: (attempt.reward - offset) * factor };
}
