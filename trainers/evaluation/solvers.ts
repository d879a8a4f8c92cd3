/** Puts an evaluation's opponents and agent in the terms that an environment's solvers take. */

import type {
  Ceiling,
  Contest,
  Environment,
  History,
  Line,
  Opponent,
  TurnOpponent,
} from "../../envs/environment.ts";
import { RandomStream } from "../../kernels/random.ts";
import type { Model } from "../../models/model.ts";
import { Sampler, type Sampling } from "../../models/sampler.ts";
import { keyFor } from "../algorithm/keys.ts";
import type { WeightedOpponent } from "../algorithm/population.ts";
import { createTranscript, type PlayerOptions, textStyle } from "../rollout/create_player.ts";
import { actionProbabilities } from "../rollout/replay.ts";

/** Thrown when an opponent reads its history, which a solver's positions do not have. */
class NeedsHistory extends Error {}

const NO_HISTORY: History = {
  get agent(): never {
    throw new NeedsHistory();
  },
  get own(): never {
    throw new NeedsHistory();
  },
};

function withoutHistory(script: Opponent): TurnOpponent {
  const opponent: TurnOpponent = (turn, random) => script(turn, random, NO_HISTORY);
  // A script's properties, such as its exact strategy, are kept.
  return Object.assign(opponent, script);
}

/**
 * The best that any agent can expect. Null against an opponent that reads its history, and against
 * a model, which a solver would have to ask one position at a time.
 */
export async function solveCeiling(
  env: Environment,
  opponents: readonly WeightedOpponent[],
  { seed, ...terms }: Omit<Contest, "population" | "random"> & { seed: number },
): Promise<Ceiling | null> {
  const population = opponents.flatMap((opponent) =>
    "script" in opponent
      ? { name: opponent.name, weight: opponent.weight, opponent: withoutHistory(opponent.script) }
      : []
  );
  if (population.length < opponents.length) return null;
  const random = new RandomStream(keyFor(seed, "ceiling"));
  try {
    return await env.ceiling?.({ population, ...terms, random }) ?? null;
  } catch (error) {
    if (error instanceof NeedsHistory) return null;
    throw error;
  }
}

/** What a best response gains on the agent. Null for a pretrained model: a solver words its lines in `terse` text. */
export async function solveExploitability(
  env: Environment,
  agent: Model,
  { sampling, ...options }: PlayerOptions & { sampling: Sampling },
): Promise<number | null> {
  if (textStyle(agent) !== "terse") return null;
  const policy = async (lines: readonly Line[]): Promise<number[][]> => {
    using sampler = new Sampler(agent.decoder, sampling, agent.limits);
    return await actionProbabilities(
      sampler,
      lines,
      () => createTranscript(env, agent, sampler.tree, { ...options, memory: "none" }),
    );
  };
  return await env.exploitability?.(policy) ?? null;
}
