import assert from "node:assert/strict";
import type { Tensors } from "../../models/parameters.ts";

/** What f32 rounding may cost, as a share of the largest expected value. */
export const ROUNDING = 1e-4;

export function largest(values: ArrayLike<number>) {
  return Array.from(values).reduce((most, value) => Math.max(most, Math.abs(value)), 0);
}

/** Fails on two empty arrays and on an infinite margin, either of which would pass anything. */
export function assertWithin(
  actual: ArrayLike<number>,
  expected: ArrayLike<number>,
  margin: number,
  label = "values",
) {
  assert.equal(actual.length, expected.length, `${label}: the lengths differ`);
  assert.ok(expected.length > 0, `${label}: there is nothing to compare`);
  assert.ok(Number.isFinite(margin), `${label}: the margin is ${margin}`);
  for (let i = 0; i < expected.length; i++) {
    if (Math.abs(actual[i] - expected[i]) <= margin) continue;
    assert.fail(`${label}[${i}] is ${actual[i]}, not ${expected[i]} ± ${margin}`);
  }
}

/** Equal but for rounding. */
export function assertClose(
  actual: ArrayLike<number>,
  expected: ArrayLike<number>,
  label?: string,
) {
  assertWithin(actual, expected, ROUNDING * largest(expected), label);
}

/** Each tensor is held to its own scale, and none may be all zeros, which would prove nothing. */
export function assertTensorsClose(actual: Tensors, expected: Tensors) {
  assert.ok(expected.size > 0, "there are no tensors to compare");
  assert.deepEqual([...actual.keys()].sort(), [...expected.keys()].sort());
  for (const [name, { data }] of expected) {
    assert.ok(largest(data) > 0, `${name} is all zeros`);
    assertClose(actual.get(name)!.data, data, name);
  }
}
