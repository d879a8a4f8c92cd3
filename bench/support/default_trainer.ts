/** The trainer of `deno task train`, made without a run folder. */

import { tictactoe } from "../../envs/tictactoe/mod.ts";
import type { Backend } from "../../kernels/backend.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { createLearner } from "../../trainers/algorithm/learner.ts";
import { loadPopulation } from "../../trainers/algorithm/population.ts";
import { resolveConfig } from "../../trainers/config/schema.ts";
import { warmStart } from "../../trainers/supervised/warm_start.ts";
import { Trainer } from "../../trainers/trainer.ts";

/** A short warm start is enough to give reflections their usual length. */
const WARM_TOKENS = 50_000;

export async function defaultTrainer(backend: Backend): Promise<Trainer> {
  const config = resolveConfig(tictactoe, { builtin: { tokens: WARM_TOKENS } });
  using cpu = await openCpu();
  const base = await warmStart(cpu, tictactoe, config);
  const population = await loadPopulation(tictactoe, config.opponents, backend);
  const learner = await createLearner(backend, base, config);
  return new Trainer(backend, tictactoe, config, learner, population);
}
