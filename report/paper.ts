/**
 * The figures that the MAGE paper (arXiv 2603.03680) reports for our games. All are second-hand: they
 * come from summaries of the paper. The summaries give neither the seat nor the number of attempts,
 * so those are inferred from the authors' code. Each figure is a share of 128 rollouts.
 */

import type { Seat } from "../envs/environment.ts";
import { presets as kuhnPresets } from "../envs/kuhn/settings.ts";
import type { Config } from "../trainers/config/schema.ts";
import { evaluationMix } from "../trainers/run/opponents.ts";
import type { SavedEvaluation } from "./record.ts";

export interface PaperFigure {
  env: string;
  /** The mix that was played, with weights that sum to 1. */
  opponents: Readonly<Record<string, number>>;
  seat: Seat;
  method: Config["method"];
  /** The measure, which is cumulative over attempts. */
  measure: "success" | "undefeated";
  /** Counts from 1. */
  attempt: number;
  value: number;
}

export const PAPER_CAVEAT =
  "second-hand, and our setting differs: the paper trains a pretrained 4B model on prose.";

const mcts100 = { env: "tictactoe", opponents: { "mcts:100": 1 }, seat: "first" } as const;
const mcts1000 = { env: "tictactoe", opponents: { "mcts:1000": 1 }, seat: "first" } as const;
const kuhnMix = { env: "kuhn", opponents: kuhnPresets.paper.opponents, seat: "first" } as const;
const kuhnCfr = { env: "kuhn", opponents: { cfr: 1 }, seat: "second" } as const;

export const PAPER_FIGURES: readonly PaperFigure[] = [
  { ...mcts100, method: "mage", measure: "success", attempt: 3, value: 0.672 },
  { ...mcts100, method: "lamer", measure: "success", attempt: 3, value: 0.602 },
  { ...mcts100, method: "gigpo", measure: "success", attempt: 3, value: 0.414 },
  { ...mcts1000, method: "mage", measure: "undefeated", attempt: 1, value: 0.812 },
  { ...mcts1000, method: "mage", measure: "undefeated", attempt: 3, value: 1 },
  { ...kuhnMix, method: "mage", measure: "success", attempt: 3, value: 0.656 },
  { ...kuhnCfr, method: "mage", measure: "success", attempt: 3, value: 0.508 },
];

/** The figures for the very game, opponents, seat and method of a run's evaluation. */
export function paperFiguresFor(evaluation: SavedEvaluation, config: Config): PaperFigure[] {
  if (config.freshInstances) return [];
  const shares = opponentShares(evaluation, config);
  return PAPER_FIGURES.filter(({ env, opponents, seat, method, attempt }) =>
    env === evaluation.env && method === config.method &&
    attempt <= evaluation.success.length && evaluation.seats.every((played) => played === seat) &&
    Object.entries(opponents).every(([name, share]) => Math.abs(shares[name] - share) < 1e-9)
  );
}

/** Each opponent's share of an evaluation, which plays either one opponent or a mix of the run's. */
function opponentShares(evaluation: SavedEvaluation, config: Config): Record<string, number> {
  const played = Object.keys(evaluation.opponents);
  const mix = [evaluationMix(config), config.opponents].find((mix) =>
    played.every((name) => name in mix)
  );
  const weights = Object.entries(played.length === 1 ? { [played[0]]: 1 } : mix ?? {});
  const total = weights.reduce((sum, [, weight]) => sum + weight, 0);
  return Object.fromEntries(
    weights.map(([name, weight]) => [name === "mcts" ? "mcts:100" : name, weight / total]),
  );
}
