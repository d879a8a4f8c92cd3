/** The checks of a call's sizes. Native code trusts them, as it has no bounds checks of its own. */

import type { Attention, AttentionBackward, DeviceArray } from "../backend.ts";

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

export function checkAttention(args: Attention): void {
  const { rows, heads, kvHeads, headDim } = args;
  checkSize("rows", rows);
  checkSize("kvHeads", kvHeads);
  checkSize("heads", heads, kvHeads);
  checkSize("headDim", headDim, 8);
  if (headDim > MAX_HEAD_DIM) {
    throw new RangeError(`headDim must be at most ${MAX_HEAD_DIM}, not ${headDim}`);
  }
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

/** `narrow` is the array of [rows, width]: the output, or its gradient. */
export function checkSwiglu(
  gateUp: DeviceArray,
  narrow: DeviceArray,
  rows: number,
  width: number,
): void {
  checkSize("rows", rows);
  checkSize("width", width, 4);
  checkLength("gateUp", gateUp, 2 * rows * width);
  checkLength("the output", narrow, rows * width);
}
