/** Samples many continuations at once, with a token tree as the KV cache. */

import type { DeviceArray } from "../kernels/backend.ts";
import { Scope } from "../kernels/scope.ts";
import { KvCache } from "./cache.ts";
import type { Decoder } from "./decoder.ts";
import { type Choice, headBatches, Logits } from "./head.ts";
import type { Decision } from "./loss.ts";
import { layOut, ROOT, TokenTree } from "./tree.ts";

/** The most rows in one forward pass of a prefill. */
const PREFILL_ROWS = 2048;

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
interface Job extends Request {
  remaining: number;
  decisions: Decision[];
}

/** One sampled token for each job of a batch, still on the device. */
interface Step {
  logits: Logits;
  chosen: DeviceArray;
  logProbs: DeviceArray;
  /** If the tokens were fed back in, the slot of the first job's. */
  firstSlot?: number;
}

/** The cache holds the weights' results, so a sampler must not outlive an update. */
export class Sampler implements Disposable {
  readonly tree = new TokenTree();
  readonly #cache: KvCache;
  /** By node; negative until it is computed. */
  readonly #slots: number[] = [];

  constructor(private readonly decoder: Decoder, private readonly sampling: Sampling) {
    this.#cache = new KvCache(decoder);
  }

  /** Answers each request with its decisions. The sampled tokens become nodes of the tree. */
  async sample(requests: readonly Request[]): Promise<Decision[][]> {
    const jobs = requests.map(({ node, allowed, key, counter, maxTokens = 1, stop }): Job => (
      { node, allowed, key, counter, stop, remaining: allowed ? 1 : maxTokens, decisions: [] }
    ));
    for (let open = jobs; open.length > 0; open = open.filter((job) => job.remaining > 0)) {
      this.#prefill(open);
      for (const batch of headBatches(open, this.decoder.architecture.vocabulary)) {
        await this.#decode(batch);
      }
    }
    return jobs.map((job) => job.decisions);
  }

  /** The chance that `sample` gives each allowed token, top-k and top-p included. */
  async probabilities(choices: readonly Required<Choice>[]): Promise<number[][]> {
    this.#prefill(choices);
    const result: number[][] = [];
    for (const batch of headBatches(choices, this.decoder.architecture.vocabulary)) {
      using scope = new Scope(this.decoder.backend);
      const slots = batch.map(({ node }) => this.#slots[node]);
      const { logits } = this.#draw(scope, scope, slots, batch, scope.zeros(batch.length * 2));
      const values = new Float32Array(
        (await this.decoder.backend.read([logits.policies.logits]))[0],
      );
      batch.forEach(({ allowed }, row) => {
        result.push(
          allowed.map((token) => values[row * logits.policies.columns + logits.columnOf(token)]),
        );
      });
    }
    return result;
  }

  /** Computes every node that the choices need and the cache lacks. */
  #prefill(choices: readonly Choice[]): void {
    const { tree, decoder } = this, slots = this.#slots;
    while (slots.length <= tree.size) slots.push(-1);
    const missing: number[] = [];
    for (let { node } of choices) {
      const branch: number[] = [];
      for (; node !== ROOT && slots[node] < 0; node = tree.parents[node]) {
        branch.push(node);
        slots[node] = 0;
      }
      for (const node of branch.reverse()) missing.push(node);
    }
    for (let start = 0; start < missing.length; start += PREFILL_ROWS) {
      const nodes = missing.slice(start, start + PREFILL_ROWS);
      const first = this.#cache.reserve(nodes.length);
      nodes.forEach((node, row) => slots[node] = first + row);
      using scope = new Scope(decoder.backend);
      this.#cache.fill(first, decoder.upload(scope, layOut(tree, nodes, slots)));
    }
  }

