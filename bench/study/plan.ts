/** What the results page compares: every variant on every game, for each seed. */

import { defaults as kuhnDefaults } from "../../envs/kuhn/settings.ts";
import type { EvaluateOptions, Evaluation, TrainOptions } from "../../mod.ts";

/** Keep these out of tuning: they pick the training draws and the evaluation's instances. */
export const SEEDS = [1, 2, 3] as const;

export interface Game {
  env: string;
  title: string;
  /** About a minute on one core. Every variant gets it, so all may play equally many attempts. */
  budget: { iterations: number; groups: number };
  /** The one opponent of the single-opponent variant. */
  single: string;
  evaluation: EvaluateOptions;
  /** Whom the evaluation plays, in words. */
  against: string;
  /** The result that is compared, and its name. */
  measure: "success" | "reward";
  unit: string;
}

export const GAMES: readonly Game[] = [
  {
    env: "kuhn",
    title: "Kuhn poker",
    budget: { iterations: 200, groups: 64 },
    single: "intermediate",
    evaluation: { opponent: kuhnDefaults.opponents, instances: 10_000 },
    against: "the paper's mix in both seats, replaying the deal",
    measure: "reward",
    unit: "Chips in attempt",
  },
  {
    env: "tictactoe",
    title: "Tic-tac-toe",
    budget: { iterations: 250, groups: 16 },
    single: "mcts:100",
    evaluation: { opponent: "mcts:100", seat: "first", instances: 1024 },
    against: "MCTS-100, moving first",
    measure: "success",
    unit: "Success by attempt",
  },
];

export interface Variant {
  /** Names its run folders. */
  id: string;
  label: string;
  /** What it changes from the game's defaults. */
  settings(game: Game): TrainOptions;
}

function variant(id: string, label: string, settings: TrainOptions): Variant {
  return { id, label, settings: () => settings };
}

/** Trains nothing, so its run is just the warm start, which the others of its seed share. */
export const UNTRAINED = variant("react", "ReAct (untrained)", { iterations: 0, memory: "none" });
export const MAGE = variant("mage", "MAGE", {});
export const LEAGUE = variant("league", "League", { league: { every: 10 } });

export const METHODS: readonly Variant[] = [
  MAGE,
  variant("lamer", "LaMer", { method: "lamer" }),
  variant("gigpo", "GiGPO", { method: "gigpo" }),
  variant("grpo", "GRPO", { method: "grpo" }),
  variant("reflexion", "Reflexion (untrained)", { iterations: 0, memory: "reflection" }),
  UNTRAINED,
];

export const ABLATIONS: readonly Variant[] = [
  variant("final", "Final attempt only", { method: "final" }),
  variant("mixed", "Mixed groups", { mixOpponents: true }),
  variant("mixed-unkeyed", "Mixed groups, no key", {
    mixOpponents: true,
    credit: { byOpponent: false },
  }),
  variant("untrained-reflections", "No loss on reflections", { reflection: { train: false } }),
  {
    id: "single",
    label: "Single opponent",
    settings: ({ single }) => ({ opponents: { [single]: 1 } }),
  },
  variant("history", "Memory: history", { memory: "history" }),
  variant("reflection", "Memory: reflection", { memory: "reflection" }),
  variant("none", "Memory: none", { memory: "none" }),
  LEAGUE,
];

export const VARIANTS: readonly Variant[] = [...METHODS, ...ABLATIONS];

/** One run and its evaluation. */
export interface Job {
  training: TrainOptions & { out: string };
  evaluation: EvaluateOptions;
}

export interface Finding {
  evaluation: Evaluation;
  /** The time spent in iterations. */
  seconds: number;
}

/** The findings of a variant on a game, one per seed. */
export type Findings = (game: Game, variant: Variant) => readonly Finding[];

export function jobFor(folder: string, game: Game, variant: Variant, seed: number): Job {
  const runOf = ({ id }: Variant): string => `${folder}/${game.env}/${id}-${seed}`;
  const machine = { backend: "cpu", threads: 1 } as const;
  return {
    training: {
      env: game.env,
      out: runOf(variant),
      model: variant === UNTRAINED ? undefined : `${runOf(UNTRAINED)}/base`,
      seed,
      evaluation: { instances: 1, solve: false },
      ...machine,
      ...game.budget,
      ...variant.settings(game),
    },
    evaluation: { ...game.evaluation, ...machine, seed },
  };
}
