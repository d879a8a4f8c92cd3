/** Matrix products: which shader runs, and the padding and splitting around it. */

import type { DeviceArray, Matmul } from "../backend.ts";
import type { Launcher } from "./launcher.ts";
import type { Constants, Shader } from "./shader.ts";
import { MATMUL_DECODE, MATMUL_REGISTER, MATMUL_SHARED, PAD_ROWS } from "./shaders.ts";
import { quadsIn, sumInParts } from "./split.ts";

/** A way to cover c with jobs, each of which computes `rows` × `columns` of it. */
export interface Tiling {
  shader: Shader;
  constants: Constants;
  rows: number;
  columns: number;
}

function registerTiling(rows: number, columns: number): Tiling {
  return {
    shader: MATMUL_REGISTER,
    constants: { HEIGHT: rows / 4, WIDTH: columns / 4 },
    rows,
    columns,
  };
}

/** `side` × `side` threads share a tile, and stage `depth` terms of its sum at a time. */
function sharedTiling(size: number, side: number, depth: number): Tiling {
  const blocks = size / side / 4;
  const constants = {
    TEAM: side * side,
    SIDE: side,
    HEIGHT: blocks,
    WIDTH: blocks,
    DEPTH: depth / 4,
  };
  return { shader: MATMUL_SHARED, constants, rows: size, columns: size };
}

/** All of these add in the same order, so timing may choose among them. */
export const MATMUL_VARIANTS: Readonly<Record<string, Tiling>> = {
  "register-4x4": registerTiling(4, 4),
  "register-8x8": registerTiling(8, 8),
  "shared-32x32": sharedTiling(32, 8, 32),
  "shared-64x64": sharedTiling(64, 8, 16),
};

const DECODE: Tiling = { shader: MATMUL_DECODE, constants: { TEAM: 32 }, rows: 4, columns: 4 };
const DECODE_MAX_ROWS = 8;
const DECODE_MIN_DEPTH = 256;

/** With fewer outputs than this, a device is only kept busy by also dividing the sum. */
const BUSY_OUTPUTS = 2 ** 17;
const MIN_PART_DEPTH = 256;
/** Keeps a thread well under the 65,535 loop iterations after which llvmpipe cuts it off. */
const MAX_PART_DEPTH = 2 ** 15;

function partsOf({ m, n, k }: Matmul): number {
  return Math.max(1, Math.floor(Math.min(BUSY_OUTPUTS / (m * n), k / MIN_PART_DEPTH)));
}

/** A copy with rows of whole quads, or nothing if the matrix has them already. */
function padRows(
  launcher: Launcher,
  matrix: DeviceArray,
  [rows, width]: [number, number],
): DeviceArray & Disposable | undefined {
  if (width % 4 === 0) return undefined;
  const jobs = rows * quadsIn(width);
  const padded = launcher.scratch(jobs * 4);
  launcher.launch(PAD_ROWS, { matrix, padded, width, jobs });
  return padded;
}

/** `c = scale · a · b` */
export function matmul(launcher: Launcher, variant: Tiling, args: Matmul, scale = 1): void {
  const { layout, m, n, k } = args;
  const isDecode = layout === "nt" && m <= DECODE_MAX_ROWS && k >= DECODE_MIN_DEPTH;
  const tiling = isDecode ? DECODE : variant;
  const span = quadsIn(Math.min(isDecode ? k : k / partsOf(args), MAX_PART_DEPTH));
  const parts = Math.ceil(quadsIn(k) / span);

  using paddedA = padRows(launcher, args.a, layout === "tn" ? [k, m] : [m, k]);
  using paddedB = padRows(launcher, args.b, layout === "nt" ? [n, k] : [k, n]);
  const [a, b] = [paddedA ?? args.a, paddedB ?? args.b];
  const jobs = parts * Math.ceil(m / tiling.rows) * Math.ceil(n / tiling.columns);
  const constants = {
    ...tiling.constants,
    A_TRANSPOSED: layout === "tn",
    B_TRANSPOSED: layout === "nt",
  };
  const multiplyInto = (c: DeviceArray, accumulate: boolean): void =>
    launcher.launch(tiling.shader, { a, b, c, m, n, k, span, scale, accumulate, jobs }, constants);

  if (parts === 1 && n % 4 === 0) return multiplyInto(args.c, args.accumulate);
  const sum = { out: args.c, rows: m, width: n, parts, accumulate: args.accumulate };
  sumInParts(launcher, sum, (partials) => multiplyInto(partials, false));
}
