/**
 * Dividing work among threads. Whatever changes the order of a sum is decided by the shape, never
 * by timing, so that the same call always gives the same bits.
 */

import type { DeviceArray } from "../backend.ts";
import type { Launcher } from "./launcher.ts";
import { cropped, type Matrix } from "./matrix.ts";
import { COLUMN_SUMS, SUM_PARTS } from "./shaders.ts";

export function quadsIn(length: number): number {
  return Math.ceil(length / 4);
}

/** Cuts a long sum into parts of `span` rows, with no more parts than a part has rows. */
export function splitRows(rows: number): { parts: number; span: number } {
  const span = Math.max(64, Math.ceil(Math.sqrt(rows)));
  return { parts: Math.ceil(rows / span), span };
}

export interface SplitSum {
  out: Matrix;
  parts: number;
  accumulate: boolean;
}

/**
 * Calls `fill` to write partials[parts, rows, columns], padded to whole quads, then adds the parts.
 */
export function sumInParts(
  launcher: Launcher,
  sum: SplitSum,
  fill: (partials: DeviceArray) => void,
): void {
  const { array: out, rows, columns: width, start, stride } = cropped(sum.out);
  const jobs = rows * quadsIn(width);
  using partials = launcher.scratch(sum.parts * jobs * 4);
  fill(partials);
  launcher.launch(SUM_PARTS, { ...sum, out, width, start, stride, partials, jobs });
}

/** Adds the rows of a matrix of whole quads to the one row of `out`. */
export function addRows(launcher: Launcher, matrix: Matrix, out: Matrix): void {
  const { array, rows, columns: width, start, stride } = cropped(matrix);
  const { parts, span } = splitRows(rows);
  const source = { matrix: array, rows, width, span, start: start / 4, stride: stride / 4 };
  sumInParts(launcher, { out, parts, accumulate: true }, (partials) => {
    launcher.launch(COLUMN_SUMS, { ...source, partials, jobs: parts * width / 4 });
  });
}
