/** The model in training: which of its weights move, and what KL is measured from. */

import type { Backend } from "../../kernels/backend.ts";
import {
  type Architecture,
  baseShapes,
  freshWeights,
  loraShapes,
} from "../../models/decoder/architecture.ts";
import type { Decoder } from "../../models/decoder/decoder.ts";
import { loadAdapter } from "../../models/hf/peft.ts";
import type { MemorySettings } from "../../models/memory_plan.ts";
import type { Model } from "../../models/model.ts";
import type { Shapes, Tensors } from "../../models/parameters.ts";
import { InputError } from "../../util/errors.ts";
import type { Config } from "../config/schema.ts";
import { type BaseModel, baseModelToDevice } from "../run/base_model.ts";
import { keyFor } from "./keys.ts";

export interface Learner {
  agent: Model;
  /** The base model. Absent if nothing has a KL weight. */
  reference?: Decoder;
}

export function trainedShapes(architecture: Architecture, { weights, lora }: Config): Shapes {
  return weights === "all" ? baseShapes(architecture) : loraShapes(architecture, lora);
}

/** The tensors of the PEFT folder that the run starts from, if it names one. */
export async function startingAdapter(
  { architecture }: BaseModel,
  { adapter, lora, seed }: Config,
): Promise<Tensors | undefined> {
  if (adapter === undefined) return undefined;
  const { rank, alpha, tensors } = await loadAdapter(
    adapter,
    architecture,
    keyFor(seed, "weights", 1),
  );
  if (rank === lora.rank && alpha === lora.alpha) return tensors;
  throw new InputError(`${adapter} needs lora.rank = ${rank} and lora.alpha = ${alpha}`);
}

/** `start` holds the trained weights' values, if they are not new. */
export async function createLearner(
  backend: Backend,
  base: BaseModel,
  config: Config,
  { start, limits, signal }: { start?: Tensors; limits?: MemorySettings; signal?: AbortSignal } =
    {},
): Promise<Learner> {
  if (config.weights === "all") {
    const agent = {
      ...await baseModelToDevice(backend, base, { trainable: true, signal }),
      limits,
    };
    if (start) agent.decoder.weights.write(start);
    const reference = hasKl(config)
      ? (await baseModelToDevice(backend, base, { signal })).decoder
      : undefined;
    return { agent, reference };
  }
  const tensors = start ??
    freshWeights(trainedShapes(base.architecture, config), keyFor(config.seed, "weights", 1));
  const adapter = { ...config.lora, tensors };
  const agent = { ...await baseModelToDevice(backend, base, { adapter, signal }), limits };
  return { agent, reference: agent.decoder.withAdapter() };
}

/** Whether any trained token has a KL term. */
export function hasKl({ update, reflection, memory }: Config): boolean {
  const trainsReflections = reflection.train && (memory === "both" || memory === "reflection");
  return update.kl > 0 || (trainsReflections && reflection.kl > 0);
}
