/** What comes before MAGE: the base model, its memory plan and any demonstrations. */

import type { Backend } from "../../kernels/backend.ts";
import type { BuiltinModel } from "../../models/hf/builtin.ts";
import type { MemoryPlan } from "../../models/memory_plan.ts";
import { pauseForEvents } from "../../util/pause.ts";
import { createLearner, type Learner } from "../algorithm/learner.ts";
import { memoryBudget, planRunMemory } from "../config/memory.ts";
import type { Plan } from "../config/resolve.ts";
import type { Progress, Watchers } from "../progress.ts";
import type { BaseModel } from "../run/base_model.ts";
import { readDemonstrationSource, writeBase } from "../run/saved_agent.ts";
import type { Demonstrations } from "./demonstrations.ts";
import { imitateDemonstrations } from "./imitation.ts";
import { warmStart } from "./warm_start.ts";

export class Preparation {
  constructor(private readonly plan: Plan, private readonly watchers: Watchers) {}

  async #report(progress: Progress): Promise<void> {
    this.watchers.onProgress?.(progress);
    await pauseForEvents();
    this.watchers.signal?.throwIfAborted();
  }

  async planMemory(backend: Backend, base: BaseModel): Promise<MemoryPlan> {
    return await planRunMemory(this.plan.env, base, this.plan.config, backend);
  }

  announceMemory(backend: Backend, { bytes, parts }: MemoryPlan): Promise<void> {
    const budget = memoryBudget(this.plan.config, backend);
    return this.#report({ phase: "memory", bytes, budget, parts });
  }

  /** Makes the built-in model if there is no base, teaches it new demonstrations, and saves it. */
  async settleBase(
    backend: Backend,
    found: BaseModel | undefined,
    demonstrations?: Demonstrations,
  ): Promise<BaseModel> {
    const { env, config, folder } = this.plan, { model, demonstrations: { from } } = config;
    const total = config.builtin.tokens;
    let base = found ?? await warmStart(backend, env, config, {
      onStep: (done, loss) => this.#report({ phase: "warm-start", done, total, loss }),
      demonstrations,
    });
    const learned = model === undefined ? null : await readDemonstrationSource(model);
    if (base.kind === "builtin" && demonstrations && from !== learned) {
      base = await this.#taught(backend, base, demonstrations);
    }
    await writeBase(folder, base, from ?? learned);
    return base;
  }

  async #taught(
    backend: Backend,
    base: BuiltinModel,
    demonstrations: Demonstrations,
  ): Promise<BuiltinModel> {
    const { config } = this.plan;
    const learner = await createLearner(backend, base, { ...config, weights: "all" });
    await this.imitate(learner, demonstrations);
    return { ...base, tensors: await learner.weights.read() };
  }

  imitate({ agent, weights }: Learner, demonstrations: Demonstrations): Promise<void> {
    const { env, config } = this.plan, total = config.demonstrations.steps;
    return imitateDemonstrations(agent, weights, {
      env,
      config,
      demonstrations,
      onStep: (done, loss) => this.#report({ phase: "demonstrations", done, total, loss }),
    });
  }
}
