/** The trainer of `deno task train`, made without a run folder. */

import { tictactoe } from "../envs/tictactoe/mod.ts";
import type { Backend } from "../kernels/backend.ts";
import { openCpu } from "../kernels/cpu/backend.ts";
import { resolveConfig } from "../trainers/config.ts";
import { placeLearner } from "../trainers/learner.ts";
import { loadPopulation } from "../trainers/population.ts";
import { Trainer } from "../trainers/trainer.ts";
import { warmStart } from "../trainers/warm_start.ts";

/** A short warm start is enough to give reflections their usual length. */
const WARM_TOKENS = 50_000;

export async function defaultTrainer(backend: Backend): Promise<Trainer> {
  const config = resolveConfig(tictactoe, { builtin: { tokens: WARM_TOKENS } });
  using cpu = await openCpu();
  const base = await warmStart(cpu, tictactoe, config);
  const population = await loadPopulation(tictactoe, config.opponents, backend);
  const learner = await placeLearner(backend, base, config);
  return new Trainer(backend, tictactoe, config, learner, population);
}
