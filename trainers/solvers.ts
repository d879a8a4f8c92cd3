/** Puts an evaluation's opponents and agent in the terms that an environment's solvers take. */

import type { Ceiling, Environment, Line, Seat } from "../envs/environment.ts";
import { RandomStream } from "../kernels/random.ts";
import type { Model } from "../models/model.ts";
import { Sampler, type Sampling } from "../models/sampler.ts";
import type { Protocol } from "./attempts.ts";
import { keyFor } from "./keys.ts";
import type { Rival } from "./population.ts";
import { actionProbabilities } from "./replay.ts";
import { type Manner, styleOf, transcriptFor } from "./seating.ts";

/** Whom an evaluation's agent meets, and how. */
export interface Meeting {
  rivals: readonly Rival[];
  seats: Seat[];
  protocol: Protocol;
  seed: number;
}

/** Null against a model, which a solver would have to ask one position at a time. */
export async function ceilingOf(
  env: Environment,
  { rivals, seats, protocol, seed }: Meeting,
): Promise<Ceiling | null> {
  const population = rivals.flatMap((rival) =>
    "script" in rival ? { name: rival.name, weight: rival.weight, opponent: rival.script } : []
  );
  if (population.length < rivals.length) return null;
  const { attempts, stopOnWin, freshInstances } = protocol;
  const random = new RandomStream(keyFor(seed, "ceiling"));
  return await env.ceiling?.({ population, seats, attempts, stopOnWin, freshInstances, random }) ??
    null;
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
