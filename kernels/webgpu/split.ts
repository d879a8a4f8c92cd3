/**
 * Dividing work among threads. Whatever changes the order of a sum is decided by the shape, never
 * by timing, so that the same call always gives the same bits.
 */

import type { DeviceArray } from "../backend.ts";
import type { Launcher } from "./launcher.ts";
import { SUM_PARTS } from "./shaders.ts";

export function quadsIn(length: number): number {
  return Math.ceil(length / 4);
}

export function largestDivisor(value: number, atMost: number): number {
  return value % atMost === 0 ? atMost : largestDivisor(value, atMost - 1);
}

/** Cuts a long sum into parts of `span` rows, with no more parts than a part has rows. */
export function splitRows(rows: number): { parts: number; span: number } {
  const span = Math.max(64, Math.ceil(Math.sqrt(rows)));
  return { parts: Math.ceil(rows / span), span };
}

export interface SplitSum {
  /** [rows, width] */
  out: DeviceArray;
  rows: number;
  width: number;
  parts: number;
  accumulate: boolean;
}

/** Has `fill` write partials[parts, rows, width], padded to whole quads, then adds the parts. */
export function sumInParts(
  launcher: Launcher,
  sum: SplitSum,
  fill: (partials: DeviceArray) => void,
): void {
  const jobs = sum.rows * quadsIn(sum.width);
  using partials = launcher.scratch(sum.parts * jobs * 4);
  fill(partials);
  launcher.launch(SUM_PARTS, { ...sum, partials, jobs });
}
