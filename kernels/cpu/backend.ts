/** The `cpu` backend: each kernel is a few calls into native code or WebAssembly, on every core. */

import { InputError, messageOf } from "../../util/errors.ts";
import type * as Args from "../backend.ts";
import type { Backend, Precision } from "../backend.ts";
import { Scope } from "../scope.ts";
import { Heap } from "./heap.ts";
import { LinearLayers } from "./linear.ts";
import { checkAgainstWasm } from "./native/check.ts";
import { type NativeBuild, type NativeCode, openNativeBuilds } from "./native/library.ts";
import { multiply } from "./products.ts";
import { fixedTasks, FORMATS, WasmRuntime } from "./runtime.ts";
import {
  checkAttention,
  checkAttentionBackward,
  checkLength,
  checkRmsNorm,
  checkRows,
  checkSplitHeads,
} from "./sizes.ts";
import { MAX_THREADS, ThreadPool } from "./threads.ts";

/** The number of threads to start: by default one per core. */
export function threadCount(wanted: number = navigator.hardwareConcurrency): number {
  return Math.min(wanted, MAX_THREADS);
}

/** Attention's gradients are summed in about this many parts, whatever the thread count. */
const ATTENTION_PARTS = 24;
/** The chunks' partial gradients for their ancestors take at most this many times the keys' memory. */
const SHARES_PER_ROW = 4;

/** The number of chunks of rows in the backward pass, and the deepest position at which one starts. */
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
    if (chunks === 1 || chunks * depth <= SHARES_PER_ROW * rows) return { chunks, depth };
  }
}

/** The code that runs the hot loops: a native build, or WebAssembly. */
export type Instructions = NativeBuild | "wasm";
const LABELS: Record<Instructions, string> = {
  avx512bf16: "native AVX-512 with bf16 products",
  avx512: "native AVX-512",
  avx2: "native AVX2",
  wasm: "WebAssembly SIMD",
};

class CpuBackend extends WasmRuntime implements Backend {
  readonly name = "cpu";
  readonly device: string;
  readonly variants: { instructions: Instructions };
  readonly tokensPerRead = 1;
  readonly #layers: LinearLayers = new LinearLayers(this);

