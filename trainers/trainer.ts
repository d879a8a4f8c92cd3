/**
 * MAGE, one iteration at a time. It departs from the paper in these ways (docs/method.md says why):
 *
 * - A rollout is one growing transcript, not a fresh prompt per turn.
 * - By default, decoding is held to the legal actions, and a LoRA adapter is trained, not all weights.
 * - The seat is drawn per group, penalties reach the step return, and no row is repeated as padding.
 * - A minibatch is whole groups, averaged over all its tokens; the rate and entropy bonus decay.
 */

import type { Environment } from "../envs/environment.ts";
import type { Backend } from "../kernels/backend.ts";
import type { SavedAdapter } from "../models/hf/builtin.ts";
import type { Model } from "../models/model.ts";
import { Optimizer } from "../models/optimizer.ts";
import { creditGroups, drawGroups, playGroups, shapeOf, summaryOf } from "./algorithm/groups.ts";
import { League } from "./algorithm/league.ts";
import type { Learner } from "./algorithm/learner.ts";
import type { WeightedOpponent } from "./algorithm/population.ts";
import {
  addGradient,
  draftLesson,
  type Sums,
  type UpdateMetrics,
  updatePolicy,
  withReference,
} from "./algorithm/update.ts";
import type { Config } from "./config/schema.ts";
import { type Results, summarize, summarizeByOpponent } from "./metrics/statistics.ts";
import { describeRollout, type RolloutBatch } from "./rollout/batch.ts";
import type { Checkpoint } from "./run/checkpoint_file.ts";
import type { Played, Workers } from "./workers/rounds.ts";

/** One line of `metrics.jsonl`. Its results are those of the training rollouts. */
export interface Metrics extends UpdateMetrics, Pick<Results, "success" | "reward" | "played"> {
  /** Counts from 1. */
  iteration: number;
  /** The same results against each opponent that was drawn. */
  opponents: Record<string, Pick<Results, "success" | "reward" | "played">>;
  /** The share of replies that were not valid: no legal action in tags, or a reflection cut off. */
  invalid: number;
  /** How many words the built-in model read as `<unk>`. */
  unknownWords: number;
  /** How many times a context outgrew `contextTokens` and dropped its oldest history. */
  truncations: number;
  /** The size of the token tree, or the sum of several: a cluster's jobs, or a pretrained model's shares. */
  tokens: number;
  /** How long the iteration took. */
  seconds: number;
}

export class Trainer {
  /** How many iterations are done. */
  iteration: number;
  readonly agent: Model;
  #optimizer: Optimizer;
  readonly #league: League;

  constructor(
    private readonly backend: Backend,
    private readonly env: Environment,
    private readonly config: Config,
    private readonly learner: Learner,
    population: readonly WeightedOpponent[],
    checkpoint?: Checkpoint,
  ) {
    this.agent = learner.agent;
    this.#optimizer = new Optimizer(learner.weights, checkpoint?.optimizer);
    this.#league = new League(population, this.agent, config.league, checkpoint?.league);
    this.iteration = checkpoint?.iteration ?? 0;
  }

  async iterate(workers?: Workers): Promise<{ metrics: Metrics; sample: string }> {
    const started = performance.now();
    const [played, update] = await (workers ? this.#improveOn(workers) : this.#improve());
    this.iteration++;
    this.#league.record(played.rollouts);
    if (this.#league.isSnapshotDue(this.iteration)) {
      this.#league.admit(`snapshot:${this.iteration}`, await this.adapter());
    }
    return { metrics: this.#measure(played, update, started), sample: played.sample };
  }

  /** Lets the workers start on the next iteration while this one is logged. */
  giveHeadStart(workers: Workers): void {
    workers.headStart?.(this.iteration, this.learner.weights, this.#league.rivals());
  }

  async #improve(): Promise<[Played, UpdateMetrics]> {
    const batch = await this.rollOut(), { tree, rollouts } = batch;
    const sample = describeRollout(rollouts[0]);
    return [
      { rollouts: rollouts.map(summaryOf), tokens: tree.size, sample },
      await this.learn(batch),
    ];
  }

  /** A wait for workers may be cut short between steps. Those steps are then taken back. */
  async #improveOn(workers: Workers): Promise<[Played, UpdateMetrics]> {
    const { config, iteration, learner: { weights } } = this;
    const before = workers.isAbortable ? await this.checkpoint() : undefined;
    try {
      const round = await workers.begin(iteration, weights, this.#league.rivals());
      const gradientOf = (groups: number[]): Promise<Sums> =>
        round.gradientOf(groups, this.#optimizer.gradients);
      return [round.played, await updatePolicy(this.#optimizer, config, iteration, gradientOf)];
    } catch (error) {
      if (!before) throw error;
      this.#optimizer[Symbol.dispose]();
      this.#optimizer = new Optimizer(weights.write(before.adapter), before.optimizer);
      throw error;
    }
  }

  rollOut(): Promise<RolloutBatch> {
    const groups = drawGroups(this.config, this.iteration, this.#league.rivals());
    return playGroups(this.env, this.agent, groups, this.config);
  }

  /** Returns, advantages and the update, from rollouts that any backend may have played. */
  async learn({ tree, rollouts }: RolloutBatch): Promise<UpdateMetrics> {
    const { config, learner, agent, iteration: done } = this, { gradients } = this.#optimizer;
    const credited = await creditGroups(this.backend, rollouts, config);
    return await updatePolicy(this.#optimizer, config, done, async (members) => {
      const groups = members.map((group) => credited[group]);
      const lesson = draftLesson(agent, { tree, groups }, config, done);
      return await addGradient(agent.decoder, await withReference(learner, lesson), gradients);
    });
  }

  #measure({ rollouts, tokens }: Played, update: UpdateMetrics, started: number): Metrics {
    const brief = ({ success, reward, played }: Results): Metrics["opponents"][string] => ({
      success,
      reward,
      played,
    });
    const { attempts } = shapeOf(this.config);
    const byOpponent = Object.entries(summarizeByOpponent(rollouts, attempts));
    const total = (key: "replies" | "invalid" | "unknownWords" | "truncations"): number =>
      rollouts.reduce((sum, rollout) => sum + rollout[key], 0);
    return {
      iteration: this.iteration,
      ...update,
      ...brief(summarize(rollouts, attempts)),
      opponents: Object.fromEntries(byOpponent.map(([name, results]) => [name, brief(results)])),
      invalid: total("invalid") / (total("replies") || 1),
      unknownWords: total("unknownWords"),
      truncations: total("truncations"),
      tokens,
      seconds: (performance.now() - started) / 1000,
    };
  }

  async adapter(): Promise<SavedAdapter> {
    return { ...this.config.lora, tensors: await this.#optimizer.weights.read() };
  }

  async checkpoint(): Promise<Checkpoint> {
    return {
      iteration: this.iteration,
      adapter: await this.#optimizer.weights.read(),
      optimizer: await this.#optimizer.state(),
      league: this.#league.state,
    };
  }
}
