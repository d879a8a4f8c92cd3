/** Makes a replica of the built-in model from plain data, on a `cpu` backend of its own. */

import { closing, type EnvironmentSpec, loadEnvironment, loadScript } from "../../envs/registry.ts";
import type { Backend } from "../../kernels/backend.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { freshWeights, type LoraShape, loraShapes } from "../../models/decoder/architecture.ts";
import type { BuiltinModel } from "../../models/hf/builtin.ts";
import type { MemorySettings } from "../../models/memory_plan.ts";
import { modelToDevice } from "../../models/model.ts";
import { type TokenizerModel, WordTokenizer } from "../../models/tokenizers/word.ts";
import type { LoadedOpponent } from "../algorithm/population.ts";
import { Replica, type ReplicaOptions, withSignal } from "./replica.ts";

export interface BuiltinReplicaSpec {
  base: Omit<BuiltinModel, "tokenizer"> & { tokens: TokenizerModel };
  /** Absent if all weights are trained. */
  lora?: LoraShape;
  limits?: MemorySettings;
  threads: number;
  /** The learner's choice of kernels, as others may round differently. */
  variants: Backend["variants"];
  /** The environment to load a copy of, with those of its own opponents that will play. */
  copy?: { env: EnvironmentSpec; opponents: readonly string[] };
}

/** `shared` is the run's own environment with its opponents, which only this thread can use. */
export async function openBuiltinReplica(
  { base: { tokens, ...saved }, lora, limits, threads, variants, copy }: BuiltinReplicaSpec,
  signal?: AbortSignal,
  shared?: Pick<ReplicaOptions, "env" | "opponents">,
): Promise<Replica> {
  await using resources = new AsyncDisposableStack();
  const backend = resources.use(await openCpu({ threads, variants }));
  const env = copy && await loadEnvironment(copy.env), opponents: LoadedOpponent[] = [];
  resources.use(closing(env));
  for (const name of copy?.opponents ?? []) {
    opponents.push({ name, script: await loadScript(env!, name) });
  }
  const base = { ...saved, tokenizer: new WordTokenizer(tokens) };
  // Each task comes with the trained weights, which replace these.
  const adapter = lora &&
    { ...lora, tensors: freshWeights(loraShapes(base.architecture, lora), 0) };
  const agent = { ...modelToDevice(backend, base, adapter), limits };
  const learner = withSignal({ agent, reference: modelToDevice(backend, base).decoder }, signal);
  return new Replica({ ...learner, env, opponents, ...shared, resources: resources.move() });
}