  /** Samples as many tokens as are worth one read. Each is fed back in without leaving the device. */
  async #decode(jobs: readonly Job[]): Promise<void> {
    const { tree, decoder } = this, { backend } = decoder;
    const longest = jobs.reduce((most, job) => Math.max(most, job.remaining), 0);
    const count = Math.min(backend.tokensPerRead, longest);
    const firstSlots = Array.from({ length: count - 1 }, () => this.#cache.reserve(jobs.length));
    using scope = new Scope(backend);
    const rows = count > 1 ? this.#futurePaths(scope, jobs, firstSlots) : undefined;

    const steps: Step[] = [];
    for (let i = 0; i < count; i++) {
      using temporaries = new Scope(backend);
      const slots = jobs.map(({ node }, row) =>
        i === 0 ? this.#slots[node] : firstSlots[i - 1] + row
      );
      const draws = new Uint32Array(jobs.length * 2);
      jobs.forEach(({ key, counter }, row) => draws.set([key, counter + i], row * 2));
      const step = this.#draw(scope, temporaries, slots, jobs, temporaries.upload(draws));
      steps.push({ ...step, firstSlot: firstSlots[i] });
      if (!rows || i === count - 1) break;
      const positions = temporaries.indices(jobs.map(({ node }) => tree.depths[node] + 1 + i));
      this.#cache.fill(firstSlots[i], {
        ...rows,
        count: jobs.length,
        tokens: step.chosen,
        positions,
      });
    }

    const buffers = await backend.read(steps.flatMap((step) => [step.chosen, step.logProbs]));
    steps.forEach((step, i) => {
      this.#record(
        jobs,
        step,
        new Uint32Array(buffers[2 * i]),
        new Float32Array(buffers[2 * i + 1]),
      );
    });
  }

  /** Each job's path, continued through the slots that its next tokens will take. */
  #futurePaths(
    scope: Scope,
    jobs: readonly Job[],
    firstSlots: readonly number[],
  ): Record<"paths" | "pathStarts" | "angles", DeviceArray> {
    const paths: number[] = [], starts: number[] = [];
    let longest = 0;
    jobs.forEach(({ node }, row) => {
      starts.push(paths.length);
      for (const ancestor of this.tree.path(node)) paths.push(this.#slots[ancestor]);
      for (const first of firstSlots) paths.push(first + row);
      longest = Math.max(longest, paths.length - starts[row]);
    });
    return {
      paths: scope.indices(paths),
      pathStarts: scope.indices(starts),
      angles: scope.upload(this.decoder.angles(longest)),
    };
  }

  #draw(
    results: Scope,
    temporaries: Scope,
    slots: number[],
    choices: readonly Choice[],
    draws: DeviceArray,
  ): Step {
    const [chosen, logProbs] = [0, 1].map(() => results.allocate(choices.length));
    const logits = new Logits(temporaries, this.decoder, this.#cache.hidden, slots, choices);
    this.decoder.backend.sample({ ...logits.policies, ...this.sampling, draws, chosen, logProbs });
    return { logits, chosen, logProbs };
  }

  #record(
    jobs: readonly Job[],
    { logits, firstSlot }: Step,
    columns: Uint32Array,
    logProbs: Float32Array,
  ): void {
    jobs.forEach((job, row) => {
      if (job.remaining === 0) return;
      const token = logits.tokenOf(columns[row]), logProb = logProbs[row];
      if (!Number.isFinite(logProb)) {
        throw new Error("the model's output is not finite: its weights have diverged");
      }
      job.decisions.push({ node: job.node, allowed: job.allowed, token, logProb });
      job.node = this.tree.child(job.node, token);
      job.counter++;
      job.remaining = job.stop?.includes(token) ? 0 : job.remaining - 1;
      if (job.node === this.#slots.length) this.#slots.push(-1);
      if (firstSlot !== undefined && this.#slots[job.node] < 0) {
        this.#slots[job.node] = firstSlot + row;
      }
    });
  }

  [Symbol.dispose](): void {
    this.#cache[Symbol.dispose]();
  }
}
