import assert from "node:assert/strict";
import type { Backend } from "../../kernels/backend.ts";
import type { ArgsOf, Case } from "../../kernels/cases/case.ts";
import { TOLERANCE, worstError } from "../../kernels/cases/compare.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { BF16 } from "../support/backends.ts";
import { expectedResults, roundToBf16 } from "./reference.ts";

/** The reference is slow, and each case of the table runs on several backends. */
const references = new WeakMap<Case, ReturnType<typeof expectedResults>>();

/** The operands that bf16 products round, or undefined if the backend or the case has no such product. */
async function roundedOperands(backend: Backend, testCase: Case) {
  if (backend.variants.instructions !== BF16) return undefined;
  const args = testCase.build() as ArgsOf<"matmul"> & ArgsOf<"linear"> & { dy?: Float32Array };
  if (args.format !== "bf16" || testCase.kernel === "gather") return undefined;
  const round = (values: ArrayLike<number>) => Float64Array.from(values, roundToBf16);
  if (testCase.kernel === "matmul") return { a: round(args.a) } as Record<string, Float64Array>;
  // The norm's last bit can decide a rounding, so it is the backend's own, which has its own cases.
  const { x, norm, rows, inputs: width, dy = [] } = args;
  const build = () => ({ x, ...norm, y: x.slice(), rows, width });
  const input = norm ? (await checkCase(backend, { ...testCase, kernel: "rmsNorm", build })).y : x;
  return { roundedX: round(input), roundedDy: round(dy) };
}

/** Runs a case, asserts that it matches the float64 reference, and returns its outputs. */
export async function checkCase(backend: Backend, testCase: Case): ReturnType<typeof runCase> {
  const outputs = await runCase(backend, testCase);
  const rounded = await roundedOperands(backend, testCase);
  const expected = rounded
    ? expectedResults(testCase, rounded)
    : references.getOrInsertComputed(testCase, expectedResults);
  const { array, error } = worstError(outputs, expected);
  assert.ok(error <= TOLERANCE, `${testCase.name}: ${array} is off by ${error}`);
  return outputs;
}
