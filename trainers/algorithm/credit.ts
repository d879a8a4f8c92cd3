/**
 * Credit rules, which turn rewards into advantages. Each built-in one gives every reply (a move or a
 * reflection) an episode score and a step return, and centres both within the reply's group. With
 * R[n] the reward of attempt n:
 *
 *     method   episode score       rewards that the step return discounts
 *     mage     R[n] − R[n−1]       that difference, on the attempt's last move
 *     lamer    R[n]                each move's own
 *     gigpo    R                   each move's own, in a single attempt
 *     grpo     R, standardized     no step term
 *     final    the last R          the last R, undiscounted, for every reply
 *
 * Unlike in the MAGE authors' code, a reply's penalty lowers its step return as well as its score.
 */

import type { Backend } from "../../kernels/backend.ts";
import { Scope } from "../../kernels/scope.ts";
import type { Config, MethodName } from "../config/schema.ts";
import type { Attempt, Move } from "../rollout/attempts.ts";
import { listReplies, type Rollout } from "../rollout/batch.ts";
import type { Reply } from "../rollout/player.ts";
import { scaleRewards } from "./reward_scale.ts";

/**
 * Advantages by group and rollout. A rollout's is one number, or a list with an entry per attempt.
 * An attempt's is one number, or a list with an entry per reply: any reflection, then the moves.
 */
export type Advantages = readonly (readonly (number | readonly (number | readonly number[])[])[])[];

/** A way to train: a credit rule, and whether its rollouts have only one attempt. */
export interface Method {
  /** A user's `CreditRule` has this form too, and leaves out the backend. */
  credit(
    groups: readonly (readonly Rollout[])[],
    config: Config,
    backend: Backend,
  ): Advantages | Promise<Advantages>;
  isSingleAttempt?: boolean;
}

export const METHODS: Readonly<Record<MethodName, Method>> = {
  mage: { credit: normalized(differentialReturns) },
  lamer: { credit: normalized(plainReturns) },
  gigpo: { credit: normalized(plainReturns), isSingleAttempt: true },
  grpo: {
    credit: normalized(plainReturns, { stepWeight: 0, standardize: true }),
    isSingleAttempt: true,
  },
  final: { credit: normalized(finalReturns) },
};

export function playsOneAttempt(method: unknown): boolean {
  return !!METHODS[method as MethodName]?.isSingleAttempt;
}

/** What a reply earned, before it is compared with others. */
export interface Returns {
  episodeScore: number;
  stepReturn: number;
}

/** Gives the returns of a rollout's replies, in order of time. */
export type ReturnRule = (attempts: readonly Attempt[], settings: Config["credit"]) => Returns[];

/** MAGE's: an attempt earns what it improves on the one before, all on its last move. */
export function differentialReturns(
  attempts: readonly Attempt[],
  settings: Config["credit"],
): Returns[] {
  const gains = attempts.map(({ reward }, n) => reward - (attempts[n - 1]?.reward ?? 0));
  return discount(
    attempts,
    gains,
    settings,
    (n, t) => t === attempts[n].moves.length - 1 ? gains[n] : 0,
  );
}

export function plainReturns(attempts: readonly Attempt[], settings: Config["credit"]): Returns[] {
  const rewards = attempts.map(({ reward }) => reward);
  return discount(attempts, rewards, settings, (n, t) => attempts[n].moves[t].reward);
}

export function finalReturns(attempts: readonly Attempt[]): Returns[] {
  const last = attempts.at(-1)!.reward;
  return listReplies({ attempts }).map(() => ({ episodeScore: last, stepReturn: last }));
}

