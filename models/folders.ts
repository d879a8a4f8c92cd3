/** Models as Hugging Face folders and adapters as PEFT folders. */

import { join } from "node:path";
import { z } from "npm:zod@4.6.7";
import { InputError } from "../errors.ts";
import { exists, readJson, writeJson } from "../files.ts";
import {
  type Architecture,
  baseShapes,
  layersOf,
  type LoraShape,
  loraShapes,
} from "./architecture.ts";
import type { Tensors } from "./parameters.ts";
import { checkShapes, readTensors, writeTensors } from "./safetensors.ts";
import { CONTROL_WORDS, END, START, UNKNOWN, WordTokenizer } from "./tokenizer.ts";

/** A model in host memory. */
export interface SavedModel {
  architecture: Architecture;
  tokenizer: WordTokenizer;
  tensors: Tensors;
}

/** An adapter in host memory. */
export interface SavedAdapter extends LoraShape {
  tensors: Tensors;
}

const size = z.int().positive();

/** Fields that change the arithmetic are literals, so another value is refused by name. */
const modelSchema = z.object({
  model_type: z.literal("qwen3"),
  vocab_size: size,
  hidden_size: size.multipleOf(4),
  intermediate_size: size.multipleOf(4),
  num_hidden_layers: size.max(256),
  num_attention_heads: size,
  num_key_value_heads: size,
  head_dim: size.multipleOf(8).max(256),
  max_position_embeddings: size,
  rms_norm_eps: z.number().positive(),
  rope_theta: z.number().positive(),
  tie_word_embeddings: z.literal(true),
  hidden_act: z.literal("silu").optional(),
  attention_bias: z.literal(false).optional(),
  use_sliding_window: z.literal(false).optional(),
  rope_scaling: z.null().optional(),
  rope_parameters: z.null().optional(),
}).refine(
  (config) => config.num_attention_heads % config.num_key_value_heads === 0,
  "num_attention_heads is not a multiple of num_key_value_heads",
);

const tokenizerSchema = z.object({
  model: z.object({
    type: z.literal("WordLevel", "only the built-in model's word-level tokenizer is supported"),
    // As a record it would lose the word "__proto__".
    vocab: z.preprocess(
      (vocab) => Object.entries(vocab ?? {}),
      z.array(z.tuple([z.string(), z.int().nonnegative()])),
    ),
  }),
});

const adapterSchema = z.object({
  peft_type: z.literal("LORA"),
  r: size,
  lora_alpha: z.number().positive(),
  use_rslora: z.literal(false).optional(),
  use_dora: z.literal(false).optional(),
});

export async function saveModel(
  folder: string,
  { architecture, tokenizer, tensors }: SavedModel,
): Promise<void> {
  await Deno.mkdir(folder, { recursive: true });
  await writeTensors(join(folder, "model.safetensors"), tensors);
  await writeJson(join(folder, "tokenizer.json"), tokenizer.json);
  await writeJson(join(folder, "tokenizer_config.json"), {
    tokenizer_class: "PreTrainedTokenizerFast",
    unk_token: CONTROL_WORDS[UNKNOWN],
    bos_token: CONTROL_WORDS[START],
    eos_token: CONTROL_WORDS[END],
  });
  // Written last: a folder that has it is whole.
  await writeJson(join(folder, "config.json"), {
    architectures: ["Qwen3ForCausalLM"],
    model_type: "qwen3",
    vocab_size: architecture.vocabulary,
    hidden_size: architecture.width,
    intermediate_size: architecture.mlpWidth,
    num_hidden_layers: architecture.layers,
    num_attention_heads: architecture.heads,
    num_key_value_heads: architecture.kvHeads,
    head_dim: architecture.headDim,
    max_position_embeddings: architecture.maxPositions,
    rms_norm_eps: architecture.normEpsilon,
    rope_theta: architecture.ropeTheta,
    tie_word_embeddings: true,
    hidden_act: "silu",
    attention_bias: false,
    bos_token_id: START,
    eos_token_id: END,
    torch_dtype: "float32",
  });
}

export function hasModel(folder: string): Promise<boolean> {
  return exists(join(folder, "config.json"));
}

export async function loadModel(folder: string): Promise<SavedModel> {
  if (!await hasModel(folder)) {
    throw new InputError(
      `${folder} is not a model folder. Name an earlier run's base folder, such as RUN/base; ` +
        "pretrained Hugging Face models are not supported",
    );
  }
  const tokenizer = await loadTokenizer(join(folder, "tokenizer.json"));
  const config = await readJson(modelSchema, join(folder, "config.json"));
  if (config.vocab_size !== tokenizer.words.length) {
    throw new InputError(
      `${folder}: vocab_size is ${config.vocab_size}, but the tokenizer has ${tokenizer.words.length} words`,
    );
  }
  const architecture: Architecture = {
    vocabulary: config.vocab_size,
    width: config.hidden_size,
    mlpWidth: config.intermediate_size,
    layers: config.num_hidden_layers,
    heads: config.num_attention_heads,
    kvHeads: config.num_key_value_heads,
    headDim: config.head_dim,
    maxPositions: config.max_position_embeddings,
    normEpsilon: config.rms_norm_eps,
    ropeTheta: config.rope_theta,
  };
  const path = join(folder, "model.safetensors");
  const { tensors } = await readTensors(path);
  return { architecture, tokenizer, tensors: checkShapes(tensors, baseShapes(architecture), path) };
}

async function loadTokenizer(path: string): Promise<WordTokenizer> {
  const { model } = await readJson(tokenizerSchema, path);
  const entries = model.vocab.sort((a, b) => a[1] - b[1]);
  if (
    entries.some(([, id], index) => id !== index) ||
    CONTROL_WORDS.some((word, id) => entries[id]?.[0] !== word)
  ) {
    throw new InputError(
      `${path}: ids must count from 0, starting with ${CONTROL_WORDS.join(" ")}`,
    );
  }
  return new WordTokenizer(entries.map(([word]) => word));
}

export async function saveAdapter(
  folder: string,
  architecture: Architecture,
  { rank, alpha, tensors }: SavedAdapter,
): Promise<void> {
  await Deno.mkdir(folder, { recursive: true });
  await writeTensors(join(folder, "adapter_model.safetensors"), tensors);
  await writeJson(join(folder, "adapter_config.json"), {
    peft_type: "LORA",
    task_type: "CAUSAL_LM",
    r: rank,
    lora_alpha: alpha,
    lora_dropout: 0,
    bias: "none",
    target_modules: Object.values(layersOf(architecture)[0].projections).map(({ module }) =>
      module
    ),
  });
}

export async function loadAdapter(
  folder: string,
  architecture: Architecture,
): Promise<SavedAdapter> {
  const { r: rank, lora_alpha: alpha } = await readJson(
    adapterSchema,
    join(folder, "adapter_config.json"),
  );
  const path = join(folder, "adapter_model.safetensors");
  const { tensors } = await readTensors(path);
  return {
    rank,
    alpha,
    tensors: checkShapes(tensors, loraShapes(architecture, { rank, alpha }), path),
  };
}
