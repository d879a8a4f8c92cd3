/**
 * MAGE, one iteration at a time. Every run executes `iterate`, on one thread or on a cluster.
 *
 * It departs from the paper in these ways (docs/method.md says why):
 * - A rollout is one growing transcript, not a fresh prompt per turn.
 * - By default, decoding is held to the legal actions, and a LoRA adapter is trained, not all weights.
 * - The seat is drawn per group, penalties reach the step return, and no row is repeated as padding.
 * - A minibatch is whole groups, averaged over all its tokens; the rate and entropy bonus decay.
 */

import { Optimizer } from "../models/optimizer.ts";
import type { Parameters } from "../models/parameters.ts";
import { drawGroups, groupShape, splitMinibatches } from "./algorithm/groups.ts";
import type { Algorithm } from "./algorithm/hooks.ts";
import { League } from "./algorithm/league.ts";
import type { OpponentWeight } from "./algorithm/population.ts";
import { scheduleAt, type Stage } from "./algorithm/schedule.ts";
import { computeGradient, creditReplies, fillReferenceLogProbs } from "./algorithm/update.ts";
import type { Config } from "./config/schema.ts";
import { measureRollouts, measureUpdate, type Metrics, type Step } from "./metrics/iteration.ts";
import { type Rollout, rolloutOptions } from "./rollout/batch.ts";
import type { Checkpoint } from "./run/checkpoint_file.ts";
import { rollOut } from "./workers/shards.ts";
import type { WorkerPool } from "./workers/tasks.ts";

export interface TrainerOptions {
  config: Config;
  algorithm: Algorithm;
  /** The weights to train, which `workers` play and take gradients at. */
  weights: Parameters;
  workers: WorkerPool;
  population: readonly OpponentWeight[];
  checkpoint?: Checkpoint;
  /** The earlier stages of a run that was resumed with another schedule. */
  stages?: readonly Stage[];
}

export class Trainer {
  /** How many iterations are done. */
  iteration: number;
  #optimizer: Optimizer;
  #league: League;

  constructor(private readonly options: TrainerOptions) {
    const { config, weights, population, checkpoint } = options;
    this.#optimizer = new Optimizer(weights, checkpoint?.optimizer);
    this.#league = new League(population, config.league, checkpoint?.league);
    this.iteration = checkpoint?.iteration ?? 0;
  }

  async iterate(): Promise<{ metrics: Metrics; rollouts: Rollout[] }> {
    const { config, algorithm, weights, workers, stages } = this.options, { update } = config;
    const league = this.#league, started = performance.now();
    const { learningRate, entropyFactor } = scheduleAt(config, this.iteration, stages);

    // 1. Draw groups: an instance, an opponent and a seat for each.
    const specs = drawGroups(config, this.iteration, league.opponents());

    // 2. Roll out: play, reflect, play again.
    const { attempts } = groupShape(config);
    const sampling = { temperature: config.temperature, topK: 0, topP: 1 };
    const options = rolloutOptions({ ...config, attempts }, sampling);
    const { tree, groups } = await rollOut(workers, specs, options, league.state);
    await algorithm.onRollouts?.(groups, this.iteration + 1);

    // 3. Assign credit: rewards become returns, and returns become advantages.
    const advantages = await algorithm.credit(groups, config, weights.backend);
    const credited = creditReplies(groups, advantages, config, entropyFactor);

    // 4. Update: a step of the optimizer for each minibatch of each epoch.
    await fillReferenceLogProbs(workers, { tree, groups: credited }, config);
    const steps: Step[] = [];
    for (let epoch = 0; epoch < update.epochs; epoch++) {
      for (const minibatch of splitMinibatches(credited, config)) {
        const batch = { tree, groups: minibatch };
        const { gradient, ...step } = await computeGradient(workers, batch, config, algorithm.loss);
        if (!gradient) continue;
        const norm = await this.#optimizer.step(gradient, { ...update, learningRate });
        steps.push({ ...step, norm });
      }
    }

    // 5. Record: the league's win rates and snapshots, and the metrics.
    const rollouts = groups.flat(), iteration = ++this.iteration;
    league.recordResults(rollouts);
    await league.snapshotIfDue(iteration, weights);
    const updated = measureUpdate(credited, steps, config), tokens = tree.size;
    const played = measureRollouts(rollouts, attempts),
      seconds = (performance.now() - started) / 1e3;
    const metrics = { iteration, ...updated, learningRate, ...played, tokens, seconds };
    return { metrics, rollouts };
  }

  /** A copy of all that a run needs to go on from here. */
  async checkpoint(): Promise<Checkpoint> {
    const { snapshots, winRates } = this.#league.state;
    return {
      iteration: this.iteration,
      adapter: await this.options.weights.read(),
      optimizer: await this.#optimizer.state(),
      league: { snapshots: new Map(snapshots), winRates: new Map(winRates) },
    };
  }

  /** Goes back to a checkpoint, after an iteration that failed part-way. */
  restore({ iteration, adapter, optimizer, league }: Checkpoint): void {
    const { config, weights, population } = this.options;
    this.#optimizer[Symbol.dispose]();
    this.#optimizer = new Optimizer(weights.write(adapter), optimizer);
    this.#league = new League(population, config.league, structuredClone(league));
    this.iteration = iteration;
  }
}
