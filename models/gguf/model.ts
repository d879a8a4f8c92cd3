/** A decoder's sizes and weights, under the names and in the order that llama.cpp reads them. */

import { InputError } from "../../util/errors.ts";
import { type Architecture, baseShapes } from "../decoder/architecture.ts";
import { rotaryFrequencies } from "../decoder/rotary.ts";
import { familyOf } from "../hf/config.ts";
import type { Values } from "../hf/merge.ts";
import { elementCount } from "../parameters.ts";
import type { Metadata } from "./file.ts";

const MODULE_NAMES: Record<string, string> = {
  embed_tokens: "token_embd",
  norm: "output_norm",
  lm_head: "output",
  input_layernorm: "attn_norm",
  q_proj: "attn_q",
  k_proj: "attn_k",
  v_proj: "attn_v",
  o_proj: "attn_output",
  q_norm: "attn_q_norm",
  k_norm: "attn_k_norm",
  post_attention_layernorm: "ffn_norm",
  gate_proj: "ffn_gate",
  up_proj: "ffn_up",
  down_proj: "ffn_down",
};

/** A tensor of a GGUF file, before it is rounded. Each chunk may overwrite the last. */
export interface NamedValues {
  name: string;
  shape: readonly number[];
  values(): ReturnType<Values>;
}

export function describeArchitecture(architecture: Architecture): Metadata {
  const { width, heads, headDim, biases = [] } = architecture, family = familyOf(architecture);
  const unsupported = family === "qwen3"
    ? biases.length > 0 && "attention_bias"
    : family === "qwen2" && heads * headDim !== width && "a head_dim of its own";
  if (unsupported) {
    throw new InputError(`llama.cpp has no ${family} with ${unsupported}: export it with --merge`);
  }
  const sizes: Metadata = {
    "vocab_size": architecture.vocabulary,
    "block_count": architecture.layers,
    "context_length": architecture.maxPositions,
    "embedding_length": width,
    "feed_forward_length": architecture.mlpWidth,
    "attention.head_count": heads,
    "attention.head_count_kv": architecture.kvHeads,
    "attention.key_length": headDim,
    "attention.value_length": headDim,
    "attention.layer_norm_rms_epsilon": { f32: architecture.normEpsilon },
    "rope.dimension_count": headDim,
    "rope.freq_base": { f32: architecture.ropeTheta },
  };
  return {
    "general.architecture": family,
    ...Object.fromEntries(Object.entries(sizes).map(([key, value]) => [`${family}.${key}`, value])),
  };
}

export function listTensors(architecture: Architecture, values: Values): NamedValues[] {
  const isLlama = familyOf(architecture) === "llama";
  const tensors = Array.from(baseShapes(architecture), ([source, shape]): NamedValues => {
    const [module, kind] = source.split(".").slice(-2), layer = /\.(\d+)\./.exec(source)?.[1];
    const isRotated = isLlama && (module === "q_proj" || module === "k_proj");
    return {
      name: `${layer ? `blk.${layer}.` : ""}${MODULE_NAMES[module]}.${kind}`,
      shape,
      values: () =>
        isRotated ? interleaveHalves(values(source), shape, architecture.headDim) : values(source),
    };
  });
  return architecture.ropeScaling ? [...tensors, rotaryDivisors(architecture)] : tensors;
}

/**
 * Reorders each head's rows. In Llama, llama.cpp rotates neighbouring values together, where
 * transformers pairs each value of a head's first half with one of its second.
 */
async function* interleaveHalves(
  chunks: ReturnType<Values>,
  shape: readonly number[],
  headDim: number,
): AsyncGenerator<Float32Array> {
  const whole = new Float32Array(elementCount(shape)), [rows, columns = 1] = shape;
  let filled = 0;
  for await (const chunk of chunks) whole.set(chunk, (filled += chunk.length) - chunk.length);
  const reordered = new Float32Array(whole.length);
  for (let row = 0; row < rows; row++) {
    const inHead = row % headDim, from = row - inHead + (inHead >> 1) + (inHead & 1) * headDim / 2;
    reordered.set(whole.subarray(from * columns, (from + 1) * columns), row * columns);
  }
  yield reordered;
}

/** Llama 3's rotary scaling, as the number by which each frequency is divided. */
function rotaryDivisors(architecture: Architecture): NamedValues {
  const scaled = rotaryFrequencies(architecture);
  const plain = rotaryFrequencies({ ...architecture, ropeScaling: undefined });
  const divisors = Float32Array.from(plain, (frequency, pair) => frequency / scaled[pair]);
  return { name: "rope_freqs.weight", shape: [divisors.length], values: () => [divisors] };
}