/** Discounts `rewardAt(attempt, move)` back through the moves and the attempts. */
function discount(
  attempts: readonly Attempt[],
  scores: readonly number[],
  { stepGamma, attemptGamma }: Config["credit"],
  rewardAt: (attempt: number, move: number) => number,
): Returns[] {
  const returns: Returns[] = [];
  let future = 0;
  for (let n = attempts.length - 1; n >= 0; n--) {
    const { moves, reflection } = attempts[n], episodeScore = scores[n];
    future = future * attemptGamma + (moves.length === 0 ? episodeScore : 0);
    for (let t = moves.length - 1; t >= 0; t--) {
      future = future * (t < moves.length - 1 ? stepGamma : 1) + rewardAt(n, t);
      returns.push({ episodeScore, stepReturn: future });
    }
    if (reflection) returns.push({ episodeScore: 0, stepReturn: future });
  }
  return returns.reverse();
}

/** A reply's returns less its penalty, with the keys that say whose mean is its baseline. */
export interface Row extends Returns {
  penalty: number;
  opponent?: string;
  /** Absent for a reflection: all those of a group share one baseline. */
  anchor?: string;
}

export function listRows(
  rollout: Pick<Rollout, "attempts" | "opponent">,
  rule: ReturnRule,
  config: Config,
): Row[] {
  const returns = rule(rollout.attempts, config.credit);
  return listReplies(rollout).map((reply, index) => {
    const penalty = replyPenalty(reply, config), { episodeScore, stepReturn } = returns[index];
    const { opponent } = rollout, anchor = "anchor" in reply ? reply.anchor : undefined;
    return {
      episodeScore: episodeScore - penalty,
      stepReturn: stepReturn - penalty,
      penalty,
      opponent,
      anchor,
    };
  });
}

function replyPenalty(reply: Reply | Move, { credit, replyTokens, reflection }: Config): number {
  const limit = "anchor" in reply ? replyTokens : reflection.maxTokens;
  const overrun = Math.min(1, Math.max(0, reply.freeTokens / (limit / 2) - 1));
  return (reply.valid ? 0 : credit.invalidPenalty) + credit.lengthPenalty * overrun;
}

/** The credit rule that normalizes these returns, with some of the `credit` settings fixed. */
function normalized(rule: ReturnRule, fixed?: Partial<Config["credit"]>): Method["credit"] {
  return async (groups, config, backend) => {
    const rows = scaleRewards(groups, config.credit.rewardScale)
      .map((group) => group.flatMap((rollout) => listRows(rollout, rule, config)));
    const advantages = (await normalize(backend, rows, { ...config.credit, ...fixed })).values();
    const next = (): number => advantages.next().value!.advantage;
    return groups.map((group) =>
      group.map(({ attempts }) => attempts.map((own) => listReplies({ attempts: [own] }).map(next)))
    );
  };
}

/** Agent-specific advantage normalization. Returns the advantages of all rows, in order. */
export async function normalize(
  backend: Backend,
  groups: readonly (readonly Row[])[],
  { byOpponent, stepWeight, standardize }: Config["credit"],
): Promise<Record<"episodeAdvantage" | "stepAdvantage" | "advantage", number>[]> {
  const rows = groups.flat(), ids = new Map<string | undefined, number>();
  if (rows.length === 0) return [];
  const id = (label?: string): number => ids.get(label) ?? ids.set(label, ids.size).size - 1;
  const values = new Float32Array(2 * rows.length), keys = new Uint32Array(2 * rows.length);
  rows.forEach(({ episodeScore, stepReturn, opponent, anchor }, row) => {
    values[2 * row] = episodeScore, values[2 * row + 1] = stepReturn;
    keys[2 * row] = byOpponent ? id(opponent) : 0, keys[2 * row + 1] = id(anchor);
  });
  const starts = [0];
  for (const group of groups) starts.push(starts.at(-1)! + group.length);

  using scope = new Scope(backend);
  const out = scope.allocate(rows.length * 3);
  backend.advantages({
    values: scope.upload(values),
    keys: scope.upload(keys),
    groupStarts: scope.indices(starts),
    out,
    groups: groups.length,
    stepWeight,
    standardize,
  });
  const terms = new Float32Array((await backend.read([out]))[0]);
  return rows.map((_, row) => ({
    episodeAdvantage: terms[3 * row],
    stepAdvantage: terms[3 * row + 1],
    advantage: terms[3 * row + 2],
  }));
}
