/** The checks of a call's sizes. Native code trusts them, as it has no bounds checks of its own. */

import type {
  Attention,
  AttentionBackward,
  DeviceArray,
  RmsNormOperands,
  SplitHeadsOperands,
} from "../backend.ts";

const MAX_HEAD_DIM = 256;

/** Throws unless `size` is a whole number from 1 to 2³⁰ that `step` divides. */
export function checkSize(name: string, size: number, step = 1): void {
  if (size >= 1 && size <= 2 ** 30 && size % step === 0) return;
  const kind = step === 1 ? "whole number" : `multiple of ${step}`;
  throw new RangeError(`${name} must be a positive ${kind}, not ${size}`);
}

export function checkLength(name: string, array: DeviceArray, words: number): void {
  if (array.length >= words) return;
  throw new RangeError(`${name} holds ${array.length} words, and its shape needs ${words}`);
}

function checkHeads({ rows, heads, kvHeads, headDim }: Attention | SplitHeadsOperands): void {
  checkSize("rows", rows);
  checkSize("heads", heads);
  checkSize("kvHeads", kvHeads);
  checkSize("headDim", headDim, 8);
  if (headDim > MAX_HEAD_DIM) {
    throw new RangeError(`headDim must be at most ${MAX_HEAD_DIM}, not ${headDim}`);
  }
}

export function checkAttention(args: Attention): void {
  const { rows, heads, kvHeads, headDim } = args;
  checkHeads(args);
  checkSize("heads", heads, kvHeads);
  checkLength("q", args.q, rows * heads * headDim);
  checkLength("out", args.out, rows * heads * headDim);
  checkLength("logSums", args.logSums, rows * heads);
  checkLength("positions", args.positions, rows);
  checkLength("pathStarts", args.pathStarts, rows);
}

export function checkAttentionBackward(args: AttentionBackward): void {
  const { rows, heads, kvHeads, headDim } = args;
  checkAttention(args);
  for (const name of ["dOut", "dq"] as const) checkLength(name, args[name], rows * heads * headDim);
  for (const name of ["k", "v", "dk", "dv"] as const) {
    checkLength(name, args[name], rows * kvHeads * headDim);
  }
}

/** Checks arrays of [rows, width], by name. */
export function checkRows(rows: number, width: number, arrays: Record<string, DeviceArray>): void {
  checkSize("rows", rows);
  checkSize("width", width, 4);
  for (const name in arrays) checkLength(name, arrays[name], rows * width);
}

export function checkRmsNorm({ x, gain, rows, width }: RmsNormOperands): void {
  checkRows(rows, width, { x });
  checkLength("gain", gain, width);
}

/** Checks all but the array of [rows, heads + 2 · kvHeads, headDim] that only one pass uses. */
export function checkSplitHeads(
  args: SplitHeadsOperands,
  q: DeviceArray,
  k: DeviceArray,
  v: DeviceArray,
): void {
  const { qkv, gains, positions, rows, heads, kvHeads, headDim } = args;
  checkHeads(args);
  checkRows(rows, heads * headDim, { q });
  checkRows(rows, kvHeads * headDim, { k, v });
  checkLength("positions", positions, rows);
  if (!gains) return;
  checkLength("gains", gains, 2 * headDim);
  checkRows(rows, (heads + 2 * kvHeads) * headDim, { qkv });
}
