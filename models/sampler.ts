/** Samples many continuations at once, with a token tree as the KV cache. */

import { type DeviceArray, VIEW_ALIGNMENT } from "../kernels/backend.ts";
import { Scope } from "../kernels/scope.ts";
import type { Rows } from "./decoder/blocks.ts";
import type { Decoder } from "./decoder/decoder.ts";
import { type Choice, headBatches, headRows, Logits } from "./decoder/head.ts";
import { rotaryAngles } from "./decoder/rotary.ts";
import { type CacheLimits, KvCache } from "./kv_cache.ts";
import type { Decision } from "./loss.ts";
import { roundUp } from "./parameters.ts";
import { ROOT, TokenTree } from "./tree.ts";

export interface Sampling {
  temperature: number;
  /** 0 keeps all. */
  topK: number;
  /** 1 keeps all. */
  topP: number;
}

/** Asks for one of the allowed tokens, or without that list for free text. */
export interface Request extends Choice {
  /** Token i uses the random number `uniform(key, counter + i)`. */
  key: number;
  counter: number;
  /** Free text ends after this many tokens. Default 1. */
  maxTokens?: number;
  /** Free text ends after any of these. */
  stop?: readonly number[];
}

/** A request under way: `node` and `counter` move on as `decisions` grows. */
interface Sequence extends Request {
  remaining: number;
  decisions: Decision[];
}

/** One token for each of some sequences, still on the device. */
interface Draw {
  sequences: readonly Sequence[];
  logits: Logits;
  /** Where the first sequence's result lies in the round's arrays. */
  offset: number;
  /** If the tokens were fed back in, the first sequence's slot, and how many sequences have one. */
  fed?: { first: number; count: number };
}

/** The decoding steps between two reads of the device. */
interface Round {
  chosen: DeviceArray;
  logProbs: DeviceArray;
  draws: Draw[];
  /** How much of both arrays the draws have taken. */
  used: number;
}

const padded = (rows: number): number => roundUp(rows, VIEW_ALIGNMENT);
const sum = (values: readonly number[]): number => values.reduce((a, b) => a + b, 0);
const maxLength = ({ allowed, maxTokens = 1 }: Pick<Request, "allowed" | "maxTokens">): number =>
  allowed ? 1 : maxTokens;

/** The cache holds the weights' results, so a sampler must not outlive an update. */
export class Sampler implements Disposable {
  readonly tree = new TokenTree();
  readonly #cache: KvCache;

  /** `limits` change the time and the memory, and no result beyond rounding. */
  constructor(
    private readonly decoder: Decoder,
    private readonly sampling: Sampling,
    limits?: CacheLimits,
  ) {
    this.#cache = new KvCache(decoder, this.tree, limits);
  }

  /** How many of the first requests fit in the cache together, at their longest. At least 1. */
  fitting(requests: readonly Pick<Request, "node" | "allowed" | "maxTokens">[]): number {
    const { tree, decoder: { backend } } = this, { limits, alignment } = this.#cache;
    const seen = new Uint8Array(tree.size + 1);
    let slots = backend.tokensPerRead * (alignment - 1), writers = 0, pathWords = 0;
    const count = requests.findIndex((request) => {
      for (let { node } = request; node !== ROOT && !seen[node]; node = tree.parents[node]) {
        seen[node] = 1;
        slots++;
      }
      const length = maxLength(request);
      if (length > 1) {
        slots += length - 1;
        writers++;
        pathWords += tree.depths[request.node] + length;
      }
      return slots > limits.cacheSlots || writers > limits.prefillRows ||
        pathWords > backend.maxBindingWords;
    });
    return Math.max(1, count < 0 ? requests.length : count);
  }

