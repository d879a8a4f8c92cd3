/** Trainers and runs of a few milliseconds, with settings that no change of a default can move. */

import type { Environment } from "../../envs/environment.ts";
import type { Backend } from "../../kernels/backend.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { saveModel } from "../../models/hf/builtin.ts";
import type { TokenTree } from "../../models/tree.ts";
import { drawGroups, groupShape } from "../../trainers/algorithm/groups.ts";
import { type Hooks, loadAlgorithm } from "../../trainers/algorithm/hooks.ts";
import { League } from "../../trainers/algorithm/league.ts";
import { createLearner } from "../../trainers/algorithm/learner.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import { overlay } from "../../trainers/config/overlay.ts";
import type { Settings } from "../../trainers/config/schema.ts";
import { type Rollout, rolloutOptions, type RolloutResult } from "../../trainers/rollout/batch.ts";
import { loadPopulation } from "../../trainers/run/opponents.ts";
import { train, type TrainOptions } from "../../trainers/train.ts";
import { Trainer } from "../../trainers/trainer.ts";
import { Replica } from "../../trainers/workers/replica.ts";
import { rollOut as rollOutGroups } from "../../trainers/workers/shards.ts";
import type { Task, WorkerPool } from "../../trainers/workers/tasks.ts";
import { digestOf, temporaryFolder } from "./folders.ts";
import { base, lora, PLAIN } from "./models.ts";

export const TINY = {
  method: "mage",
  weights: "lora",
  backend: "cpu",
  threads: 1,
  seed: 0,
  iterations: 3,
  checkpointEvery: 100,
  groups: 4,
  groupSize: 4,
  attempts: 3,
  maxTurns: 8,
  timeoutReward: 0,
  stopOnWin: false,
  freshInstances: false,
  memory: "both",
  temperature: 1,
  mixOpponents: false,
  league: { every: 0, size: 2, share: 0.5 },
  reflection: { maxTokens: 3, train: true, entropy: 0, kl: 0 },
  credit: {
    rewardScale: 1,
    stepGamma: 0.95,
    attemptGamma: 0.6,
    stepWeight: 1,
    standardize: false,
    byOpponent: true,
    invalidPenalty: 0,
    lengthPenalty: 0,
  },
  update: {
    learningRate: 0.02,
    minibatches: 1,
    clip: 0.2,
    dualClip: 3,
    entropy: 0,
    entropyDecay: 1,
    kl: 0,
    weightDecay: 0,
    maxGradNorm: 1,
    maxTokens: 4096,
  },
  lora,
  builtin: { width: 16, layers: 1, heads: 2, kvHeads: 1, tokens: 1000, learningRate: 3e-3 },
  evaluation: { instances: 4, checkpointInstances: 0, opponent: null, seat: null },
} satisfies Settings;

export function configFor(env: Environment, settings: Settings = {}) {
  return resolveConfig(env, overlay(TINY, settings));
}

/** The rollouts of an iteration, with the tree on whose nodes their decisions sit. */
export interface Recording {
  tree: TokenTree;
  rollouts: Rollout[];
}

/** A trainer of the tiny model, which can also play without learning, and learn from a recording. */
export async function trainerFor(
  backend: Backend,
  env: Environment,
  settings: Settings = {},
  hooks: Hooks = {},
) {
  const config = configFor(env, settings),
    algorithm = await loadAlgorithm(config, hooks);
  const population = await loadPopulation(env, config.opponents, backend);
  const learner = await createLearner(backend, base, config);
  const replica = new Replica({ ...learner, env, opponents: population }), { weights } = replica;
  let replayed: Recording | undefined;
  const workers = {
    shardCount: () => 1,
    run: (tasks: Task[]) =>
      replayed && tasks[0]?.kind === "rollOut" ? [replayed] : replica.run(tasks),
  } as unknown as WorkerPool;
  const trainer = new Trainer({ config, algorithm, weights, workers, population });
  return Object.assign(trainer, {
    agent: learner.agent,
    async rollOut(): Promise<Recording> {
      const league = new League(population, config.league, (await trainer.checkpoint()).league);
      const specs = drawGroups(config, trainer.iteration, league.opponents());
      const options = rolloutOptions({ ...config, ...groupShape(config) }, { ...PLAIN, ...config });
      const { tree, groups } = await rollOutGroups(replica, specs, options, league.state);
      return { tree, rollouts: groups.flat() };
    },
    async learn(recording: Recording) {
      replayed = recording;
      const { metrics } = await trainer.iterate().finally(() => replayed = undefined);
      return { ...metrics, seconds: 0 };
    },
  });
}

/** For tests of logic that is the same on any backend. */
export function testOnCpu(name: string, test: (backend: Backend) => void | Promise<void>) {
  Deno.test(name, async () => {
    using backend = await openCpu({ threads: 1 });
    await test(backend);
  });
}

/** The first iteration's rollouts. */
export async function rollOut(env: Environment, settings: Settings = {}): Promise<Recording> {
  using backend = await openCpu({ threads: 1 });
  return await (await trainerFor(backend, env, settings)).rollOut();
}

export function movesOf(rollouts: readonly RolloutResult[]) {
  return rollouts.flatMap(({ attempts }) => attempts.flatMap(({ moves }) => moves));
}

export function reflectionsOf(rollouts: readonly RolloutResult[]) {
  return rollouts.flatMap(({ attempts }) => attempts.flatMap(({ reflection }) => reflection ?? []));
}

/** A temporary folder whose `train` makes runs inside it, by default from the tiny model. */
export async function workspace() {
  const folder = temporaryFolder(), model = folder.file("model");
  await saveModel(model, base);
  const optionsFor = (name: string, options: TrainOptions): TrainOptions => ({
    ...overlay({ ...TINY, model, out: folder.file(name) }, { ...options }),
    // `model: undefined` asks for a warm start.
    ..."model" in options && { model: options.model },
  });
  return {
    ...folder,
    train: (name: string, options: TrainOptions) => train(optionsFor(name, options)),
    adapterOf: (name: string) =>
      digestOf(folder.file(name, "adapter", "adapter_model.safetensors")),
    metricsOf: (name: string) =>
      Deno.readTextFileSync(folder.file(name, "metrics.jsonl")).trimEnd().split("\n")
        .map((line) => ({ ...JSON.parse(line), seconds: 0 })),
  };
}
