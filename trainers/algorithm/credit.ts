/**
 * From rewards to advantages. A row is one move or one reflection. With R[n] the reward of attempt n:
 *
 *     method   episode score       rewards that the step return discounts
 *     mage     R[n] − R[n−1]       that difference, on the attempt's last move
 *     lamer    R[n]                each move's own
 *     gigpo    R                   each move's own, in a single attempt
 *     grpo     R, standardized     no step term
 *     final    the last R          the last R, undiscounted, for every row
 *
 * Unlike in the MAGE authors' code, a row's penalty lowers its step return as well as its score.
 */

import type { Backend } from "../../kernels/backend.ts";
import { Scope } from "../../kernels/scope.ts";
import type { Config } from "../config/schema.ts";
import type { Attempt } from "../rollout/attempts.ts";
import type { Reply } from "../rollout/player.ts";

export type CreditSettings = Pick<Config, "method" | "credit" | "replyTokens"> & {
  reflection: { maxTokens: number };
};

export interface Row {
  reply: Reply;
  opponent: string;
  /** Null for a reflection: all those of a group share one baseline. */
  anchor: string | null;
  penalty: number;
  /** Less the penalty, as is the step return. */
  episodeScore: number;
  stepReturn: number;
}

export interface CreditedRow extends Row {
  episodeAdvantage: number;
  stepAdvantage: number;
  advantage: number;
}

function penaltyOf({ valid, length }: Reply, limit: number, credit: Config["credit"]): number {
  const overrun = Math.min(1, Math.max(0, length / (limit / 2) - 1));
  return (valid ? 0 : credit.invalidPenalty) + credit.lengthPenalty * overrun;
}

/** The rows of one rollout, in order of time. */
export function returnsOf(
  attempts: readonly Attempt[],
  opponent: string,
  settings: CreditSettings,
): Row[] {
  const { method, credit: { rewardScale, stepGamma, attemptGamma } } = settings;
  const totals = attempts.map(({ reward }) => reward * rewardScale);
  const rows: Row[] = [];
  const add = (reply: Reply, anchor: string | null, score: number, future: number): void => {
    if (method === "final") score = future = totals.at(-1)!;
    const limit = anchor === null ? settings.reflection.maxTokens : settings.replyTokens;
    const penalty = penaltyOf(reply, limit, settings.credit);
    rows.push({
      reply,
      opponent,
      anchor,
      penalty,
      episodeScore: score - penalty,
      stepReturn: future - penalty,
    });
  };

  let future = 0;
  for (let n = attempts.length - 1; n >= 0; n--) {
    const { moves, reflection } = attempts[n];
    const score = method === "mage" ? totals[n] - (totals[n - 1] ?? 0) : totals[n];
    future *= attemptGamma;
    if (method === "mage" || moves.length === 0) future += score;
    for (let t = moves.length - 1; t >= 0; t--) {
      if (t < moves.length - 1) future *= stepGamma;
      if (method !== "mage") future += moves[t].reward * rewardScale;
      add(moves[t], moves[t].anchor, score, future);
    }
    if (reflection) add(reflection, null, 0, future);
  }
  return rows.reverse();
}

/** Centres each group's rows on their peers, with the advantage kernel. */
export async function normalize(
  backend: Backend,
  groups: readonly (readonly Row[])[],
  { method, credit }: CreditSettings,
): Promise<CreditedRow[][]> {
  const rows = groups.flat();
  if (rows.length === 0) return groups.map(() => []);
  const ids = new Map<string | null, number>();
  const idOf = (label: string | null): number =>
    ids.get(label) ?? ids.set(label, ids.size).size - 1;
  const values = new Float32Array(rows.length * 2), keys = new Uint32Array(rows.length * 2);
  rows.forEach((row, index) => {
    values.set([row.episodeScore, row.stepReturn], index * 2);
    keys.set([credit.byOpponent ? idOf(row.opponent) : 0, idOf(row.anchor)], index * 2);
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
    stepWeight: method === "grpo" ? 0 : credit.stepWeight,
    standardize: method === "grpo" || credit.standardize,
  });
  const terms = new Float32Array((await backend.read([out]))[0]);
  return groups.map((group, g) =>
    group.map((row, index) => {
      const at = (starts[g] + index) * 3;
      return {
        ...row,
        episodeAdvantage: terms[at],
        stepAdvantage: terms[at + 1],
        advantage: terms[at + 2],
      };
    })
  );
}
