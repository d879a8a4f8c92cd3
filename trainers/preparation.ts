/** What comes before MAGE: the base model, its memory plan and any demonstrations. */

import type { Backend } from "../kernels/backend.ts";
import type { SavedModel } from "../models/folders.ts";
import type { MemoryPlan } from "../models/memory.ts";
import { type BaseModel, openBaseModel } from "./base_model.ts";
import { budgetOf, planRunMemory } from "./budget.ts";
import type { Demonstrations } from "./demonstrations.ts";
import type { Halves } from "./halves/halves.ts";
import { imitateDemonstrations } from "./imitation.ts";
import { type Learner, placeLearner } from "./learner.ts";
import { pauseForEvents } from "./pause.ts";
import type { Plan } from "./plan.ts";
import type { Progress, Watchers } from "./progress.ts";
import { checkVocabulary } from "./random_play.ts";
import { demonstrationsOf, readBase, writeBase } from "./saved_agent.ts";
import { warmStart } from "./warm_start.ts";

export class Preparation {
  constructor(private readonly plan: Plan, private readonly watchers: Watchers) {}

  async #report(progress: Progress): Promise<void> {
    this.watchers.onProgress?.(progress);
    await pauseForEvents();
    this.watchers.signal?.throwIfAborted();
  }

  /** The run's own base model, else the one that it names. Undefined if one must be made. */
  async findBase(): Promise<{ base?: BaseModel; isSaved: boolean }> {
    const { env, config, folder } = this.plan, { onProgress, signal } = this.watchers;
    const options = {
      signal,
      onProgress: (progress: { file: string; done: number; total: number }): void =>
        onProgress?.({ phase: "download", ...progress }),
    };
    const saved = await readBase(folder, config, options);
    if (saved || config.model === undefined) return { base: saved, isSaved: !!saved };
    const base = await openBaseModel(config.model, { ...options, thinking: config.thinking });
    if (!("files" in base)) await checkVocabulary(env, base.tokenizer, config.model);
    return { base, isSaved: false };
  }

  async planMemory(backend: Backend, base: BaseModel): Promise<MemoryPlan> {
    return await planRunMemory(this.plan.env, base, this.plan.config, backend);
  }

  announceMemory(backend: Backend, { bytes, parts }: MemoryPlan): Promise<void> {
    const budget = budgetOf(this.plan.config, backend);
    return this.#report({ phase: "memory", bytes, budget, parts });
  }

  /** Makes the built-in model if there is no base, teaches it new demonstrations, and saves it. */
  async settleBase(
    backend: Backend,
    found: BaseModel | undefined,
    { demonstrations, halves }: { demonstrations?: Demonstrations; halves?: Halves },
  ): Promise<BaseModel> {
    const { env, config, folder } = this.plan, { model, demonstrations: { from } } = config;
    const total = config.builtin.tokens;
    let base = found ?? await warmStart(backend, env, config, {
      onStep: (done, loss) => this.#report({ phase: "warm-start", done, total, loss }),
      demonstrations,
      tutorFor: halves?.tutoring(),
    });
    const learned = model === undefined ? null : await demonstrationsOf(model);
    if (!("files" in base) && demonstrations && from !== learned) {
      base = await this.#taught(backend, base, demonstrations);
    }
    await writeBase(folder, base, from ?? learned);
    return base;
  }

  async #taught(
    backend: Backend,
    base: SavedModel,
    demonstrations: Demonstrations,
  ): Promise<SavedModel> {
    const { config } = this.plan;
    const learner = await placeLearner(backend, base, { ...config, weights: "all" });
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
