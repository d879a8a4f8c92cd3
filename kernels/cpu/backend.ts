/** The `cpu` backend: each kernel is one or a few calls into WebAssembly SIMD, on every core. */

import type * as Args from "../backend.ts";
import type { Backend } from "../backend.ts";
import { Scope } from "../scope.ts";
import { Heap } from "./heap.ts";
import { LinearLayers } from "./linear.ts";
import { fixedTasks, FORMATS, Machine } from "./machine.ts";
import { Products } from "./products.ts";
import { MAX_THREADS, ThreadPool } from "./threads.ts";

/** By default one per core. */
export function threadCount(wanted: number = navigator.hardwareConcurrency): number {
  return Math.min(wanted, MAX_THREADS);
}

/** Attention's gradients are summed in about this many parts, whatever the thread count. */
const ATTENTION_PARTS = 24;
/** The parts' shares of their ancestors' gradients take at most so many times the room of all keys. */
const SHARES_PER_ROW = 4;

/** How many runs of rows the gradient is cut into, and the deepest position at which one starts. */
function attentionChunks(
  positions: Uint32Array,
  rows: number,
  kvHeads: number,
): { chunks: number; depth: number } {
  for (
    let chunks = Math.min(Math.ceil(ATTENTION_PARTS / kvHeads), Math.ceil(rows / 64));;
    chunks--
  ) {
    let depth = 0;
    for (let chunk = 0; chunk < chunks; chunk++) {
      depth = Math.max(depth, positions[Math.floor(rows * chunk / chunks)]);
    }
    if (chunks * depth <= SHARES_PER_ROW * rows) return { chunks, depth };
  }
}

class CpuBackend extends Machine implements Backend {
  readonly name = "cpu";
  readonly device = `WebAssembly SIMD, ${this.pool.threads} thread${
    this.pool.threads > 1 ? "s" : ""
  }`;
  readonly variants = {};
  readonly tokensPerRead = 1;
  readonly #products = new Products(this);
  readonly #layers: LinearLayers = new LinearLayers(this, this.#products);

  gather({ table, format = "f32", indices, out, rows, width }: Args.Gather): void {
    this.run(
      "gather",
      this.tasks(rows * width * 4),
      table,
      indices,
      out,
      rows,
      width,
      FORMATS[format],
    );
  }

  gatherBackward(args: Args.GatherBackward): void {
    const { dOut, targets, starts, sources, dTable, count, width } = args;
    const tasks = this.tasks(sources.length * width * 4);
    this.run("gatherBackward", tasks, dOut, targets, starts, sources, dTable, count, width);
  }

