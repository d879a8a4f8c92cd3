/** Puts an evaluation's opponents and agent in the terms that an environment's solvers take. */

import type { Ceiling, Environment, Line, Seat } from "../envs/environment.ts";
import { RandomStream } from "../kernels/random.ts";
import type { Model } from "../models/model.ts";
import { Sampler, type Sampling } from "../models/sampler.ts";
import type { Config } from "./config.ts";
import { keyFor } from "./keys.ts";
import type { Rival } from "./population.ts";
import { actionProbabilities } from "./replay.ts";
import { type Manner, styleOf, transcriptFor } from "./seating.ts";

/** Whom an evaluation's agent meets, and how. */
export interface Meeting {
  rivals: readonly Rival[];
  seats: Seat[];
  attempts: number;
  stopOnWin: boolean;
  freshInstances: boolean;
  seed: number;
}

/** The run's own seats and attempts, unless others are chosen. */
export function meetingOf(
  { seats, stopOnWin, freshInstances, ...config }: Config,
  rivals: readonly Rival[],
  { seat, attempts = config.attempts, seed }: { seat?: Seat; attempts?: number; seed: number },
): Meeting {
  return { rivals, seats: seat ? [seat] : seats, attempts, stopOnWin, freshInstances, seed };
}

/** Null against a model, which a solver would have to ask one position at a time. */
export async function ceilingOf(
  env: Environment,
  { rivals, seed, ...terms }: Meeting,
): Promise<Ceiling | null> {
  const population = rivals.flatMap((rival) =>
    "script" in rival ? { name: rival.name, weight: rival.weight, opponent: rival.script } : []
  );
  if (population.length < rivals.length) return null;
  const random = new RandomStream(keyFor(seed, "ceiling"));
  return await env.ceiling?.({ population, ...terms, random }) ?? null;
}

/** Null for a pretrained model: a solver words its lines in `terse` text. */
export async function exploitabilityOf(
  env: Environment,
  agent: Model,
  { sampling, ...manner }: Manner & { sampling: Sampling },
): Promise<number | null> {
  if (styleOf(agent) !== "terse") return null;
  const policy = async (lines: readonly Line[]): Promise<number[][]> => {
    using sampler = new Sampler(agent.decoder, sampling, agent.limits);
    return await actionProbabilities(
      sampler,
      lines,
      () => transcriptFor(env, agent, sampler.tree, { ...manner, memory: "none" }),
    );
  };
  return await env.exploitability?.(policy) ?? null;
}
