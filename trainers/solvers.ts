/** Puts an evaluation's opponents and agent in the terms that an environment's solvers take. */

import type { Ceiling, Environment, Line, Seat } from "../envs/environment.ts";
import { RandomStream } from "../kernels/random.ts";
import type { Model } from "../models/model.ts";
import { Sampler, type Sampling } from "../models/sampler.ts";
import type { Protocol } from "./attempts.ts";
import { keyFor } from "./keys.ts";
import { rulesOf } from "./modules.ts";
import { actionProbabilities } from "./player.ts";
import type { Rival } from "./population.ts";
import { Transcript } from "./transcript.ts";

/** Null against a model, which a solver would have to ask one position at a time. */
export async function ceilingOf(
  env: Environment,
  rivals: readonly Rival[],
  seats: Seat[],
  protocol: Protocol,
  seed: number,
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

export async function exploitabilityOf(
  env: Environment,
  { decoder, tokenizer }: Model,
  sampling: Sampling,
): Promise<number | null> {
  const policy = async (lines: readonly Line[]): Promise<number[][]> => {
    using sampler = new Sampler(decoder, sampling);
    return await actionProbabilities(
      sampler,
      lines,
      () => new Transcript(sampler.tree, tokenizer, rulesOf(env), "none"),
    );
  };
  return await env.exploitability?.(policy) ?? null;
}
