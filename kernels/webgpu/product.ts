/** Matrix products of any size: cut to fit the bindings, padded to whole quads, and launched. */

import type { Launcher } from "./launcher.ts";
import {
  asMatrix,
  cropped,
  FORMAT_CODES,
  hasWholeQuads,
  type Matrix,
  sliceColumns,
  sliceRows,
} from "./matrix.ts";
import { PAD_ROWS } from "./shaders.ts";
import { quadsIn, sumInParts } from "./split.ts";
import type { ChooseTiling } from "./tune.ts";

/** `c = scale · a · b`, with the operands as they are stored. Only `b` may be 16-bit. */
export interface Product {
  layout: keyof typeof AXES;
  a: Matrix;
  b: Matrix;
  c: Matrix;
  accumulate: boolean;
  /** Default 1. */
  scale?: number;
}

type Axis = "m" | "n" | "k";

/** The axes along the stored rows and columns of a, b and c. */
const AXES = {
  nt: { a: ["m", "k"], b: ["n", "k"], c: ["m", "n"] },
  nn: { a: ["m", "k"], b: ["k", "n"], c: ["m", "n"] },
  tn: { a: ["k", "m"], b: ["k", "n"], c: ["m", "n"] },
} as const;
const OPERANDS = ["a", "b", "c"] as const;

/** The outputs that keep a device busy. A product with fewer also divides its sum (split-k). */
const BUSY_OUTPUTS = 2 ** 17;
const MIN_PART_DEPTH = 256;
/** The longest sum in one thread, well under the 65,535 loop iterations that llvmpipe allows. */
const MAX_DEPTH = 2 ** 15;

function measureAxes({ layout, a, c }: Product): Record<Axis, number> {
  return { m: c.rows, n: c.columns, k: layout === "tn" ? a.rows : a.columns };
}

/** An axis along which the product is too long for one launch. */
function axisToCut(launcher: Launcher, product: Product): Axis | undefined {
  for (const name of OPERANDS) {
    const matrix = product[name];
    const padded = hasWholeQuads(matrix) ? 0 : matrix.rows * quadsIn(matrix.columns) * 4;
    if (Math.max(cropped(matrix).array.length, padded) <= launcher.maxBindingWords) continue;
    if (matrix.rows > 1) return AXES[product.layout][name][0];
    if (matrix.columns > 8) return AXES[product.layout][name][1];
  }
  if (measureAxes(product).k > MAX_DEPTH) return "k";
}

function sliceProduct(product: Product, axis: Axis, first: number, length: number): Product {
  const slice = { ...product, accumulate: product.accumulate || (axis === "k" && first > 0) };
  for (const name of OPERANDS) {
    const [down, across] = AXES[product.layout][name];
    if (axis === down) slice[name] = sliceRows(product[name], first, length);
    if (axis === across) slice[name] = sliceColumns(product[name], first, length);
  }
  return slice;
}

/** The matrix in rows of whole quads: itself, or a copy padded with zeros. */
function padToQuads(launcher: Launcher, matrix: Matrix): Matrix & Disposable {
  const source = cropped(matrix);
  if (hasWholeQuads(source)) return { ...source, [Symbol.dispose]: () => {} };
  const { array, rows, columns: width, start, stride } = source;
  const jobs = rows * quadsIn(width);
  const padded = launcher.scratch(jobs * 4);
  launcher.launch(PAD_ROWS, { matrix: array, padded, width, start, stride, jobs });
  const copy = asMatrix(padded, rows, quadsIn(width) * 4);
  return { ...copy, [Symbol.dispose]: padded[Symbol.dispose] };
}

function launchProduct(launcher: Launcher, chooseTiling: ChooseTiling, product: Product): void {
  const { layout, scale = 1 } = product;
  const { m, n, k } = measureAxes(product);
  const width = quadsIn(n) * 4;
  const room = Math.min(BUSY_OUTPUTS, launcher.maxBindingWords) / (m * width);
  const span = quadsIn(k / Math.max(1, Math.floor(Math.min(room, k / MIN_PART_DEPTH))));
  const parts = Math.ceil(quadsIn(k) / span);

  using a = padToQuads(launcher, product.a);
  using b = padToQuads(launcher, product.b);
  const { tiling, timer } = chooseTiling({ layout, format: b.format, m, n, k });
  const constants = {
    ...tiling.constants,
    A_TRANSPOSED: layout === "tn",
    B_TRANSPOSED: layout === "nt",
    FORMAT: FORMAT_CODES[b.format],
  };
  const multiplyInto = (c: Matrix, accumulate: boolean): void =>
    launcher.launch(tiling.shader, {
      ...{ m, n, k, span, scale, accumulate },
      ...{ a: a.array, aStart: a.start / 4, aStride: a.stride / 4 },
      ...{ b: b.array, bStart: b.start / 4, bStride: b.stride / 4 },
      ...{ c: c.array, cStart: c.start / 4, cStride: c.stride / 4 },
      jobs: parts * Math.ceil(m / tiling.rows) * Math.ceil(n / tiling.columns),
      work: m * n * k,
      timer,
    }, constants);

  const { c: out, accumulate } = product;
  if (parts === 1 && hasWholeQuads(out)) return multiplyInto(cropped(out), accumulate);
  sumInParts(launcher, { out, parts, accumulate }, (partials) => {
    multiplyInto(asMatrix(partials, parts * m, width), false);
  });
}

export function multiply(launcher: Launcher, chooseTiling: ChooseTiling, product: Product): void {
  const axis = axisToCut(launcher, product);
  if (!axis) return launchProduct(launcher, chooseTiling, product);
  // A cut at a multiple of 64 spoils no tile, and one at a multiple of 8 no packed weights.
  const length = measureAxes(product)[axis];
  const step = length > 128 ? 64 : length > 8 ? 8 : 1;
  const half = Math.ceil(length / 2 / step) * step;
  multiply(launcher, chooseTiling, sliceProduct(product, axis, 0, half));
  multiply(launcher, chooseTiling, sliceProduct(product, axis, half, length - half));
}