  /** `whyNotNative` is shown to the user, as WebAssembly is several times slower. */
  constructor(heap: Heap, pool: ThreadPool, whyNotNative?: string) {
    super(heap, pool);
    const { threads, native } = pool, instructions = native?.build ?? "wasm";
    this.variants = { instructions };
    this.device = `${LABELS[instructions]}, ${threads} thread${threads > 1 ? "s" : ""}` +
      (whyNotNative ? `; native code is off: ${whyNotNative}` : "");
    if (Deno.build.arch === "aarch64") this.run("useWideTile", 1);
  }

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
    multiply(this, {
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
    const size = rows * (heads + 2 * kvHeads) * headDim;
    checkSplitHeads(args, q, k, v);
    checkLength("qkv", qkv, size);
    const arrays = [qkv, gains, positions, angles, q, k, v];
    const sizes = [rows, heads, kvHeads, headDim, epsilon, Math.floor(angles.length / headDim)];
    this.run("splitHeads", this.tasks(size * 8), ...arrays, ...sizes);
  }

  splitHeadsBackward(args: Args.SplitHeadsBackward): void {
    const { qkv, gains, positions, angles, dq, dk, dv, dQkv, dGains, rows, heads, kvHeads } = args;
    const { headDim, epsilon } = args, size = rows * (heads + 2 * kvHeads) * headDim;
    checkSplitHeads(args, dq, dk, dv);
    checkLength("dQkv", dQkv, size);
    if (dGains) checkLength("dGains", dGains, 2 * headDim);
    using scope = new Scope(this);
    const parts = fixedTasks(size), tasks = dGains ? parts : this.tasks(size * 16);
    const shares = dGains ? scope.zeros(parts * 2 * headDim) : 0;
    const arrays = [qkv, gains, positions, angles, dq, dk, dv, dQkv, shares];
    const sizes = [rows, heads, kvHeads, headDim, epsilon, Math.floor(angles.length / headDim)];
    this.run("splitHeadsBackward", tasks, ...arrays, ...sizes);
    if (dGains) this.run("sumRows", 1, shares, dGains, parts, 2 * headDim);
  }

  rmsNorm(args: Args.RmsNorm): void {
    const { x, gain, y, rows, width, epsilon } = args;
    checkRmsNorm(args);
    checkRows(rows, width, { y });
    this.run("rmsNorm", this.tasks(rows * width * 8), x, gain, y, rows, width, epsilon);
  }

  rmsNormBackward(args: Args.RmsNormBackward): void {
    const { x, gain, dy, dx, dGain, rows, width, epsilon, accumulate } = args;
    checkRmsNorm(args);
    checkRows(rows, width, { dy, dx });
    if (dGain) checkLength("dGain", dGain, width);
    using scope = new Scope(this);
    const parts = fixedTasks(rows * width), tasks = dGain ? parts : this.tasks(rows * width * 16);
    const shares = dGain ? scope.zeros(parts * width) : 0;
    this.run("rmsNormBackward", tasks, x, gain, dy, dx, shares, rows, width, epsilon, accumulate);
    if (dGain) this.run("sumRows", 1, shares, dGain, parts, width);
  }

  attention(args: Args.Attention): void {
    const { q, k, v, positions, pathStarts, paths, out, logSums, rows, heads, kvHeads, headDim } =
      args;
    checkAttention(args);
    const slots = Math.floor(Math.min(k.length, v.length) / (kvHeads * headDim));
    const arrays = [q, k, v, positions, pathStarts, paths, out, logSums];
    const tasks = this.tasks(rows * heads * headDim * 256, 8);
    this.run("attention", tasks, ...arrays, rows, heads, kvHeads, headDim, paths.length, slots);
  }

  attentionBackward(args: Args.AttentionBackward): void {
    const { q, k, v, positions, pathStarts, paths, out, logSums, dOut, dq, dk, dv } = args;
    const { rows, heads, kvHeads, headDim } = args, tree = [positions, pathStarts, paths];
    checkAttentionBackward(args);
    const { chunks, depth } = attentionChunks(this.words(positions), rows, kvHeads);
    if (depth >= rows) throw new RangeError(`position ${depth} is out of bounds for ${rows} rows`);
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
      paths.length,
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
    checkRows(rows, width, { out });
    checkLength("gateUp", gateUp, 2 * rows * width);
    this.run("swiglu", this.tasks(rows * width * 16), gateUp, out, rows, width);
  }

  swigluBackward({ gateUp, dOut, rows, width }: Args.SwigluBackward): void {
    checkRows(rows, width, { dOut });
    checkLength("gateUp", gateUp, 2 * rows * width);
    this.run("swigluBackward", this.tasks(rows * width * 16), gateUp, dOut, rows, width);
  }

  policyLoss(args: Args.PolicyLoss): void {
    const { logits, allowedStarts, allowed, chosen, targets, stats, rows, columns } = args;
    const { temperature, objective, clip, clipHigh, dualClip, scale } = args;
    this.run(
      "policyLoss",
      this.tasks(rows * columns * 64),
      ...[logits, allowedStarts, allowed, chosen, targets, stats, rows, columns],
      ...[temperature, objective === "clipped", clip, clipHigh, dualClip, scale],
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

async function start(threads: number, native?: NativeCode, whyNot?: string): Promise<Backend> {
  const heap = new Heap();
  return new CpuBackend(heap, await ThreadPool.start(heap, threads, native), whyNot);
}

/** The native builds that this thread has opened, and the result of each one's check. */
let builds: Promise<NativeCode[]> | undefined;
const checks: Partial<Record<NativeBuild, Promise<void>>> = {};

async function checkBuild(code: NativeCode): Promise<void> {
  using native = await start(1, code);
  using wasm = await start(1);
  await checkAgainstWasm(native, wasm);
}

/**
 * Of the builds that have this precision and can run here: the wanted one, and otherwise the
 * fastest. Throws the reason if there is none.
 */
async function chooseNative(precision: Precision, wanted?: string): Promise<NativeCode> {
  const usable = (await (builds ??= openNativeBuilds()))
    .filter(({ build }) =>
      precision === "auto" || (build === "avx512bf16") === (precision === "bf16")
    );
  if (usable.length === 0) throw new Error("this processor has no AVX-512 BF16");
  const code = usable.find(({ build }) => build === wanted) ?? usable[0];
  await (checks[code.build] ??= checkBuild(code));
  return code;
}

export interface CpuOptions {
  /** Default: one per core. The count never changes a result. */
  threads?: number;
  /** Default `f32`. */
  precision?: Precision;
  /** An earlier backend's `variants`, which are repeated if this machine and `precision` allow. */
  variants?: Backend["variants"];
}

/**
 * Opens the backend on native code, or on WebAssembly alone if that fails for any reason.
 * WebAssembly has no bf16 products, so with the precision `bf16` such a failure is an error.
 */
export async function openCpu(options: CpuOptions = {}): Promise<Backend> {
  const threads = threadCount(options.threads), wanted = options.variants?.instructions;
  const { precision = "f32" } = options;
  if (wanted === "wasm" && precision !== "bf16") {
    return await start(threads, undefined, "an earlier choice is being repeated");
  }
  try {
    return await start(threads, await chooseNative(precision, wanted));
  } catch (error) {
    if (precision === "bf16") {
      throw new InputError(
        `the precision bf16 needs native code, but ${
          messageOf(error)
        }: set precision to auto or f32`,
      );
    }
    return await start(threads, undefined, messageOf(error));
  }
}
