/**
 * Embeddings that are sums of vectors, one for each of a token's parts. Tokens that share a word, or
 * rows that share a cell, start alike and are trained together. So what a model learns of one carries
 * over to the others, even to a token that it never meets in training. The sums are what is stored,
 * so the model stays an ordinary one.
 */

import type { DeviceArray } from "../kernels/backend.ts";
import { RandomStream } from "../kernels/random.ts";
import { Scope } from "../kernels/scope.ts";
import { EMBEDDING } from "./decoder/architecture.ts";
import { Optimizer } from "./optimizer.ts";
import { Parameters, type Tensor } from "./parameters.ts";
import { parseRow } from "./tokenizers/clauses.ts";
import { WORD } from "./tokenizers/phrases.ts";
import type { WordTokenizer } from "./tokenizers/word.ts";

/** The standard deviation of a fresh sum. It is well above that of a token's own weights. */
const DEVIATION = 0.2;
/** Only this many parts are trained, those in the most tokens. */
const MAX_TRAINED_PARTS = 512;
const PARTS = "parts";

/** A token's words, and for a row of a board each cell together with its column. */
function listParts(text: string): string[] {
  const { label, cells } = parseRow(text) ?? { label: text, cells: [] };
  const words = (label.match(WORD) ?? []).map((word) => word.trim().toLowerCase());
  return [...words.filter(Boolean), ...cells.map((cell, column) => `${column} ${cell}`)];
}

/** A token that has a part, and the part's weight in that token's sum. */
interface Use {
  token: number;
  weight: number;
}

/** The uses of each part, the commonest part first. */
function listUses(tokenizer: WordTokenizer): Use[][] {
  const uses = tokenizer.words.flatMap((_, token) =>
    listParts(tokenizer.decode([token]))
      .map((part, _index, { length }) => ({ part, token, weight: 1 / Math.sqrt(length) }))
  );
  return [...Map.groupBy(uses, ({ part }) => part).values()].sort((a, b) => b.length - a.length);
}

/** Adds sums of random vectors to fresh embeddings, whose own values tell equal sums apart. */
export function composeEmbeddings(
  { shape: [, width], data }: Tensor,
  tokenizer: WordTokenizer,
  key: number,
): void {
  const random = new RandomStream(key);
  for (const uses of listUses(tokenizer)) {
    const vector = Array.from({ length: width }, () => DEVIATION * random.normal());
    for (const { token, weight } of uses) {
      vector.forEach((value, at) => data[token * width + at] += weight * value);
    }
  }
}

/** Takes an AdamW step for each part's vector, and adds it to every embedding that has the part. */
export class PartOptimizer implements Disposable {
  readonly #owned = new DisposableStack();
  /** A row for each token, with the weight of each part in it. */
  readonly #composition: DeviceArray;
  /** The change of each part's vector in one step. */
  readonly #change: Parameters;
  readonly #adamW: Optimizer;

  constructor(private readonly weights: Parameters, tokenizer: WordTokenizer) {
    const { backend, shapes } = weights, [tokens, width] = shapes.get(EMBEDDING)!;
    const parts = listUses(tokenizer).filter(({ length }) => length > 1).slice(
      0,
      MAX_TRAINED_PARTS,
    );
    const composition = new Float32Array(tokens * parts.length);
    parts.forEach((uses, part) => {
      for (const { token, weight } of uses) composition[token * parts.length + part] += weight;
    });
    this.#composition = this.#owned.use(new Scope(backend)).upload(composition);
    this.#change = this.#owned.use(
      new Parameters(backend, new Map([[PARTS, [parts.length, width]]])),
    );
    this.#adamW = this.#owned.use(new Optimizer(this.#change));
  }

  /** `gradient` is that of `weights.flat`. */
  async step(gradient: Float32Array, learningRate: number): Promise<void> {
    const { weights } = this, { backend } = weights, change = this.#change, a = this.#composition;
    const [tokens, width] = weights.shapes.get(EMBEDDING)!, [parts] = change.shapes.get(PARTS)!;
    const start = weights.offsetOf(EMBEDDING), own = change.get(PARTS);
    using scope = new Scope(backend);
    const b = scope.upload(gradient.subarray(start, start + tokens * width));
    backend.matmul({
      layout: "tn",
      a,
      b,
      c: own,
      m: parts,
      n: width,
      k: tokens,
      accumulate: false,
    });
    const partGradient = await change.values();
    backend.clear(change.flat);
    await this.#adamW.step(partGradient, { learningRate, weightDecay: 0, maxGradNorm: 1 });
    const c = weights.get(EMBEDDING);
    backend.matmul({ layout: "nn", a, b: own, c, m: tokens, n: width, k: parts, accumulate: true });
  }

  [Symbol.dispose](): void {
    this.#owned.dispose();
  }
}
