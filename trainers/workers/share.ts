/** Some of an iteration's groups, played in one token tree and ready to be learned from. */

import type { Environment } from "../../envs/environment.ts";
import { ActivationCache } from "../../models/decoder/activations.ts";
import type { Parameters } from "../../models/parameters.ts";
import type { CreditedRow } from "../algorithm/credit.ts";
import { creditGroups, playGroups, summaryOf } from "../algorithm/groups.ts";
import type { Learner } from "../algorithm/learner.ts";
import {
  addGradient,
  draftLesson,
  type Lesson,
  type Sums,
  withReference,
} from "../algorithm/update.ts";
import type { Config } from "../config/schema.ts";
import { describeRollout, type RolloutBatch, type RolloutSpec } from "../rollout/batch.ts";
import type { Tally } from "./rounds.ts";

/** A run, loaded on one backend. */
export interface Site {
  env: Environment;
  config: Config;
  learner: Learner;
}

export interface Assignment {
  /** How many iterations have come before. */
  done: number;
  /** All of the iteration's groups. */
  drawn: readonly RolloutSpec[][];
  /** Those to play. */
  groups: readonly number[];
  /** The gradient will be taken before the weights move, so activations are worth keeping. */
  isFresh?: boolean;
}

export class Share implements Disposable {
  #credited?: CreditedRow[][];

  private constructor(
    private readonly site: Site,
    private readonly assignment: Assignment,
    readonly batch: RolloutBatch,
    private readonly activations?: ActivationCache,
  ) {}

  static async play(site: Site, assignment: Assignment): Promise<Share> {
    const { env, config, learner: { agent } } = site, { drawn, groups, isFresh } = assignment;
    const { decoder: { backend, architecture }, limits } = agent, keeping = limits?.keeping;
    const pairings = groups.map((group) => drawn[group]);
    if (!isFresh || !keeping || groups.length > keeping.groups) {
      return new Share(site, assignment, await playGroups(env, agent, pairings, config));
    }
    using onFailure = new DisposableStack();
    const activations = onFailure.use(new ActivationCache(backend, architecture, keeping.bytes));
    const { cacheSlots: firstSlots, prefillRows } = keeping.cache;
    const cacheSlots = Math.max(firstSlots, limits.cacheSlots);
    const keeper = { ...agent, limits: { ...limits, cacheSlots, firstSlots, prefillRows } };
    const batch = await playGroups(env, keeper, pairings, config, activations);
    onFailure.move();
    return new Share(site, assignment, batch, activations);
  }

  get tally(): Tally {
    const { tree, rollouts } = this.batch;
    return {
      rollouts: rollouts.map(summaryOf).map(({ opponent: _, ...summary }) => summary),
      tokens: tree.size,
      sample: this.assignment.groups[0] === 0 ? describeRollout(rollouts[0]) : undefined,
    };
  }

  /** Its part of a minibatch, still without the reference. */
  async draftOf(minibatch: readonly number[]): Promise<Lesson> {
    const { config, learner } = this.site, { done, groups: own } = this.assignment;
    const { batch: { tree, rollouts }, activations } = this, { backend } = learner.weights;
    this.#credited ??= await creditGroups(backend, rollouts, config);
    const groups = this.#credited.filter((_, index) => minibatch.includes(own[index]));
    return draftLesson(learner.agent, { tree, groups, activations }, config, done);
  }

  /** Adds the gradient of that part's summed loss over `divisor`, by default its number of tokens. */
  async addGradient(
    minibatch: readonly number[],
    gradients: Parameters,
    divisor?: number,
  ): Promise<Sums> {
    const { learner } = this.site,
      lesson = await withReference(learner, await this.draftOf(minibatch));
    return await addGradient(learner.agent.decoder, lesson, gradients, divisor);
  }

  [Symbol.dispose](): void {
    this.activations?.[Symbol.dispose]();
  }
}
