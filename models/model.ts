/** A decoder and its tokenizer, and how saved weights get onto a backend. */

import type { Backend } from "../kernels/backend.ts";
import { type Architecture, baseShapes, loraShapes } from "./decoder/architecture.ts";
import type { Adapter } from "./decoder/blocks.ts";
import { Decoder } from "./decoder/decoder.ts";
import type { BuiltinModel, SavedAdapter } from "./hf/builtin.ts";
import type { MemorySettings } from "./memory_plan.ts";
import { Parameters } from "./parameters.ts";
import type { ChatTokenizer } from "./tokenizers/chat.ts";
import type { WordTokenizer } from "./tokenizers/word.ts";

/** A model on a backend, ready to run. Its weights live as long as the backend. */
export interface Model {
  decoder: Decoder;
  tokenizer: WordTokenizer | ChatTokenizer;
  /** The settings that keep it inside a memory budget. */
  limits?: MemorySettings;
}

/** The weights that training moves: the adapter's, or all of them if there is no adapter. */
export function trainedWeights({ decoder }: Model): Parameters {
  return decoder.adapter?.weights ?? decoder.weights;
}

export function adapterToDevice(
  backend: Backend,
  architecture: Architecture,
  { rank, alpha, tensors }: SavedAdapter,
): Adapter {
  return {
    rank,
    alpha,
    weights: new Parameters(backend, loraShapes(architecture, { rank, alpha })).write(tensors),
  };
}

export function modelToDevice(
  backend: Backend,
  { architecture, tokenizer, tensors }: BuiltinModel,
  adapter?: SavedAdapter,
): Model {
  const weights = new Parameters(backend, baseShapes(architecture)).write(tensors);
  return {
    decoder: new Decoder(
      architecture,
      weights,
      adapter && adapterToDevice(backend, architecture, adapter),
    ),
    tokenizer,
  };
}
