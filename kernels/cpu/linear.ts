/** A linear layer and its gradients, as matrix products. */

import type {
  Backend,
  DeviceArray,
  Linear,
  LinearBackward,
  LinearOperands,
  Lora,
} from "../backend.ts";
import { Scope } from "../scope.ts";
import { multiply, suitsMatvec, type Update } from "./products.ts";
import { after, type WasmRuntime } from "./runtime.ts";
import { checkLength, checkRows } from "./sizes.ts";

function countOutputs({ sections }: LinearOperands): number {
  return sections.reduce((a, b) => a + b);
}

/** Visits each section with its first output, its size and its first column of `low`. */
function forEachSection(
  { sections }: LinearOperands,
  { rank }: Lora,
  visit: (first: number, size: number, firstRank: number) => void,
): void {
  for (let i = 0, first = 0; i < sections.length; first += sections[i++]) {
    visit(first, sections[i], i * rank);
  }
}

/**
 * Whether to add the adapter to a copy of the weight, and take its gradients from that copy's. This
 * pays in a narrow layer, where LoRA's thin products cost as much as the layer. `low` is then unused.
 */
function isMerged(args: LinearOperands, { rank }: Lora): boolean {
  const { format, rows, inputs, sections } = args, outputs = countOutputs(args);
  return format === "f32" && rows >= 2 * rank &&
    inputs * outputs <= 4 * rank * (outputs + sections.length * inputs);
}

export class LinearLayers {
  constructor(private readonly backend: Backend & WasmRuntime) {}