  *#parts<T extends Choice>(requests: readonly T[]): Generator<T[]> {
    for (const rest = [...requests]; rest.length > 0;) yield rest.splice(0, this.fitting(rest));
  }

  /** Answers each request with its decisions. The sampled tokens become nodes of the tree. */
  async sample(requests: readonly Request[]): Promise<Decision[][]> {
    const sequences = requests.map((request): Sequence => {
      const { node, allowed, key, counter, maxTokens, stop } = request;
      const remaining = maxLength(request);
      return { node, allowed, key, counter, maxTokens, stop, remaining, decisions: [] };
    });
    for (let open of this.#parts(sequences)) {
      while ((open = open.filter((sequence) => sequence.remaining > 0)).length > 0) {
        await this.#round(open);
      }
    }
    return sequences.map((sequence) => sequence.decisions);
  }

  /** The chance that `sample` gives each allowed token, top-k and top-p included. */
  async probabilities(choices: readonly Required<Choice>[]): Promise<number[][]> {
    const { backend, architecture } = this.decoder, result: number[][] = [];
    const numbered = choices.map(({ node, allowed }, index) => ({ node, allowed, index }));
    for (const part of this.#parts(numbered)) {
      await this.#cache.prefill(part.map(({ node }) => node));
      for (const batch of headBatches(part, architecture)) {
        using scope = new Scope(backend);
        const slots = batch.map(({ node }) => this.#cache.slotOf(node));
        const logits = new Logits(scope, this.decoder, this.#cache.hidden, slots, batch);
        const [draws, chosen, logProbs] = [2, 1, 1].map((size) => scope.zeros(batch.length * size));
        backend.sample({ ...logits.policies, ...this.sampling, draws, chosen, logProbs });
        const values = new Float32Array((await backend.read([logits.policies.logits]))[0]);
        batch.forEach(({ allowed, index }, row) => {
          const start = row * logits.policies.columns;
          result[index] = allowed.map((token) => values[start + logits.columnOf(token)]);
        });
      }
    }
    return result;
  }

  /** Samples as many tokens as are worth one read. */
  async #round(sequences: readonly Sequence[]): Promise<void> {
    const { backend, architecture } = this.decoder, cache = this.#cache;
    const choosing = headBatches(sequences.filter(({ allowed }) => allowed), architecture);
    // With the longest first, the sequences that take part in a step are always the first so many.
    const writing = sequences.filter(({ allowed }) => !allowed).sort((a, b) =>
      b.remaining - a.remaining
    );
    const counts = Array.from(
      { length: Math.min(backend.tokensPerRead, writing[0]?.remaining ?? 0) },
      (_, step) => writing.findLastIndex(({ remaining }) => remaining > step) + 1,
    );
    const slotsNeeded = () => sum(counts.slice(1).map((count) => roundUp(count, cache.alignment)));
    await cache.prefill(sequences.map(({ node }) => node), slotsNeeded());
    while (counts.length > 1 && slotsNeeded() > cache.room) counts.pop();

    using scope = new Scope(backend);
    const length = sum([...choosing.map((batch) => batch.length), ...counts].map(padded));
    const [chosen, logProbs] = [0, 1].map(() => scope.allocate(length));
    const round: Round = { chosen, logProbs, draws: [], used: 0 };
    for (const batch of choosing) {
      this.#draw(round, batch, batch.map(({ node }) => cache.slotOf(node)), 0);
    }
    await this.#decodeText(scope, round, writing, counts);

    const buffers = await backend.read([chosen, logProbs]);
    const results = [new Uint32Array(buffers[0]), new Float32Array(buffers[1])] as const;
    for (const draw of round.draws) this.#record(draw, ...results);
  }

  /** Step i draws for the first `counts[i]` sequences. Tokens are fed back in without leaving the device. */
  async #decodeText(
    scope: Scope,
    round: Round,
    sequences: readonly Sequence[],
    counts: readonly number[],
  ): Promise<void> {
    const { backend, architecture } = this.decoder, cache = this.#cache;
    const feeds = counts.slice(1).map((count) => ({ first: cache.reserve(count), count }));
    const paths = feeds.length > 0 ? this.#futurePaths(scope, sequences, feeds) : undefined;
    const size = headRows(architecture);
    for (const [step, count] of counts.entries()) {
      const start = round.used, feed = feeds.at(step);
      for (let from = 0; from < count; from += size) {
        const batch = sequences.slice(from, Math.min(count, from + size));
        const slots = batch.map(({ node }, row) =>
          step === 0 ? cache.slotOf(node) : feeds[step - 1].first + from + row
        );
        const fed = feed && { first: feed.first + from, count: feed.count - from };
        this.#draw(round, batch, slots, step, fed);
      }
      if (!feed) continue;
      using temporaries = new Scope(backend);
      const depths = sequences.slice(0, feed.count).map(({ node }) =>
        this.tree.depths[node] + 1 + step
      );
      await cache.fill(feed.first, {
        ...paths!,
        count: feed.count,
        tokens: backend.view(round.chosen, start, feed.count),
        positions: temporaries.indices(depths),
      });
    }
  }

  /** Each sequence's path, continued through the slots that its next tokens will take. */
  #futurePaths(
    scope: Scope,
    sequences: readonly Sequence[],
    feeds: readonly Required<Draw>["fed"][],
  ): Pick<Rows, "paths" | "pathStarts" | "angles"> {
    const paths: number[] = [], starts: number[] = [];
    let longest = 0;
    sequences.slice(0, feeds[0].count).forEach(({ node }, row) => {
      starts.push(paths.length);
      for (const ancestor of this.tree.path(node)) paths.push(this.#cache.slotOf(ancestor));
      for (const { first, count } of feeds) if (row < count) paths.push(first + row);
      longest = Math.max(longest, paths.length - starts[row]);
    });
    return {
      paths: scope.indices(paths),
      pathStarts: scope.indices(starts),
      angles: scope.upload(rotaryAngles(this.decoder.architecture, longest)),
    };
  }

  #draw(
    round: Round,
    sequences: readonly Sequence[],
    slots: number[],
    step: number,
    fed?: Draw["fed"],
  ): void {
    const { backend } = this.decoder, offset = round.used;
    using scope = new Scope(backend);
    const logits = new Logits(scope, this.decoder, this.#cache.hidden, slots, sequences);
    const draws = new Uint32Array(2 * sequences.length);
    sequences.forEach(({ key, counter }, row) => {
      draws[2 * row] = key;
      draws[2 * row + 1] = counter + step;
    });
    backend.sample({
      ...logits.policies,
      ...this.sampling,
      draws: scope.upload(draws),
      chosen: backend.view(round.chosen, offset, sequences.length),
      logProbs: backend.view(round.logProbs, offset, sequences.length),
    });
    round.draws.push({ sequences, logits, offset, fed });
    round.used += padded(sequences.length);
  }

  #record(
    { sequences, logits, offset, fed }: Draw,
    columns: Uint32Array,
    logProbs: Float32Array,
  ): void {
    sequences.forEach((sequence, row) => {
      if (sequence.remaining === 0) return;
      const token = logits.tokenOf(columns[offset + row]), logProb = logProbs[offset + row];
      if (!Number.isFinite(logProb)) {
        throw new Error("the model's output is not finite: its weights have diverged");
      }
      sequence.decisions.push({ node: sequence.node, allowed: sequence.allowed, token, logProb });
      sequence.node = this.tree.child(sequence.node, token);
      sequence.counter++;
      sequence.remaining = sequence.stop?.includes(token) ? 0 : sequence.remaining - 1;
      if (fed && row < fed.count) this.#cache.assign(sequence.node, fed.first + row);
    });
  }

  [Symbol.dispose](): void {
    this.#cache[Symbol.dispose]();
  }
}
