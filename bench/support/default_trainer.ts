/** The trainer of `deno task train`, made without a run folder. */

import { tictactoe } from "../../envs/tictactoe/mod.ts";
import type { Backend } from "../../kernels/backend.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { modelToDevice } from "../../models/model.ts";
import { METHODS } from "../../trainers/algorithm/credit.ts";
import { createLearner } from "../../trainers/algorithm/learner.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import { loadPopulation } from "../../trainers/run/opponents.ts";
import { createBuiltinModel } from "../../trainers/supervised/builtin_model.ts";
import { fit } from "../../trainers/supervised/fit.ts";
import { warmStart } from "../../trainers/supervised/warm_start.ts";
import { Trainer } from "../../trainers/trainer.ts";
import { Replica } from "../../trainers/workers/replica.ts";
import type { WorkerPool } from "../../trainers/workers/tasks.ts";

/** A short warm start is enough to give reflections their usual length. */
const WARM_TOKENS = 50_000;

/** `wrap` may put a pool of its own in front of the workers, which by default are one replica. */
export async function defaultTrainer(
  backend: Backend,
  wrap: (replica: Replica) => WorkerPool = (replica) => replica,
): Promise<Trainer> {
  const env = tictactoe, config = resolveConfig(env, { builtin: { tokens: WARM_TOKENS } });
  using cpu = await openCpu();
  const fresh = await createBuiltinModel(env, config);
  const warming = new Replica({ agent: modelToDevice(cpu, fresh) });
  await fit(warming, warming.weights, warmStart(env, config, fresh));

  const learner = await createLearner(
    backend,
    { ...fresh, tensors: await warming.weights.read() },
    config,
  );
  const population = await loadPopulation(env, config.opponents, backend);
  const replica = new Replica({ ...learner, env, opponents: population }), { weights } = replica;
  return new Trainer({
    config,
    algorithm: METHODS.mage,
    weights,
    workers: wrap(replica),
    population,
  });
}
