/**
 * A Hugging Face config.json as an `Architecture`. Every field is read, known to leave the
 * arithmetic alone, or refused by name. Defaults are those of transformers.
 */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import type { Architecture, LinearName } from "../decoder/architecture.ts";

const FAMILIES = {
  llama: "LlamaForCausalLM",
  qwen2: "Qwen2ForCausalLM",
  qwen3: "Qwen3ForCausalLM",
};

/** Bookkeeping, and settings of initialization, generation and other runtimes. */
const HARMLESS = new RegExp(
  `^(${
    [
      "_.*|.*_token_id|.*_version|unsloth_.*|output_.*|return_dict.*|transformers\\.js_config",
      "dtype|torch_dtype|use_bfloat16|torchscript|use_cache|gradient_checkpointing",
      "initializer_range|attention_dropout|pretraining_tp|chunk_size_feed_forward",
      "is_llama_config|max_window_layers|name_or_path|tokenizer_class|id2label|label2id",
      "problem_type|finetuning_task|task_specific_params|is_decoder|tie_encoder_decoder",
      "do_sample|temperature|top_k|top_p|typical_p|min_length|max_length|repetition_penalty",
      "num_beams|num_beam_groups|num_return_sequences|length_penalty|diversity_penalty",
      "no_repeat_ngram_size|encoder_no_repeat_ngram_size",
    ].join("|")
  })$`,
);

/** Whether a field that we do not know switches nothing on. */
export function isUnset(value: unknown): boolean {
  return value === null || value === false ||
    value === undefined || (typeof value === "object" && Object.keys(value).length === 0);
}

/** A schema for a field of which we implement only some values. */
export function only<const T extends readonly (string | number | boolean | null)[]>(
  ...values: T
): z.ZodLiteral<T[number]> {
  const supported = values.map((value) => JSON.stringify(value)).join(", ");
  return z.literal(values, {
    error: ({ input }) =>
      `${JSON.stringify(input)?.slice(0, 60) ?? "nothing"} is not supported, only ${supported}`,
  });
}

const size = z.int().positive().max(2 ** 24);
const positive = z.number().positive();
const tokenIds = z.union([z.int().nonnegative(), z.array(z.int().nonnegative())]).nullish();

export const generationSchema = z.object({ eos_token_id: tokenIds });

const ropeSchema = z.looseObject({
  rope_type: only("default", "llama3").optional(),
  type: only("default", "llama3").optional(),
  rope_theta: positive.optional(),
  partial_rotary_factor: only(1).nullish(),
  factor: positive.optional(),
  low_freq_factor: positive.optional(),
  high_freq_factor: positive.optional(),
  original_max_position_embeddings: size.optional(),
});

const familySchema = z.looseObject({ model_type: only("llama", "qwen2", "qwen3") });

const configSchema = familySchema.extend({
  architectures: z.array(only(...Object.values(FAMILIES))).nullish(),
  vocab_size: size,
  hidden_size: size.multipleOf(4),
  intermediate_size: size.multipleOf(4),
  num_hidden_layers: size.max(256),
  num_attention_heads: size,
  num_key_value_heads: size.nullish(),
  head_dim: size.nullish(),
  max_position_embeddings: size.optional(),
  rms_norm_eps: positive.default(1e-6),
  tie_word_embeddings: z.boolean().default(false),
  attention_bias: z.boolean().nullish(),
  mlp_bias: z.boolean().nullish(),
  hidden_act: only("silu", "swish").optional(),
  rope_theta: positive.nullish(),
  rope_scaling: ropeSchema.nullish(),
  rope_parameters: ropeSchema.nullish(),
  partial_rotary_factor: only(1).nullish(),
  is_causal: only(true).nullish(),
  use_sliding_window: only(false).nullish(),
  sliding_window: z.number().nullish(),
  layer_types: z.array(only("full_attention")).nullish(),
  eos_token_id: tokenIds,
});

type Config = z.infer<typeof configSchema>;

