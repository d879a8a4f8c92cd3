import assert from "node:assert/strict";
import type { Backend } from "../../kernels/backend.ts";
import type { Case } from "../../kernels/cases/case.ts";
import { TOLERANCE, worstError } from "../../kernels/cases/compare.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { expectedResults } from "./reference.ts";

/** The reference is slow, and each case of the table runs on several backends. */
const references = new WeakMap<Case, ReturnType<typeof expectedResults>>();

/** Runs a case, asserts that it matches the float64 reference, and returns its outputs. */
export async function checkCase(backend: Backend, testCase: Case) {
  const outputs = await runCase(backend, testCase);
  const { array, error } = worstError(
    outputs,
    references.getOrInsertComputed(testCase, expectedResults),
  );
  assert.ok(error <= TOLERANCE, `${testCase.name}: ${array} is off by ${error}`);
  return outputs;
}
