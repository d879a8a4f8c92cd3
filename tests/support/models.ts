/** A tiny random model in which no two sizes are alike and no weight has a neutral value. */

import { join } from "node:path";
import type { WeightFormat } from "../../kernels/backend.ts";
import { RandomStream } from "../../kernels/random.ts";
import { type Architecture, baseShapes, loraShapes } from "../../models/decoder/architecture.ts";
import type { Decoder } from "../../models/decoder/decoder.ts";
import { toHfConfig } from "../../models/hf/config.ts";
import { decode, encode } from "../../models/hf/dtypes.ts";
import { streamTensors } from "../../models/hf/safetensors.ts";
import {
  imitate,
  LIKELIHOOD,
  type LossOptions,
  scoreTargets,
  type Target,
} from "../../models/loss.ts";
import { elementCount, Parameters, type Shapes, type Tensors } from "../../models/parameters.ts";
import { CONTROL_WORDS, WordTokenizer } from "../../models/tokenizers/word.ts";
import { ROOT, TokenTree } from "../../models/tree.ts";
import { writeJson } from "../../util/fs.ts";

/** A tokenizer as in run format 1. With no bytes it is tiny, and every token reads as a word. */
export function wordTokenizer(texts: string[]) {
  const words = new Set(["<unk>", ...CONTROL_WORDS.slice(1), ...texts.join(" ").split(" ")]);
  const vocab = Object.fromEntries([...words].map((word, id) => [word, id]));
  return new WordTokenizer({ type: "WordLevel", vocab });
}

/** Knows the words of the toy environments and of Kuhn poker. */
export const tokenizer = wordTokenizer([
  "rules goal pick a b c go north win miss timeout",
  "kuhn J Q K pass bet passes bets shows-J shows-Q shows-K +1 +2 -1 -2",
]);

export const architecture = {
  vocabulary: tokenizer.words.length,
  width: 24,
  mlpWidth: 40,
  layers: 2,
  heads: 4,
  kvHeads: 2,
  headDim: 8,
  maxPositions: 512,
  normEpsilon: 1e-3,
  ropeTheta: 100,
};

export function noise(shapes: Shapes, key: number, spread: number): Tensors {
  const random = new RandomStream(key);
  return new Map(Array.from(shapes, ([name, shape]) => {
    const [centre, deviation] = shape.length === 1 ? [1, 0.2] : [0, spread / Math.sqrt(shape[1])];
    const data = new Float32Array(elementCount(shape)).map(() =>
      centre + deviation * random.normal()
    );
    return [name, { shape, data }];
  }));
}

export const base = {
  kind: "builtin" as const,
  architecture,
  tokenizer,
  tensors: noise(baseShapes(architecture), 1, 1),
};

export const lora = { rank: 3, alpha: 5 };
export const adapter = { ...lora, tensors: noise(loraShapes(architecture, lora), 2, 0.5) };

/** Every option that `architecture` lacks, and a vocabulary of whole quads as pretrained ones have. */
export const llama: Architecture = {
  ...architecture,
  vocabulary: 44,
  headNorms: false,
  tiedHead: false,
  biases: ["qkv", "o", "gateUp", "down"],
  ropeScaling: { factor: 8, lowTurns: 1, highTurns: 4, positions: 32 },
};

/** The values that tensors have once they are stored in a format. */
export function roundedTo(format: WeightFormat, tensors: Tensors): Tensors {
  return new Map(Array.from(tensors, ([name, { shape, data }]) => [
    name,
    { shape, data: decode(encode(data, format), format, new Float32Array(data.length)) },
  ]));
}

/** Writes a Hugging Face folder with no tokenizer. Tensors are dealt to the shards in turn. */
export async function writePretrained(
  folder: string,
  architecture: Architecture,
  { format = "f32", shards = 1, tensors = noise(baseShapes(architecture), 1, 1) }: {
    format?: WeightFormat;
    shards?: number;
    tensors?: Tensors;
  } = {},
) {
  await Deno.mkdir(folder, { recursive: true });
  const dtype = { f32: "float32", bf16: "bfloat16", f16: "float16" }[format];
  await writeJson(join(folder, "config.json"), { ...toHfConfig(architecture), dtype });
  const sources = Array.from(tensors, ([name, { shape, data }], index) => {
    const file = shards > 1 ? `model-${1 + index % shards}.safetensors` : "model.safetensors";
    return { name, shape, format, file, chunks: () => [encode(data, format)] };
  });
  for (const [file, members] of Map.groupBy(sources, ({ file }) => file)) {
    await streamTensors(join(folder, file), members);
  }
  if (shards === 1) return;
  await writeJson(join(folder, "model.safetensors.index.json"), {
    metadata: {},
    weight_map: Object.fromEntries(sources.map(({ name, file }) => [name, file])),
  });
}

export const PLAIN = { temperature: 1, topK: 0, topP: 1 };

export const CLIPPED = {
  objective: "clipped",
  temperature: 0.7,
  clip: 0.2,
  clipHigh: 0.28,
  dualClip: 3,
  maxTokens: 4096,
} as const;

export function tokensTo(tree: TokenTree, node: number) {
  return tree.path(node).map((ancestor) => tree.tokens[ancestor]);
}

/**
 * A tree of branches of unequal length from three different first tokens. Its targets sit on inner
 * nodes and leaves, some on the same one, and every other one has a list of allowed tokens.
 */
export function forest(branches = 12, targetCount = 48) {
  const random = new RandomStream(3), tree = new TokenTree();
  const anyToken = () => random.int(architecture.vocabulary);
  const anyNode = () => 1 + random.int(tree.size);
  for (let branch = 0; branch < branches; branch++) {
    const fork = branch < 3 ? tree.child(ROOT, branch) : anyNode();
    tree.extend(fork, Array.from({ length: 1 + random.int(9) }, anyToken));
  }
  const targets = Array.from({ length: targetCount }, (_, index): Target => {
    const token = anyToken();
    const allowed = index % 2 === 0
      ? [...new Set([token, anyToken(), anyToken()])].sort((a, b) => a - b)
      : undefined;
    const guess = -Math.log(allowed?.length ?? architecture.vocabulary);
    return {
      node: anyNode(),
      allowed,
      token,
      logProb: guess - random.float(),
      referenceLogProb: guess,
      advantage: random.normal(),
      entropyWeight: 0.2 * random.float(),
      klWeight: 0.2 * random.float(),
    };
  });
  return { tree, targets };
}

/** The targets' scores, and the gradient of the adapter or, if there is none, of all weights. */
export async function differentiate(
  decoder: Decoder,
  { tree, targets }: { tree: TokenTree; targets: readonly Target[] },
  options: LossOptions,
) {
  using gradients = new Parameters(decoder.backend, (decoder.adapter ?? decoder).weights.shapes);
  const scores = await scoreTargets(decoder, tree, targets, { ...options, gradients });
  return { scores, gradients: await gradients.read() };
}

/** The log-probabilities of decisions, from a training pass that uses no cache. */
export async function freshLogProbs(
  decoder: Decoder,
  tree: TokenTree,
  decisions: readonly Pick<Target, "node" | "allowed" | "token">[],
  temperature: number,
) {
  const targets = decisions.map((decision) => imitate({ ...decision, logProb: 0 }));
  const options = { ...LIKELIHOOD, temperature, maxTokens: 4096 };
  return (await scoreTargets(decoder, tree, targets, options)).map(({ logProb }) => logProb);
}