function readRotary(config: Config, path: string): Pick<Architecture, "ropeTheta" | "ropeScaling"> {
  const field = config.rope_scaling ? "rope_scaling" : "rope_parameters";
  const rope = config[field] ?? {};
  if (config.rope_scaling && config.rope_parameters) {
    if (JSON.stringify(config.rope_scaling) !== JSON.stringify(config.rope_parameters)) {
      throw new InputError(`${path}: rope_scaling and rope_parameters disagree: keep one`);
    }
  }
  const unknown = Object.keys(rope).find((key) =>
    !Object.hasOwn(ropeSchema.shape, key) && rope[key] !== null
  );
  if (unknown) throw new InputError(`${path}: ${field}.${unknown} is not supported`);
  const ropeTheta = rope.rope_theta ?? config.rope_theta ?? 10_000;
  if ((rope.rope_type ?? rope.type) !== "llama3") {
    if ((rope.factor ?? 1) === 1) return { ropeTheta };
    throw new InputError(`${path}: ${field}.factor is supported only with rope_type "llama3"`);
  }
  const { factor, low_freq_factor: lowTurns, high_freq_factor: highTurns } = rope;
  const positions = rope.original_max_position_embeddings;
  if (!factor || !lowTurns || !highTurns || !positions || highTurns <= lowTurns) {
    throw new InputError(
      `${path}: ${field} needs factor, original_max_position_embeddings, low_freq_factor and a ` +
        "greater high_freq_factor",
    );
  }
  return { ropeTheta, ropeScaling: { factor, lowTurns, highTurns, positions } };
}

function listBiases({ model_type, attention_bias, mlp_bias }: Config, path: string): LinearName[] {
  if (mlp_bias && model_type !== "llama") {
    throw new InputError(`${path}: mlp_bias is not supported in ${model_type}`);
  }
  if (model_type === "qwen2") return ["qkv"];
  return [
    ...attention_bias ? ["qkv", "o"] as const : [],
    ...mlp_bias ? ["gateUp", "down"] as const : [],
  ];
}

/** Optional fields of the architecture are present only where they differ from their defaults. */
export function parseConfig(
  json: unknown,
  path: string,
): { architecture: Architecture; endTokens: number[] } {
  // Another family's config would fail on many fields, none of which is the cause.
  const family = validate(familySchema, json, path).model_type;
  const config = validate(configSchema, json, path);
  const unknown = Object.keys(config).filter((key) =>
    !Object.hasOwn(configSchema.shape, key) && !HARMLESS.test(key) && !isUnset(config[key])
  );
  if (family === "llama" && config.sliding_window) unknown.push("sliding_window");
  if (unknown.length > 0) {
    throw new InputError(
      `${path}: ${unknown.slice(0, 5).join(", ")} is not supported. ` +
        "If it does not change what the model computes, remove it from a copy of the folder",
    );
  }

  const { hidden_size: width, num_attention_heads: heads } = config;
  const kvHeads = config.num_key_value_heads ?? heads;
  const headDim = config.head_dim ?? (family === "qwen3" ? 128 : Math.floor(width / heads));
  if (heads % kvHeads !== 0) {
    throw new InputError(`${path}: num_attention_heads is not a multiple of num_key_value_heads`);
  }
  if (headDim % 8 !== 0 || headDim < 8 || headDim > 256) {
    throw new InputError(`${path}: head_dim is ${headDim}, not a multiple of 8 from 8 to 256`);
  }
  const biases = listBiases(config, path);
  const architecture: Architecture = {
    vocabulary: config.vocab_size,
    width,
    mlpWidth: config.intermediate_size,
    layers: config.num_hidden_layers,
    heads,
    kvHeads,
    headDim,
    maxPositions: config.max_position_embeddings ?? (family === "llama" ? 2048 : 32_768),
    normEpsilon: config.rms_norm_eps,
    ...readRotary(config, path),
    ...family !== "qwen3" && { headNorms: false },
    ...!config.tie_word_embeddings && { tiedHead: false },
    ...biases.length > 0 && { biases },
  };
  return { architecture, endTokens: [config.eos_token_id ?? []].flat() };
}

export function familyOf({ headNorms = true, biases }: Architecture): keyof typeof FAMILIES {
  return headNorms ? "qwen3" : `${biases}` === "qkv" ? "qwen2" : "llama";
}

/** The config.json that `parseConfig` reads as this architecture. */
export function toHfConfig(architecture: Architecture): Record<string, unknown> {
  const { tiedHead = true, biases = [], ropeScaling } = architecture;
  const family = familyOf(architecture);
  return {
    architectures: [FAMILIES[family]],
    model_type: family,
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
    rope_scaling: ropeScaling && {
      rope_type: "llama3",
      factor: ropeScaling.factor,
      low_freq_factor: ropeScaling.lowTurns,
      high_freq_factor: ropeScaling.highTurns,
      original_max_position_embeddings: ropeScaling.positions,
    },
    tie_word_embeddings: tiedHead,
    hidden_act: "silu",
    attention_bias: family === "qwen2" ? undefined : biases.includes("o"),
    mlp_bias: biases.includes("down") || undefined,
  };
}
