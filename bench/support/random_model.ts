/** Decoders of random weights, for benchmarks that must not read a file. */

import type { Backend, WeightFormat } from "../../kernels/backend.ts";
import { RandomStream } from "../../kernels/random.ts";
import {
  type Architecture,
  baseShapes,
  freshWeights,
  loraShapes,
} from "../../models/decoder/architecture.ts";
import { Decoder } from "../../models/decoder/decoder.ts";
import { encode } from "../../models/hf/dtypes.ts";
import { imitate, LIKELIHOOD, scoreTargets, type Target } from "../../models/loss.ts";
import { adapterToDevice } from "../../models/model.ts";
import type { Optimizer } from "../../models/optimizer.ts";
import { FrozenWeights, groupStacks, Parameters } from "../../models/parameters.ts";
import { ROOT, type TokenTree } from "../../models/tree.ts";

const SHARED = { maxPositions: 8192, normEpsilon: 1e-6, ropeTheta: 10_000 };
const LORA = { rank: 16, alpha: 32 };

export const BUILT_IN: Architecture = {
  ...SHARED,
  vocabulary: 32,
  width: 64,
  mlpWidth: 128,
  layers: 3,
  heads: 4,
  kvHeads: 2,
  headDim: 16,
};

/** Two of its thirty layers, and a twelfth of its vocabulary to match. */
export const SMOLLM2_SLICE: Architecture = {
  ...SHARED,
  vocabulary: 4096,
  width: 576,
  mlpWidth: 1536,
  layers: 2,
  heads: 9,
  kvHeads: 3,
  headDim: 64,
  headNorms: false,
};

export const QWEN3_4B: Architecture = {
  vocabulary: 151_936,
  width: 2560,
  mlpWidth: 9728,
  layers: 36,
  heads: 32,
  kvHeads: 8,
  headDim: 128,
  maxPositions: 40_960,
  normEpsilon: 1e-6,
  ropeTheta: 1e6,
};

export function randomDecoder(
  backend: Backend,
  architecture: Architecture,
  format: WeightFormat,
): Decoder {
  const shapes = baseShapes(architecture), random = new RandomStream(1);
  const weights = new FrozenWeights(backend, shapes, format);
  for (const [name, { size, isMatrix }] of groupStacks(shapes)) {
    const values = new Float32Array(size).map(() => isMatrix ? 0.1 * (random.float() - 0.5) : 1);
    const { buffer } = encode(values, isMatrix ? format : "f32");
    backend.write(weights.get(name), new Uint32Array(buffer));
  }
  const tensors = freshWeights(loraShapes(architecture, LORA), 2);
  return new Decoder(
    architecture,
    weights,
    adapterToDevice(backend, architecture, { ...LORA, tensors }),
  );
}

/** Adds branches of random tokens after a shared opening, and returns their ends. */
export function growBranches(
  tree: TokenTree,
  { vocabulary }: Architecture,
  { opening, branches, length }: Record<"opening" | "branches" | "length", number>,
): number[] {
  const random = new RandomStream(3);
  const text = (length: number): number[] => Array.from({ length }, () => random.int(vocabulary));
  const fork = tree.extend(ROOT, text(opening));
  return Array.from({ length: branches }, () => tree.extend(fork, text(length)));
}

/** A gradient and a step, with a decision on every eighth token. */
export async function updateOn(
  decoder: Decoder,
  optimizer: Optimizer,
  tree: TokenTree,
): Promise<void> {
  const targets = tree.tokens.flatMap((token, node) =>
    node > 0 && node % 8 === 0 ? [imitate({ node, token, logProb: 0 })] : []
  );
  await optimizer.step(await gradientOn(decoder, tree, targets), {
    learningRate: 1e-4,
    weightDecay: 0,
    maxGradNorm: 1,
  });
}

async function gradientOn(
  decoder: Decoder,
  tree: TokenTree,
  targets: Target[],
): Promise<Float32Array> {
  using gradients = new Parameters(decoder.backend, decoder.adapter!.weights.shapes);
  await scoreTargets(decoder, tree, targets, { ...LIKELIHOOD, maxTokens: 4096, gradients });
  return await gradients.values();
}
