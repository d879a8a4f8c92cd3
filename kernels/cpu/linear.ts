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
import { after, type Machine } from "./machine.ts";
import { type Products, suitsMatvec, type Update } from "./products.ts";

function outputsOf({ sections }: LinearOperands): number {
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
 * In a narrow layer the adapter's thin products cost as much as the layer. There the adapter is added
 * to a copy of the weight, and its gradients come from that weight's. `low` is then not used.
 */
function isMerged(args: LinearOperands, { rank }: Lora): boolean {
  const { format, rows, inputs, sections } = args, outputs = outputsOf(args);
  return format === "f32" && rows >= 2 * rank &&
    inputs * outputs <= 4 * rank * (outputs + sections.length * inputs);
}

export class LinearLayers {
  constructor(private readonly backend: Backend & Machine, private readonly products: Products) {}

  #mergedWeight(scope: Scope, args: LinearOperands, lora: Lora): DeviceArray {
    const { weight, inputs: n } = args, { rank: k, scale: alpha } = lora;
    const merged = scope.allocate(outputsOf(args) * n);
    forEachSection(args, lora, (first, m, firstRank) => {
      const a = after(lora.b, first * k), b = after(lora.a, firstRank * n);
      const c = after(merged, first * n), start = after(weight, first * n);
      this.products.multiply({ layout: "nn", a, b, c, start, m, n, k, alpha });
    });
    return merged;
  }

  forward(args: Linear): void {
    const { format, lora, norm, bias, residual, y, rows: m, inputs: k } = args;
    const { backend, products } = this, n = outputsOf(args), merges = lora && isMerged(args, lora);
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
    if (lora && !merges) this.#adapted(scope, args, x, lora);
    else {
      const b = merges ? this.#mergedWeight(scope, args, lora) : args.weight;
      products.multiply({ layout: "nt", a: x, b, format, c: y, start: residual, m, n, k });
    }
    if (bias) backend.run("addBias", backend.tasks(m * n * 4), bias, y, m, n);
  }

  /** Fills `low` with `scale · x · aᵀ`. */
  #lower(
    { rows, inputs, sections }: LinearOperands,
    x: DeviceArray,
    lora: Lora,
    low: DeviceArray,
  ): void {
    const { a: b, scale: alpha } = lora, n = sections.length * lora.rank;
    this.products.multiply({ layout: "nt", a: x, b, c: low, m: rows, n, k: inputs, alpha });
  }

  /** Each section has its own columns of `low`, and so its own product. */
  #adapted(scope: Scope, args: Linear, x: DeviceArray, lora: Lora): void {
    const { weight, format, residual, y, rows: m, inputs: k } = args, { rank } = lora;
    const { products } = this, n = outputsOf(args), lowStride = args.sections.length * rank;
    const lows = args.low ?? scope.allocate(m * lowStride), isFused = !suitsMatvec(m, k, format);
    this.#lower(args, x, lora, lows);
    if (!isFused) {
      products.multiply({ layout: "nt", a: x, b: weight, format, c: y, start: residual, m, n, k });
    }
    forEachSection(args, lora, (first, size, firstRank) => {
      const low = after(lows, firstRank), factor = after(lora.b, first * rank), c = after(y, first);
      if (isFused) {
        const b = after(weight, first * (format === "f32" ? k : k / 2));
        const start = residual && after(residual, first), update = { low, factor, rank, lowStride };
        // deno-fmt-ignore
        products.multiply({
          layout: "nt", a: x, b, format, c, start, m, n: size, k, cStride: n, update,
        });
      } else {
        // deno-fmt-ignore
        products.multiply({
          layout: "nt", a: low, b: factor, c, start: c, m, n: size, k: rank,
          aStride: lowStride, cStride: n,
        });
      }
    });
  }

  backward(args: LinearBackward): void {
    const { x, format, lora, dy, dx, dWeight, dBias, rows, inputs: n } = args;
    const { backend, products } = this,
      outputs = outputsOf(args),
      merges = lora && isMerged(args, lora);
    using scope = new Scope(backend);
    const update = lora && !merges ? this.#adapterGradients(scope, args, lora) : undefined;
    if (dx) {
      const b = merges ? this.#mergedWeight(scope, args, lora) : args.weight;
      products.multiply({ layout: "nn", a: dy, b, format, c: dx, m: rows, n, k: outputs, update });
    }
    if (dWeight) {
      products.multiply({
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
    const { x, dy, rows, inputs } = args, { rank, scale: alpha } = lora, { products } = this;
    const outputs = outputsOf(args), dMerged = scope.allocate(outputs * inputs);
    products.multiply({ layout: "tn", a: dy, b: x, c: dMerged, m: outputs, n: inputs, k: rows });
    forEachSection(args, lora, (first, size, firstRank) => {
      const slopes = after(dMerged, first * inputs);
      const a = after(lora.a, firstRank * inputs), da = after(args.da!, firstRank * inputs);
      const b = after(lora.b, first * rank), db = after(args.db!, first * rank);
      products.multiply({
        layout: "nt",
        a: slopes,
        b: a,
        c: db,
        start: db,
        m: size,
        n: rank,
        k: inputs,
        alpha,
      });
      products.multiply({
        layout: "tn",
        a: b,
        b: slopes,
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
    const { x, dy, rows, inputs } = args, { rank, scale: alpha } = lora, { products } = this;
    const aStride = outputsOf(args), ranks = args.sections.length * rank, da = args.da!;
    const dLow = scope.allocate(rows * ranks), lows = args.low ?? scope.allocate(rows * ranks);
    if (!args.low) this.#lower(args, x, lora, lows);
    forEachSection(args, lora, (first, size, firstRank) => {
      const a = after(dy, first), b = after(lora.b, first * rank), c = after(dLow, firstRank);
      products.multiply({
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
      products.multiply({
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
    products.multiply({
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
