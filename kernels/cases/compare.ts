/** How far two sets of results are apart. */

import type { Backend } from "../backend.ts";
import { runCase } from "./run.ts";
import { AWKWARD_CASES } from "./table.ts";

/** The largest error that f32 rounding explains. */
export const TOLERANCE = 1e-4;

/**
 * The least size that an error is relative to: results that should cancel to 0 leave rounding
 * noise.
 */
const SMALLEST_SCALE = 0.01;

type Results = Readonly<Record<string, Float32Array | Float64Array | Uint32Array>>;

function arrayError(actual: Results[string], expected: Results[string]): number {
  let squares = 0;
  for (let i = 0; i < expected.length; i++) squares += expected[i] ** 2;
  const typical = Math.max(Math.sqrt(squares / expected.length), SMALLEST_SCALE);
  let worst = 0;
  for (let i = 0; i < expected.length; i++) {
    const scale = actual instanceof Uint32Array ? 1 : Math.abs(expected[i]) + typical;
    worst = Math.max(worst, Math.abs(actual[i] - expected[i]) / scale);
  }
  return Number.isNaN(worst) ? Infinity : worst;
}

/**
 * The array of `actual` that is furthest from the expected one. Errors are relative to an element's
 * size plus the array's typical size. Whole numbers must be exact, and NaN is infinitely wrong.
 */
export function worstError(actual: Results, expected: Results): { array: string; error: number } {
  return Object.keys(actual)
    .map((array) => ({ array, error: arrayError(actual[array], expected[array]) }))
    .reduce((worst, next) => next.error > worst.error ? next : worst);
}

export interface Comparison {
  name: string;
  error: number;
  ok: boolean;
}

/** Runs every awkward case on both backends. */
export async function compareBackends(candidate: Backend, trusted: Backend): Promise<Comparison[]> {
  const comparisons: Comparison[] = [];
  for (const testCase of AWKWARD_CASES) {
    const { error } = worstError(
      await runCase(candidate, testCase),
      await runCase(trusted, testCase),
    );
    comparisons.push({ name: testCase.name, error, ok: error <= TOLERANCE });
  }
  return comparisons;
}
