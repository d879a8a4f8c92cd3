/** The supervised phases that make a run's built-in base model: the warm start, then demonstrations. */

import type { Backend } from "../../kernels/backend.ts";
import type { BuiltinModel } from "../../models/hf/builtin.ts";
import { modelToDevice } from "../../models/model.ts";
import type { WeightedOpponent } from "../algorithm/population.ts";
import { createRetry } from "../backend.ts";
import { planRunMemory } from "../config/memory.ts";
import type { Plan } from "../config/resolve.ts";
import { announce, warningsTo, type Watchers } from "../progress.ts";
import type { BaseModel } from "../run/base_model.ts";
import { readDemonstrationSource, writeBase } from "../run/saved_agent.ts";
import { openWorkers } from "../workers/thread_pool.ts";
import { createBuiltinModel } from "./builtin_model.ts";
import { fit, type SupervisedPhase } from "./fit.ts";
import { type Demonstrations, imitation } from "./imitation.ts";
import { warmStart } from "./warm_start.ts";

/** Makes the built-in model unless one was `found`, teaches it any new demonstrations, and saves it. */
export async function ensureBaseModel(
  { plan, backend, found, demonstrations, population }: {
    plan: Plan;
    backend: Backend;
    found?: BaseModel;
    demonstrations?: Demonstrations;
    population: readonly WeightedOpponent[];
  },
  watchers: Watchers,
): Promise<BaseModel> {
  const { env, config, folder } = plan, { model, demonstrations: { from } } = config;
  const learned = model === undefined ? null : await readDemonstrationSource(model);
  const unseen = from === learned ? undefined : demonstrations;
  const train = async (base: BuiltinModel): Promise<BuiltinModel> => {
    const limits = backend.deviceMemory &&
      await planRunMemory(env, base, { ...config, weights: "all" }, backend, watchers);
    const agent = { ...modelToDevice(backend, base), limits };
    using weights = agent.decoder.weights;
    await using workers = await openWorkers(plan, base, { agent }, watchers);
    const retry = createRetry(backend, limits, warningsTo(watchers));
    const { tokenizer } = base;
    const hasClauses = config.builtin.tokenizer === "clauses" && tokenizer.model.type === "Unigram";
    const composed = hasClauses ? tokenizer : undefined;
    const learn = (phase: SupervisedPhase): Promise<void> =>
      fit(workers, weights, { ...phase, composed }, watchers);
    await retry(async () => {
      if (!found) await learn(warmStart(env, config, base, { population, ...watchers }));
      if (unseen) await learn(imitation(env, config, agent, unseen));
    }, () => weights.write(base.tensors));
    return { ...base, tensors: await weights.read() };
  };
  if (!found) announce(watchers, "learning the vocabulary");
  let base = found ?? await createBuiltinModel(env, config, { demonstrations, ...watchers });
  if (base.kind === "builtin" && (!found || unseen)) base = await train(base);
  await writeBase(folder, base, from ?? learned);
  return base;
}
