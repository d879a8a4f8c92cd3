/** The model that both sides run, with an adapter that is not neutral, so that the checks see it. */

import { resolve } from "node:path";
import type { Backend } from "../../kernels/backend.ts";
import { RandomStream } from "../../kernels/random.ts";
import { type Architecture, freshWeights, loraShapes } from "../../models/decoder/architecture.ts";
import type { SavedAdapter } from "../../models/hf/peft.ts";
import type { Model } from "../../models/model.ts";
import { PRETRAINED_TRAINING } from "../../trainers/config/defaults.ts";
import {
  baseModelToDevice,
  isOnHub,
  openBaseModel,
  type PretrainedModel,
} from "../../trainers/run/base_model.ts";
import { InputError } from "../../util/errors.ts";

export const SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct";
/** Moves SmolLM2 about as far from its base as a short run does. */
const B_DEVIATION = 0.02;

export interface Subject {
  base: PretrainedModel;
  adapter: SavedAdapter;
  model: Model;
}

export async function openModel(model: string): Promise<PretrainedModel> {
  const base = await openBaseModel(await isOnHub(model) ? model : resolve(model), {
    thinking: false,
  });
  if (base.kind === "pretrained") return base;
  throw new InputError(`${model} is a built-in model, and this needs a pretrained one`);
}

export function randomAdapter(architecture: Architecture): SavedAdapter {
  const { lora } = PRETRAINED_TRAINING, random = new RandomStream(2);
  const tensors = freshWeights(loraShapes(architecture, lora), 1);
  for (const [name, { data }] of tensors) {
    if (name.endsWith("lora_B.weight")) data.set(data.map(() => B_DEVIATION * random.normal()));
  }
  return { ...lora, tensors };
}

export async function placeSubject(backend: Backend, base: PretrainedModel): Promise<Subject> {
  const adapter = randomAdapter(base.architecture);
  return { base, adapter, model: await baseModelToDevice(backend, base, { adapter }) };
}

/** Prompts of random words. Each word is one token, so a peer that takes text gets the same ids. */
export function randomPrompts({ base }: Subject, count: number, length: number): number[][] {
  const { tokenizer } = base, random = new RandomStream(3);
  const words = Array.from({ length: Math.min(2000, tokenizer.size) }, (_, token) => token)
    .filter((token) => /^ [a-z]+$/.test(tokenizer.decode([token])));
  return Array.from({ length: count }, () => Array.from({ length }, () => random.pick(words)));
}

/** Returns a function that tells the seconds since this call. */
export function stopwatch(): () => number {
  const started = performance.now();
  return () => (performance.now() - started) / 1000;
}
