/** How a matrix product is checked and shared between threads, and which kernel computes it. */

import type { DeviceArray, Matmul, WeightFormat } from "../backend.ts";
import { FORMATS, type WasmRuntime } from "./runtime.ts";
import { checkLength, checkSize } from "./sizes.ts";
import { SCRATCH_BYTES } from "./threads.ts";

/** The layouts, numbered as in `assembly/matmul.ts` and `native/products.h`. */
const LAYOUTS = { nt: 0, nn: 1, tn: 2 };
/** A task's rows are a multiple of this, as in `assembly/matmul.ts`. */
const TASK_ROWS = 12;
/** The most rows for which reading b in place costs less than packing it. */
const MATVEC_ROWS = { wasm: { f32: 6, bf16: 16, f16: 2 }, native: { f32: 8, bf16: 8, f16: 8 } };
/** The cost in multiply-adds of reading a value of a, which only WebAssembly packs. */
const READING_COST = { wasm: 4, native: 1 };
/** The cost in multiply-adds of packing a value of b. */
const PACKING_COST = 8;

/** LoRA's term `low[m, rank] · factor`, where `factor` is f32 and has the layout of the product's b. */
export interface Update {
  low: DeviceArray;
  factor: DeviceArray;
  rank: number;
  lowStride: number;
}

/** `c = start + alpha · a · b + update`. An operand within a wider matrix has a stride. */
export interface Product extends Omit<Matmul, "accumulate"> {
  /** An array with the layout of `c`. It may be `c`. */
  start?: DeviceArray;
  alpha?: number;
  aStride?: number;
  bStride?: number;
  cStride?: number;
  /** Not allowed in `tn`. */
  update?: Update;
}

/** The number of columns in the cheapest grid of tasks: each reads its rows and packs its columns. */
function chooseGridColumns(m: number, n: number, tasks: number, isNative: boolean): number {
  const readingCost = READING_COST[isNative ? "native" : "wasm"], unit = isNative ? 32 : 16;
  let best = 1, leastWork = Infinity;
  for (let across = 1; across <= tasks; across++) {
    if (tasks % across !== 0) continue;
    const rows = TASK_ROWS * Math.ceil(m * across / tasks / TASK_ROWS);
    const columns = unit * Math.ceil(n / across / unit);
    const work = rows * columns + readingCost * rows + PACKING_COST * columns;
    if (work < leastWork) best = across, leastWork = work;
  }
  return best;
}

/** Whether an `nt` product has so few rows that b is not worth packing. */
export function suitsMatvec(
  { isNative }: WasmRuntime,
  m: number,
  k: number,
  format: WeightFormat,
): boolean {
  // In a short sum, adding up the lanes of each dot product costs too much.
  const hasFewRows = m <= (k < 256 ? 2 : MATVEC_ROWS[isNative ? "native" : "wasm"][format]);
  return hasFewRows && k % 16 === 0 && m * k * 4 < SCRATCH_BYTES / 2;
}

/** The values from the first to the last of a matrix whose rows are `stride` apart. */
function extent(rows: number, columns: number, stride: number): number {
  return (rows - 1) * stride + columns;
}

function checkProduct(product: Product, aStride: number, bStride: number, cStride: number): void {
  const { layout, format = "f32", m, n, k, start, update } = product;
  if (typeof LAYOUTS[layout] !== "number") throw new RangeError(`no layout is named ${layout}`);
  if (typeof FORMATS[format] !== "number") throw new RangeError(`no format is named ${format}`);
  checkSize("m", m);
  checkSize("n", n);
  checkSize("k", k);
  checkSize("the row length of a", aStride);
  checkSize("the row length of b", bStride);
  checkSize("the row length of c", cStride);
  if (format !== "f32" && layout === "nt" && k % 2 !== 0) {
    throw new RangeError(`a row of ${format} weights must fill whole words, and k is ${k}`);
  }
  const weights = layout === "nt" ? extent(n, k, bStride) : extent(k, n, bStride);
  checkLength("a", product.a, layout === "tn" ? extent(k, m, aStride) : extent(m, k, aStride));
  checkLength("b", product.b, format === "f32" ? weights : weights / 2);
  checkLength("c", product.c, extent(m, n, cStride));
  if (start) checkLength("the array added to c", start, extent(m, n, cStride));
  if (!update) return;
  checkSize("rank", update.rank);
  checkSize("the row length of low", update.lowStride);
  checkLength("low", update.low, extent(m, update.rank, update.lowStride));
  checkLength("LoRA's matrix", update.factor, n * update.rank);
}

export function multiply(runtime: WasmRuntime, product: Product): void {
  const { layout, a, b, c, start, m, n, k, alpha = 1, cStride = n, update } = product;
  const { aStride = layout === "tn" ? m : k, bStride = layout === "nt" ? k : n } = product;
  checkProduct(product, aStride, bStride, cStride);
  const { format: stored = "f32" } = product, format = FORMATS[stored];
  const cost = (m + PACKING_COST) * n * k;
  if (layout === "nt" && !update && suitsMatvec(runtime, m, k, stored)) {
    const tasks = runtime.tasks(cost);
    // deno-fmt-ignore
    return runtime.run(
      "matvec", tasks, a, b, c, start, m, n, k, aStride, bStride, cStride, format, alpha,
    );
  }
  // More tasks even out the threads, but each reads one operand again.
  const perThread = Math.min(16, Math.ceil(Math.max(m, n) / 128 / runtime.pool.threads));
  const tasks = runtime.tasks(cost, perThread);
  const across = chooseGridColumns(m, n, tasks.count, runtime.isNative);
  // deno-fmt-ignore
  runtime.run(
    "matmul", tasks, a, b, c, start, m, n, k, aStride, bStride, cStride, format, alpha,
    LAYOUTS[layout], tasks.count / across, across,
    update?.low, update?.factor, update?.rank, update?.lowStride,
  );
}
