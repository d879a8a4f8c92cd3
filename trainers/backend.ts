/** Opens the backend for a model, and repeats work that a GPU had no memory for. */

import type { Backend } from "../kernels/backend.ts";
import { type BackendChoice, openBackend } from "../kernels/open.ts";
import { describeModel, type MemoryPlan, shrinkPlan } from "../models/memory_plan.ts";
import { OutOfMemoryError } from "../util/errors.ts";
import type { Config } from "./config/schema.ts";
import type { BaseModel } from "./run/base_model.ts";
import { builtinArchitecture } from "./supervised/builtin_model.ts";

/** The vocabulary that is assumed for a built-in model until it is made. */
const TYPICAL_WORDS = 256;
/** Each retry halves the memory that the plan can do without, so these leave under 1% of it. */
const MAX_RETRIES = 7;

export type Warn = (message: string) => void;
/** Runs `work`. Each time a GPU runs out of memory, it shrinks the plan, calls `undo` and runs it again. */
export type Retry = <T>(work: () => Promise<T>, undo?: () => void) => Promise<T>;

/** `model` is a base model, or the settings of a built-in one that is still to be made. */
export function openBackendFor(
  model: BaseModel | Config["builtin"],
  choice: BackendChoice,
  onFallback: Warn,
  variants?: Backend["variants"],
): Promise<Backend> {
  const described = "kind" in model
    ? describeModel(model.architecture, model.kind === "pretrained" ? model.files.format : "f32")
    : describeModel(builtinArchitecture(model, TYPICAL_WORDS), "f32");
  return openBackend(choice, variants, { model: described, onFallback });
}

/** Makes a `Retry` that shrinks `limits` in place. Where nothing can shrink, it only runs the work. */
export function createRetry(backend: Backend, limits: MemoryPlan | undefined, warn: Warn): Retry {
  const { deviceMemory } = backend;
  if (!deviceMemory || !limits) return (work) => work();
  return async (work, undo) => {
    // A failure from before `work` must be thrown here, as repeating `work` would not mend it.
    await backend.read([]);
    for (let retries = 0;; retries++) {
      try {
        return await work();
      } catch (error) {
        if (!(error instanceof OutOfMemoryError) || retries === MAX_RETRIES) throw error;
      }
      await deviceMemory.recover();
      Object.assign(limits, await shrinkPlan(limits, backend));
      const megabytes = Math.ceil(limits.arrayBytes / 1e6);
      warn(`the GPU ran out of memory, so the work is repeated in ${megabytes} MB`);
      undo?.();
    }
  };
}
