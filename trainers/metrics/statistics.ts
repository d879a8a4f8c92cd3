/** Results per attempt, with 95% intervals. */

import type { Outcome } from "../../envs/environment.ts";

const Z = 1.959964;

/** The low and high end of a 95% interval. */
export type Interval = [number, number];

/** The results of a set of rollouts. Each array has one entry per attempt. */
export interface Results {
  /** How many rollouts there were, one per instance in an evaluation. */
  instances: number;
  /** The share that had won by this attempt. */
  success: number[];
  /** The share that had won or drawn by this attempt. */
  undefeated: number[];
  /** How many reached this attempt. `reward`, `draws` and `losses` are over these, and null if none. */
  played: number[];
  /**
   * The mean reward of this attempt, in the game's own units. Where a win ends a rollout, later
   * attempts are played only by the losers, so compare attempts by `latestReward` instead.
   */
  reward: (number | null)[];
  /**
   * The mean reward by this attempt over all rollouts: one that has ended keeps its last reward.
   */
  latestReward: number[];
  /** The share of this attempt's games that were drawn. */
  draws: (number | null)[];
  /** The share of this attempt's games that were lost. */
  losses: (number | null)[];
  /** Wilson intervals for the shares, and normal ones for a mean reward of at least two games. */
  intervals: {
    success: Interval[];
    undefeated: Interval[];
    reward: (Interval | null)[];
    latestReward: (Interval | null)[];
  };
}

/** Whether some rollout ended before the last attempt, so that `reward` is over unlike rollouts. */
export function hasEarlyEnds({ played }: { played: readonly number[] }): boolean {
  return played.some((count) => count < played[0]);
}

/**
 * The entries of `reward`, or of its intervals, that equal those of `latestReward`. They stand in
 * for that field in results that an earlier release saved without it.
 */
export function comparableAttempts<T>(perAttempt: readonly T[], endsEarly: boolean): T[] {
  return perAttempt.slice(0, endsEarly ? 1 : undefined);
}

/** The mean, which is 0 for no values. */
export function mean(values: readonly number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / (values.length || 1);
}

export function standardError(values: readonly number[]): number {
  const centre = mean(values);
  return Math.sqrt(mean(values.map((value) => (value - centre) ** 2)) / (values.length - 1));
}

export function wilsonInterval(share: number, count: number): Interval {
  const shrinkage = Z * Z / count;
  const centre = (share + shrinkage / 2) / (1 + shrinkage);
  const margin = Z * Math.sqrt(share * (1 - share) / count + shrinkage / (4 * count)) /
    (1 + shrinkage);
  return [share === 0 ? 0 : centre - margin, share === 1 ? 1 : centre + margin];
}

function meanInterval(values: readonly number[]): Interval | null {
  if (values.length < 2) return null;
  const centre = mean(values), margin = Z * standardError(values);
  return [centre - margin, centre + margin];
}

/** The part of a rollout that statistics read. */
export interface Scored {
  opponent?: string;
  attempts: readonly { reward: number; outcome: Pick<Outcome, "won" | "drawn"> }[];
}

export function summarize(rollouts: readonly Scored[], attempts: number): Results {
  type Game = Scored["attempts"][number];
  const games = Array.from(
    { length: attempts },
    (_, k) => rollouts.flatMap(({ attempts }) => attempts[k] ?? []),
  );
  const cumulative = (counts: (game: Game) => boolean): number[] => {
    const firstHits = rollouts.map(({ attempts }) => attempts.findIndex(counts));
    return games.map((_, k) => mean(firstHits.map((first) => Number(first >= 0 && first <= k))));
  };
  const perAttempt = (value: (game: Game) => number): (number | null)[] =>
    games.map((played) => played.length > 0 ? mean(played.map(value)) : null);
  const latestRewards = games.map((_, k) =>
    rollouts.flatMap(({ attempts }) => (attempts[k] ?? attempts.at(-1))?.reward ?? [])
  );

  const success = cumulative(({ outcome }) => outcome.won);
  const undefeated = cumulative(({ outcome }) => outcome.won || !!outcome.drawn);
  return {
    instances: rollouts.length,
    success,
    undefeated,
    played: games.map((played) => played.length),
    reward: perAttempt(({ reward }) => reward),
    latestReward: latestRewards.map(mean),
    draws: perAttempt(({ outcome }) => Number(!outcome.won && !!outcome.drawn)),
    losses: perAttempt(({ outcome }) => Number(!outcome.won && !outcome.drawn)),
    intervals: {
      success: success.map((share) => wilsonInterval(share, rollouts.length)),
      undefeated: undefeated.map((share) => wilsonInterval(share, rollouts.length)),
      reward: games.map((played) => meanInterval(played.map(({ reward }) => reward))),
      latestReward: latestRewards.map(meanInterval),
    },
  };
}

/** By how much one player's reward by the last attempt is above another's on the same instances. */
export interface Gain {
  /** The mean difference, in the game's own units. */
  mean: number;
  /** Its 95% interval, from the differences instance by instance. Null under two instances. */
  interval: Interval | null;
}

export function pairedGain(own: readonly Scored[], others: readonly Scored[]): Gain {
  const last = ({ attempts }: Scored): number => attempts.at(-1)!.reward;
  const differences = own.map((rollout, index) => last(rollout) - last(others[index]));
  return { mean: mean(differences), interval: meanInterval(differences) };
}

/** Results by opponent's name. A single-agent task has none. */
export function summarizeByOpponent(
  rollouts: readonly Scored[],
  attempts: number,
): Record<string, Results> {
  const byName = Map.groupBy(
    rollouts.filter(({ opponent }) => opponent),
    ({ opponent }) => opponent!,
  );
  return Object.fromEntries(
    [...byName.keys()].sort().map((name) => [name, summarize(byName.get(name)!, attempts)]),
  );
}
