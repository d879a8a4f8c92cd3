/** Trainers and runs of a few milliseconds, with settings that no change of a default can move. */

import type { Environment } from "../../envs/environment.ts";
import type { Backend } from "../../kernels/backend.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { saveModel } from "../../models/hf/builtin.ts";
import { createLearner } from "../../trainers/algorithm/learner.ts";
import { loadPopulation } from "../../trainers/algorithm/population.ts";
import { overlay, resolveConfig, type Settings } from "../../trainers/config/schema.ts";
import type { Rollout, RolloutBatch } from "../../trainers/rollout/batch.ts";
import { train, type TrainOptions } from "../../trainers/train.ts";
import { Trainer } from "../../trainers/trainer.ts";
import { digestOf, temporaryFolder } from "./folders.ts";
import { base, lora } from "./models.ts";

export const TINY = {
  method: "mage",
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

/** A trainer of the tiny model. */
export async function trainerFor(backend: Backend, env: Environment, settings: Settings = {}) {
  const config = configFor(env, settings);
  const population = await loadPopulation(env, config.opponents, backend);
  return new Trainer(backend, env, config, await createLearner(backend, base, config), population);
}

/** For tests of logic that is the same on any backend. */
export function testOnCpu(name: string, test: (backend: Backend) => void | Promise<void>) {
  Deno.test(name, async () => {
    using backend = await openCpu({ threads: 1 });
    await test(backend);
  });
}

/** The first iteration's rollouts. */
export async function rollOut(env: Environment, settings: Settings = {}): Promise<RolloutBatch> {
  using backend = await openCpu({ threads: 1 });
  return await (await trainerFor(backend, env, settings)).rollOut();
}

export function movesOf(rollouts: readonly Rollout[]) {
  return rollouts.flatMap(({ attempts }) => attempts.flatMap(({ moves }) => moves));
}

export function reflectionsOf(rollouts: readonly Rollout[]) {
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
