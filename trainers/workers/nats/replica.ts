/** Makes a cluster worker's replica, from a run's manifest and what the worker was given. */

import { closing } from "../../../envs/registry.ts";
import { createLearner } from "../../algorithm/learner.ts";
import { createRetry, openBackendFor, trainingPrecision, type Warn } from "../../backend.ts";
import { planRunMemory } from "../../config/memory.ts";
import { textStyle } from "../../rollout/create_player.ts";
import { openBaseModel } from "../../run/base_model.ts";
import { Replica, withSignal } from "../replica.ts";
import { findEnvironment, findOpponents, type WorkerOptions } from "./lookup.ts";
import type { RunManifest } from "./messages.ts";

export interface ClusterReplicaSpec {
  manifest: RunManifest;
  /** The folder that holds the manifest's files. */
  model: string;
  own: WorkerOptions;
}

export async function openClusterReplica(
  { manifest, model, own }: ClusterReplicaSpec,
  signal: AbortSignal,
  warn: Warn,
): Promise<Replica> {
  await using resources = new AsyncDisposableStack();
  const config = { ...manifest.config, memoryBudget: own.memoryBudget };
  const base = await openBaseModel(model, config), text = textStyle(base);
  const env = await findEnvironment(manifest, own, text);
  resources.use(closing(env));
  const choice = { ...own, precision: trainingPrecision(config, true) };
  const backend = resources.use(await openBackendFor(base, choice, warn));
  const found = await findOpponents(manifest, own, { env, config, text }, backend);
  // Tasks name these by number, as the learner's names for them may be its own paths.
  const opponents = found.map((opponent, index) => ({ ...opponent, name: `${index}` }));
  const limits = await planRunMemory(env, base, config, backend, { signal });
  const learner = withSignal(await createLearner(backend, base, config, { limits }), signal);
  const retry = createRetry(backend, limits, warn);
  return new Replica({ ...learner, env, opponents, retry, resources: resources.move() });
}