  matmul({ layout, a, b, format, c, m, n, k, accumulate }: Args.Matmul): void {
    this.#products.multiply({
      layout,
      a,
      b,
      format,
      c,
      start: accumulate ? c : undefined,
      m,
      n,
      k,
    });
  }

  linear(args: Args.Linear): void {
    this.#layers.forward(args);
  }

  linearBackward(args: Args.LinearBackward): void {
    this.#layers.backward(args);
  }

  splitHeads(args: Args.SplitHeads): void {
    const { qkv, gains, positions, angles, q, k, v, rows, heads, kvHeads, headDim, epsilon } = args;
    const tasks = this.tasks(rows * (heads + 2 * kvHeads) * headDim * 8);
    this.run(
      "splitHeads",
      tasks,
      qkv,
      gains,
      positions,
      angles,
      q,
      k,
      v,
      rows,
      heads,
      kvHeads,
      headDim,
      epsilon,
    );
  }

  splitHeadsBackward(args: Args.SplitHeadsBackward): void {
    const { qkv, gains, positions, angles, dq, dk, dv, dQkv, dGains, rows, heads, kvHeads } = args;
    const { headDim, epsilon } = args, size = rows * (heads + 2 * kvHeads) * headDim;
    using scope = new Scope(this);
    const parts = fixedTasks(size), tasks = dGains ? parts : this.tasks(size * 16);
    const shares = dGains ? scope.zeros(parts * 2 * headDim) : 0;
    const arrays = [qkv, gains, positions, angles, dq, dk, dv, dQkv, shares];
    this.run("splitHeadsBackward", tasks, ...arrays, rows, heads, kvHeads, headDim, epsilon);
    if (dGains) this.run("sumRows", 1, shares, dGains, parts, 2 * headDim);
  }

  rmsNorm({ x, gain, y, rows, width, epsilon }: Args.RmsNorm): void {
    this.run("rmsNorm", this.tasks(rows * width * 8), x, gain, y, rows, width, epsilon);
  }

  rmsNormBackward(args: Args.RmsNormBackward): void {
    const { x, gain, dy, dx, dGain, rows, width, epsilon, accumulate } = args;
    using scope = new Scope(this);
    const parts = fixedTasks(rows * width), tasks = dGain ? parts : this.tasks(rows * width * 16);
    const shares = dGain ? scope.zeros(parts * width) : 0;
    this.run("rmsNormBackward", tasks, x, gain, dy, dx, shares, rows, width, epsilon, accumulate);
    if (dGain) this.run("sumRows", 1, shares, dGain, parts, width);
  }

  attention(args: Args.Attention): void {
    const { q, k, v, positions, pathStarts, paths, out, logSums, rows, heads, kvHeads, headDim } =
      args;
    const arrays = [q, k, v, positions, pathStarts, paths, out, logSums];
    const tasks = this.tasks(rows * heads * headDim * 256, 8);
    this.run("attention", tasks, ...arrays, rows, heads, kvHeads, headDim);
  }

  attentionBackward(args: Args.AttentionBackward): void {
    const { q, k, v, positions, pathStarts, paths, out, logSums, dOut, dq, dk, dv } = args;
    const { rows, heads, kvHeads, headDim } = args, tree = [positions, pathStarts, paths];
    const { chunks, depth } = attentionChunks(this.words(positions), rows, kvHeads);
    using scope = new Scope(this);
    const shares = scope.allocate(chunks * depth * kvHeads * 2 * headDim);
    const arrays = [q, k, v, ...tree, out, logSums, dOut, dq, dk, dv, shares];
    this.run(
      "attentionBackward",
      chunks * kvHeads,
      ...arrays,
      depth,
      rows,
      heads,
      kvHeads,
      headDim,
    );
    const tasks = this.tasks(shares.length * 4);
    this.run(
      "addAncestorShares",
      tasks,
      ...tree,
      dk,
      dv,
      shares,
      depth,
      chunks,
      rows,
      kvHeads,
      headDim,
    );
  }

  swiglu({ gateUp, out, rows, width }: Args.Swiglu): void {
    this.run("swiglu", this.tasks(rows * width * 16), gateUp, out, rows, width);
  }

  swigluBackward({ gateUp, dOut, rows, width }: Args.SwigluBackward): void {
    this.run("swigluBackward", this.tasks(rows * width * 16), gateUp, dOut, rows, width);
  }

  policyLoss(args: Args.PolicyLoss): void {
    const { logits, allowedStarts, allowed, chosen, targets, stats, rows, columns } = args;
    const { temperature, objective, clip, dualClip, scale } = args;
    this.run(
      "policyLoss",
      this.tasks(rows * columns * 64),
      ...[logits, allowedStarts, allowed, chosen, targets, stats, rows, columns],
      ...[temperature, objective === "clipped", clip, dualClip, scale],
    );
  }

  sample(args: Args.Sample): void {
    const { logits, allowedStarts, allowed, draws, chosen, logProbs, rows, columns } = args;
    this.run(
      "sample",
      this.tasks(rows * columns * 128),
      ...[logits, allowedStarts, allowed, draws, chosen, logProbs, rows, columns],
      ...[args.temperature, args.topK, args.topP],
    );
  }

  advantages(
    { values, keys, groupStarts, out, groups, stepWeight, standardize }: Args.Advantages,
  ): void {
    const tasks = this.tasks(values.length * 256);
    this.run("advantages", tasks, values, keys, groupStarts, out, groups, stepWeight, standardize);
  }

  adamW(args: Args.AdamW): void {
    const { weights, gradients, mean, variance, norm, length, step, learningRate } = args;
    using scope = new Scope(this);
    const tasks = fixedTasks(length / 16);
    const partials = scope.allocate(tasks);
    this.run("sumSquares", tasks, gradients, partials, length);
    this.run(
      "adamW",
      tasks,
      ...[weights, gradients, mean, variance, partials, norm, length, step, learningRate],
      ...[args.beta1, args.beta2, args.epsilon, args.weightDecay, args.maxNorm],
    );
  }
}

/** Opens the backend, by default with a thread per core. The count never changes a result. */
export async function openCpu(options: { threads?: number } = {}): Promise<Backend> {
  const heap = new Heap();
  const threads = threadCount(options.threads);
  return new CpuBackend(heap, await ThreadPool.start(heap, threads));
}
