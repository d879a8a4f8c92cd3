/** The sizes of a decoder and its LoRA adapter, their tensors' names, and fresh weights. */

import { RandomStream } from "../../kernels/random.ts";
import { elementCount, type Shapes, stackName, type Tensors } from "../parameters.ts";

/** A Llama, Qwen2 or Qwen3 decoder. Without its optional fields, Qwen3 with a tied head. */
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
  ropeScaling?: RopeScaling;
  /** Whether each query and key head has an RMSNorm. Default true. */
  headNorms?: boolean;
  /** Whether the embedding is also the output head. Default true. */
  tiedHead?: boolean;
  /** The linear layers that have a bias. Default none. */
  biases?: readonly LinearName[];
}

/** Llama 3's: waves that turn fewer than `lowTurns` times in `positions` are slowed by `factor`. */
export interface RopeScaling {
  factor: number;
  lowTurns: number;
  highTurns: number;
  positions: number;
}

/** The adapter adds `alpha / rank · B · A` to every projection. */
export interface LoraShape {
  rank: number;
  alpha: number;
}

export const EMBEDDING = "model.embed_tokens.weight";
export const FINAL_NORM = "model.norm.weight";
export const UNTIED_HEAD = "lm_head.weight";

export function headName({ tiedHead = true }: Architecture): string {
  return tiedHead ? EMBEDDING : UNTIED_HEAD;
}

/** The names of a module's tensors. */
export interface TensorNames {
  weight: string;
  bias?: string;
  loraA: string;
  loraB: string;
}

/** One of the checkpoint's linear modules, such as `model.layers.0.self_attn.q_proj`. */
export interface Projection extends TensorNames {
  path: string;
  inputs: number;
  outputs: number;
}

/** Projections of one input, computed as one. Its names are those of their stacks. */
export interface LinearLayer extends TensorNames {
  projections: Projection[];
  inputs: number;
  outputs: number;
  sections: number[];
}

export type LinearName = "qkv" | "o" | "gateUp" | "down";

export interface Layer {
  linears: Record<LinearName, LinearLayer>;
  inputNorm: string;
  mlpNorm: string;
  /** The gains of the queries and of the keys, or none. */
  headNorms: string[];
}

function tensorNames(path: string, hasBias: boolean): TensorNames {
  return {
    weight: `${path}.weight`,
    bias: hasBias ? `${path}.bias` : undefined,
    loraA: `base_model.model.${path}.lora_A.weight`,
    loraB: `base_model.model.${path}.lora_B.weight`,
  };
}

export function listLayers(architecture: Architecture): Layer[] {
  const { width, mlpWidth, heads, kvHeads, headDim, headNorms = true, biases = [] } = architecture;
  const [queries, keys] = [heads * headDim, kvHeads * headDim];
  return Array.from({ length: architecture.layers }, (_, index) => {
    const layer = `model.layers.${index}`, attention = `${layer}.self_attn`, mlp = `${layer}.mlp`;
    const linear = (
      name: LinearName,
      block: string,
      inputs: number,
      modules: Record<string, number>,
    ): LinearLayer => {
      const hasBias = biases.includes(name), sections = Object.values(modules);
      const projections = Object.entries(modules).map(([module, outputs]): Projection => {
        const path = `${block}.${module}`;
        return { ...tensorNames(path, hasBias), path, inputs, outputs };
      });
      const outputs = sections.reduce((sum, size) => sum + size);
      const names = tensorNames(stackName(projections[0].path), hasBias);
      return { ...names, projections, inputs, outputs, sections };
    };
    return {
      linears: {
        qkv: linear("qkv", attention, width, { q_proj: queries, k_proj: keys, v_proj: keys }),
        o: linear("o", attention, queries, { o_proj: width }),
        gateUp: linear("gateUp", mlp, width, { gate_proj: mlpWidth, up_proj: mlpWidth }),
        down: linear("down", mlp, mlpWidth, { down_proj: width }),
      },
      inputNorm: `${layer}.input_layernorm.weight`,
      mlpNorm: `${layer}.post_attention_layernorm.weight`,
      headNorms: headNorms ? [`${attention}.q_norm.weight`, `${attention}.k_norm.weight`] : [],
    };
  });
}

export function listProjections({ linears }: Layer): Projection[] {
  return Object.values(linears).flatMap(({ projections }) => projections);
}

/** The most values that one row has in any array of a layer. */
export function widestRow({ width, mlpWidth, heads, kvHeads, headDim }: Architecture): number {
  return Math.max(width, 2 * mlpWidth, (heads + 2 * kvHeads) * headDim);
}

export function baseShapes(architecture: Architecture): Shapes {
  const { vocabulary, width, headDim } = architecture;
  const shapes = new Map([[EMBEDDING, [vocabulary, width]]]);
  for (const layer of listLayers(architecture)) {
    for (const { weight, bias, inputs, outputs } of listProjections(layer)) {
      shapes.set(weight, [outputs, inputs]);
      if (bias) shapes.set(bias, [outputs]);
    }
    shapes.set(layer.inputNorm, [width]);
    for (const gain of layer.headNorms) shapes.set(gain, [headDim]);
    shapes.set(layer.mlpNorm, [width]);
  }
  return shapes.set(FINAL_NORM, [width]).set(headName(architecture), [vocabulary, width]);
}

export function loraShapes(architecture: Architecture, { rank }: LoraShape): Shapes {
  const shapes = new Map<string, number[]>();
  for (
    const { loraA, loraB, inputs, outputs } of listLayers(architecture).flatMap(listProjections)
  ) {
    shapes.set(loraA, [rank, inputs]).set(loraB, [outputs, rank]);
  }
  return shapes;
}

/** Gains of 1, biases and LoRA's B of 0 (a new adapter changes nothing), the rest scaled to its inputs. */
export function freshWeights(shapes: Shapes, key: number): Tensors {
  const random = new RandomStream(key);
  return new Map(Array.from(shapes, ([name, shape]) => {
    const data = new Float32Array(elementCount(shape));
    if (shape.length === 1) data.fill(name.endsWith(".bias") ? 0 : 1);
    else if (!name.endsWith("lora_B.weight")) {
      const deviation = 1 / Math.sqrt(3 * shape[1]);
      for (let i = 0; i < data.length; i++) data[i] = random.normal() * deviation;
    }
    return [name, { shape, data }];
  }));
}