  #mergedWeight(scope: Scope, args: LinearOperands, lora: Lora): DeviceArray {
    const { weight, inputs: n } = args, { rank: k, scale: alpha } = lora;
    const merged = scope.allocate(countOutputs(args) * n);
    forEachSection(args, lora, (first, m, firstRank) => {
      const a = after(lora.b, first * k), b = after(lora.a, firstRank * n);
      const c = after(merged, first * n), start = after(weight, first * n);
      multiply(this.backend, { layout: "nn", a, b, c, start, m, n, k, alpha });
    });
    return merged;
  }

  forward(args: Linear): void {
    const { format, lora, norm, bias, residual, y, rows: m, inputs: k } = args;
    const { backend } = this, n = countOutputs(args), merges = lora && isMerged(args, lora);
    checkRows(m, k, { x: args.x });
    if (bias) checkLength("bias", bias, n);
    using scope = new Scope(backend);
    const x = norm ? scope.allocate(m * k) : args.x;
    if (norm) {
      backend.rmsNorm({
        x: args.x,
        gain: norm.gain,
        y: x,
        rows: m,
        width: k,
        epsilon: norm.epsilon,
      });
    }
    if (lora && !merges) this.#forwardWithAdapter(scope, args, x, lora);
    else {
      const b = merges ? this.#mergedWeight(scope, args, lora) : args.weight;
      multiply(backend, { layout: "nt", a: x, b, format, c: y, start: residual, m, n, k });
    }
    if (bias) backend.run("addBias", backend.tasks(m * n * 4), bias, y, m, n);
  }

  /** Fills `low` with `scale · x · aᵀ`. */
  #projectDown(
    { rows, inputs, sections }: LinearOperands,
    x: DeviceArray,
    lora: Lora,
    low: DeviceArray,
  ): void {
    const { a: b, scale: alpha } = lora, n = sections.length * lora.rank;
    multiply(this.backend, { layout: "nt", a: x, b, c: low, m: rows, n, k: inputs, alpha });
  }

  /** The forward pass with an adapter. Each section has its own columns of `low`, so its own product. */
  #forwardWithAdapter(scope: Scope, args: Linear, x: DeviceArray, lora: Lora): void {
    const { weight, format, residual, y, rows: m, inputs: k } = args, { rank } = lora;
    const { backend } = this, n = countOutputs(args), lowStride = args.sections.length * rank;
    const lows = args.low ?? scope.allocate(m * lowStride),
      isFused = !suitsMatvec(backend, m, k, format);
    this.#projectDown(args, x, lora, lows);
    if (!isFused) {
      multiply(backend, { layout: "nt", a: x, b: weight, format, c: y, start: residual, m, n, k });
    }
    forEachSection(args, lora, (first, size, firstRank) => {
      const low = after(lows, firstRank), factor = after(lora.b, first * rank), c = after(y, first);
      if (isFused) {
        const b = after(weight, first * (format === "f32" ? k : k / 2));
        const start = residual && after(residual, first), update = { low, factor, rank, lowStride };
        // deno-fmt-ignore
        multiply(backend, {
          layout: "nt", a: x, b, format, c, start, m, n: size, k, cStride: n, update,
        });
      } else {
        // deno-fmt-ignore
        multiply(backend, {
          layout: "nt", a: low, b: factor, c, start: c, m, n: size, k: rank,
          aStride: lowStride, cStride: n,
        });
      }
    });
  }

  backward(args: LinearBackward): void {
    const { x, format, lora, dy, dx, dWeight, dBias, rows, inputs: n } = args;
    const { backend } = this,
      outputs = countOutputs(args),
      merges = lora && isMerged(args, lora);
    checkRows(rows, outputs, { dy });
    if (dBias) checkLength("dBias", dBias, outputs);
    using scope = new Scope(backend);
    const update = lora && !merges ? this.#adapterGradients(scope, args, lora) : undefined;
    if (dx) {
      const b = merges ? this.#mergedWeight(scope, args, lora) : args.weight;
      multiply(backend, { layout: "nn", a: dy, b, format, c: dx, m: rows, n, k: outputs, update });
    }
    if (dWeight) {
      multiply(backend, {
        layout: "tn",
        a: dy,
        b: x,
        c: dWeight,
        start: dWeight,
        m: outputs,
        n,
        k: rows,
      });
    }
    if (dBias) backend.run("sumRows", 1, dy, dBias, rows, outputs);
    if (merges) this.#mergedGradients(scope, args, lora);
  }

  #mergedGradients(scope: Scope, args: LinearBackward, lora: Lora): void {
    const { x, dy, rows, inputs } = args, { rank, scale: alpha } = lora, { backend } = this;
    const outputs = countOutputs(args), dMerged = scope.allocate(outputs * inputs);
    multiply(backend, { layout: "tn", a: dy, b: x, c: dMerged, m: outputs, n: inputs, k: rows });
    forEachSection(args, lora, (first, size, firstRank) => {
      const dSection = after(dMerged, first * inputs);
      const a = after(lora.a, firstRank * inputs), da = after(args.da!, firstRank * inputs);
      const b = after(lora.b, first * rank), db = after(args.db!, first * rank);
      multiply(backend, {
        layout: "nt",
        a: dSection,
        b: a,
        c: db,
        start: db,
        m: size,
        n: rank,
        k: inputs,
        alpha,
      });
      multiply(backend, {
        layout: "tn",
        a: b,
        b: dSection,
        c: da,
        start: da,
        m: rank,
        n: inputs,
        k: size,
        alpha,
      });
    });
  }

  /** Adds to `da` and `db`, and returns the adapter's share of `dx`. */
  #adapterGradients(scope: Scope, args: LinearBackward, lora: Lora): Update {
    const { x, dy, rows, inputs } = args, { rank, scale: alpha } = lora, { backend } = this;
    const aStride = countOutputs(args), ranks = args.sections.length * rank, da = args.da!;
    const dLow = scope.allocate(rows * ranks), lows = args.low ?? scope.allocate(rows * ranks);
    if (!args.low) this.#projectDown(args, x, lora, lows);
    forEachSection(args, lora, (first, size, firstRank) => {
      const a = after(dy, first), b = after(lora.b, first * rank), c = after(dLow, firstRank);
      multiply(backend, {
        layout: "nn",
        a,
        b,
        c,
        m: rows,
        n: rank,
        k: size,
        alpha,
        aStride,
        cStride: ranks,
      });
      const low = after(lows, firstRank), db = after(args.db!, first * rank);
      multiply(backend, {
        layout: "tn",
        a,
        b: low,
        c: db,
        start: db,
        m: size,
        n: rank,
        k: rows,
        aStride,
        bStride: ranks,
      });
    });
    multiply(backend, {
      layout: "tn",
      a: dLow,
      b: x,
      c: da,
      start: da,
      m: ranks,
      n: inputs,
      k: rows,
    });
    return { low: dLow, factor: lora.a, rank: ranks, lowStride: ranks };
  }
}
