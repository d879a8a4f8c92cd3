/** The sizes of a Qwen3 decoder and its LoRA adapter, their tensors' names, and fresh weights. */

import { RandomStream } from "../kernels/random.ts";
import { type Shapes, sizeOf, type Tensors } from "./parameters.ts";

export interface Architecture {
  vocabulary: number;
  width: number;
  mlpWidth: number;
  layers: number;
  heads: number;
  kvHeads: number;
  headDim: number;
  maxPositions: number;
  normEpsilon: number;
  ropeTheta: number;
}

/** The adapter adds `alpha / rank · B · A` to every projection. */
export interface LoraShape {
  rank: number;
  alpha: number;
}

/** The embedding is also the output head. */
export const EMBEDDING = "model.embed_tokens.weight";
export const FINAL_NORM = "model.norm.weight";

export interface Projection {
  module: string;
  inputs: number;
  outputs: number;
  weight: string;
  loraA: string;
  loraB: string;
}

export interface Norm {
  gain: string;
  width: number;
}

export interface Layer {
  projections: Record<"q" | "k" | "v" | "o" | "gate" | "up" | "down", Projection>;
  norms: Record<"input" | "q" | "k" | "mlp", Norm>;
}

export function layersOf(architecture: Architecture): Layer[] {
  const { width, mlpWidth, heads, kvHeads, headDim } = architecture;
  return Array.from({ length: architecture.layers }, (_, index) => {
    const prefix = `model.layers.${index}`;
    const projection = (
      block: string,
      module: string,
      inputs: number,
      outputs: number,
    ): Projection => ({
      module,
      inputs,
      outputs,
      weight: `${prefix}.${block}.${module}.weight`,
      loraA: `base_model.model.${prefix}.${block}.${module}.lora_A.weight`,
      loraB: `base_model.model.${prefix}.${block}.${module}.lora_B.weight`,
    });
    return {
      projections: {
        q: projection("self_attn", "q_proj", width, heads * headDim),
        k: projection("self_attn", "k_proj", width, kvHeads * headDim),
        v: projection("self_attn", "v_proj", width, kvHeads * headDim),
        o: projection("self_attn", "o_proj", heads * headDim, width),
        gate: projection("mlp", "gate_proj", width, mlpWidth),
        up: projection("mlp", "up_proj", width, mlpWidth),
        down: projection("mlp", "down_proj", mlpWidth, width),
      },
      norms: {
        input: { gain: `${prefix}.input_layernorm.weight`, width },
        q: { gain: `${prefix}.self_attn.q_norm.weight`, width: headDim },
        k: { gain: `${prefix}.self_attn.k_norm.weight`, width: headDim },
        mlp: { gain: `${prefix}.post_attention_layernorm.weight`, width },
      },
    };
  });
}

export function baseShapes(architecture: Architecture): Shapes {
  const shapes = new Map([[EMBEDDING, [architecture.vocabulary, architecture.width]]]);
  for (const { projections, norms } of layersOf(architecture)) {
    for (const { weight, inputs, outputs } of Object.values(projections)) {
      shapes.set(weight, [outputs, inputs]);
    }
    for (const { gain, width } of Object.values(norms)) shapes.set(gain, [width]);
  }
  return shapes.set(FINAL_NORM, [architecture.width]);
}

export function loraShapes(architecture: Architecture, { rank }: LoraShape): Shapes {
  const shapes = new Map<string, number[]>();
  for (const { projections } of layersOf(architecture)) {
    for (const { loraA, loraB, inputs, outputs } of Object.values(projections)) {
      shapes.set(loraA, [rank, inputs]).set(loraB, [outputs, rank]);
    }
  }
  return shapes;
}

/** Gains of 1, LoRA's B at 0 so that a new adapter changes nothing, and the rest scaled to its inputs. */
export function freshWeights(shapes: Shapes, key: number): Tensors {
  const random = new RandomStream(key);
  return new Map(Array.from(shapes, ([name, shape]) => {
    const data = new Float32Array(sizeOf(shape));
    if (shape.length === 1) data.fill(1);
    else if (!name.endsWith("lora_B.weight")) {
      const deviation = 1 / Math.sqrt(3 * shape[1]);
      for (let i = 0; i < data.length; i++) data[i] = random.normal() * deviation;
    }
    return [name, { shape, data }];
  }));
}
