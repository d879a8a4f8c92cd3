/** Random shapes against the float64 reference, for the edges that the table does not think of. */

import * as fc from "npm:fast-check@5.0.1";
import { attentionBackwardCase } from "../../kernels/cases/attention.ts";
import type { Case } from "../../kernels/cases/case.ts";
import { matmulCase } from "../../kernels/cases/layers.ts";
import { policyLossCase, sampleCase } from "../../kernels/cases/learning.ts";
import { linearBackwardCase, linearCase } from "../../kernels/cases/linear.ts";
import { testOnAllPaths } from "../support/backends.ts";
import { checkCase } from "./check.ts";

const size = (max: number) => fc.integer({ min: 1, max });
/** Half of these are multiples of 4, which backends treat differently. */
const length = (max: number) => fc.oneof(size(max), size(max / 4).map((quads) => 4 * quads));
const policy = {
  rows: size(9),
  columns: size(600),
  temperature: fc.constantFrom(0.5, 1),
  allow: fc.constant("mixed"),
};

const layer = {
  rows: fc.oneof(size(20), size(300)),
  inputs: size(12).map((eights) => 8 * eights),
  sections: fc.array(size(16).map((quads) => 4 * quads), { minLength: 1, maxLength: 3 }),
  format: fc.constantFrom("f32", "bf16", "f16"),
  rank: fc.constantFrom(undefined, 3, 16),
  bias: fc.boolean(),
  residual: fc.constantFrom(undefined, "apart", "y"),
};

const CASES: Record<string, fc.Arbitrary<Case>> = {
  matmul: fc.record({
    layout: fc.constantFrom("nt", "nn", "tn"),
    m: length(80),
    n: length(80),
    k: length(80),
    accumulate: fc.boolean(),
  }).map(matmulCase),
  linear: fc.record({ ...layer, sampling: fc.constantFrom("plain", "normed") }).map(linearCase),
  linearBackward: fc.record({ ...layer, sampling: fc.constantFrom(undefined, "plain") })
    .map(linearBackwardCase),
  attention: fc.record({
    rows: size(200),
    heads: fc.constant(4),
    kvHeads: fc.constantFrom(1, 2, 4),
    headDim: fc.constant(16),
    depth: size(70),
    roots: size(5),
  }).map(attentionBackwardCase),
  policyLoss: fc.record({ ...policy, objective: fc.constant("clipped") }).map(policyLossCase),
  sample: fc.record({ ...policy, topK: fc.nat(30), topP: fc.constantFrom(0.3, 0.9, 1) }).map(
    sampleCase,
  ),
};

for (const [name, cases] of Object.entries(CASES)) {
  testOnAllPaths(`${name} matches float64 at random shapes`, async (backend) => {
    const property = fc.asyncProperty(
      cases,
      async (testCase) => void await checkCase(backend, testCase),
    );
    await fc.assert(property, { seed: 1, numRuns: 20 });
  });
}
