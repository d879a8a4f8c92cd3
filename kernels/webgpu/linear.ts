/** Matrix products and linear layers: linear.wgsl for decoding, and tiled products otherwise. */

import type { DeviceArray, Linear, LinearBackward, LinearOperands, Matmul } from "../backend.ts";
import { decodeLinear, isDecodable } from "./decode.ts";
import type { Launcher } from "./launcher.ts";
import { asMatrix, type Matrix, sliceColumns, sliceRows } from "./matrix.ts";
import { createView, isSameArray } from "./memory.ts";
import { multiply, type Product } from "./product.ts";
import { rmsNorm } from "./rows.ts";
import { ADD_BIAS } from "./shaders.ts";
import { addRows } from "./split.ts";
import type { Plan } from "./variants.ts";

/**
 * The most rows that a product sends to the decoding kernel: so few would leave a tile mostly idle.
 */
const DECODE_MAX_ROWS = 8;

export function matmul(launcher: Launcher, plan: Plan, args: Matmul): void {
  const { layout, a, b, c, m, n, k, accumulate, format = "f32" } = args;
  if (layout === "nt" && m <= DECODE_MAX_ROWS && n % 4 === 0 && k % 4 === 0) {
    const residual = accumulate ? c : undefined;
    const layer = { x: a, weight: b, format, y: c, residual, rows: m, inputs: k, sections: [n] };
    if (isDecodable(layer)) return decodeLinear(launcher, plan, layer);
  }
  multiply(launcher, plan.chooseTiling, {
    layout,
    a: layout === "tn" ? asMatrix(a, k, m) : asMatrix(a, m, k),
    b: layout === "nt" ? asMatrix(b, n, k, format) : asMatrix(b, k, n, format),
    c: asMatrix(c, m, n),
    accumulate,
  });
}

function countOutputs({ sections }: LinearOperands): number {
  return sections.reduce((sum, size) => sum + size);
}

/** One section's slices of the matrices that span all sections. */
interface Section {
  /** The section's columns of y or dy. */
  outputs(matrix: Matrix): Matrix;
  /** The section's columns of low or dLow. */
  ranks(array: DeviceArray): Matrix;
  /** The section's rows of b or db. */
  rows(array: DeviceArray): Matrix;
}

function listSections(args: LinearOperands, rank: number): Section[] {
  const { sections, rows } = args;
  return sections.map((size, index) => {
    const first = sections.slice(0, index).reduce((sum, earlier) => sum + earlier, 0);
    return {
      outputs: (matrix) => sliceColumns(matrix, first, size),
      ranks: (array) =>
        sliceColumns(asMatrix(array, rows, sections.length * rank), index * rank, rank),
      rows: (array) => sliceRows(asMatrix(array, countOutputs(args), rank), first, size),
    };
  });
}

export function linear(launcher: Launcher, plan: Plan, args: Linear): void {
  if (isDecodable(args)) return decodeLinear(launcher, plan, args);
  const { rows, inputs, lora, norm, bias, residual } = args;
  if (norm) {
    using normed = launcher.scratch(rows * inputs);
    rmsNorm(launcher, { ...norm, x: args.x, y: normed, rows, width: inputs });
    return linear(launcher, plan, { ...args, x: normed, norm: undefined });
  }

  const run = (product: Product): void => multiply(launcher, plan.chooseTiling, product);
  const outputs = countOutputs(args);
  const [x, y] = [asMatrix(args.x, rows, inputs), asMatrix(args.y, rows, outputs)];
  if (residual && !isSameArray(residual, args.y)) {
    launcher.memory.copy(createView(residual, 0, rows * outputs), args.y);
  }
  const weight = asMatrix(args.weight, outputs, inputs, args.format);
  run({ layout: "nt", a: x, b: weight, c: y, accumulate: Boolean(residual) });
  if (bias) {
    launcher.launch(ADD_BIAS, { bias, y: args.y, width: outputs, jobs: rows * outputs / 4 });
  }
  if (!lora) return;

  const { rank, scale } = lora, ranks = args.sections.length * rank;
  using spare = launcher.scratch(args.low ? 0 : rows * ranks);
  const low = args.low ?? spare;
  const down = asMatrix(lora.a, ranks, inputs);
  run({ layout: "nt", a: x, b: down, c: asMatrix(low, rows, ranks), accumulate: false, scale });
  for (const { ranks, rows, outputs } of listSections(args, rank)) {
    run({ layout: "nt", a: ranks(low), b: rows(lora.b), c: outputs(y), accumulate: true });
  }
}

export function linearBackward(launcher: Launcher, plan: Plan, args: LinearBackward): void {
  const { rows, inputs, lora, dWeight, dBias, da, db } = args;
  const run = (product: Product): void => multiply(launcher, plan.chooseTiling, product);
  const outputs = countOutputs(args);
  const [x, dy] = [asMatrix(args.x, rows, inputs), asMatrix(args.dy, rows, outputs)];
  const dx = args.dx && asMatrix(args.dx, rows, inputs);
  const weight = asMatrix(args.weight, outputs, inputs, args.format);
  if (dx) run({ layout: "nn", a: dy, b: weight, c: dx, accumulate: false });
  if (dWeight) {
    run({ layout: "tn", a: dy, b: x, c: asMatrix(dWeight, outputs, inputs), accumulate: true });
  }
  if (dBias) addRows(launcher, dy, asMatrix(dBias, 1, outputs));
  if (!lora) return;

  const { rank, scale } = lora, ranks = args.sections.length * rank;
  using dLows = launcher.scratch(rows * ranks);
  using spare = launcher.scratch(args.low ? 0 : rows * ranks);
  const low = args.low ?? spare, down = asMatrix(lora.a, ranks, inputs);
  if (!args.low) {
    run({ layout: "nt", a: x, b: down, c: asMatrix(low, rows, ranks), accumulate: false, scale });
  }
  for (const { ranks, rows, outputs } of listSections(args, rank)) {
    const a = outputs(dy);
    run({ layout: "nn", a, b: rows(lora.b), c: ranks(dLows), accumulate: false, scale });
    if (db) run({ layout: "tn", a, b: ranks(low), c: rows(db), accumulate: true });
  }
  const a = asMatrix(dLows, rows, ranks);
  if (dx) run({ layout: "nn", a, b: down, c: dx, accumulate: true });
  if (da) run({ layout: "tn", a, b: x, c: asMatrix(da, ranks, inputs), accumulate: true });
}
