import assert from "node:assert/strict";
import { attentionBackwardCase } from "../../kernels/cases/attention.ts";
import { OUTPUTS } from "../../kernels/cases/case.ts";
import { gatherCase, matmulCase, rmsNormBackwardCase } from "../../kernels/cases/layers.ts";
import { policyLossCase, sampleCase } from "../../kernels/cases/learning.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { AWKWARD_CASES, BUILT_IN_CASES } from "../../kernels/cases/table.ts";
import { testOnAllPaths } from "../support/backends.ts";
import { checkCase } from "./check.ts";

for (const kernel of Object.keys(OUTPUTS)) {
  testOnAllPaths(`${kernel} matches float64, and gives the same bits twice`, async (backend) => {
    const cases = [...AWKWARD_CASES, ...BUILT_IN_CASES].filter((entry) => entry.kernel === kernel);
    assert.ok(cases.length >= 3, "the table has too few cases");
    for (const testCase of cases) {
      const first = await checkCase(backend, testCase);
      assert.deepEqual(await runCase(backend, testCase), first, `${testCase.name} changed`);
    }
  });
}

testOnAllPaths("kernels reach past 65,535 workgroups", async (backend) => {
  await checkCase(backend, gatherCase({ rows: 65_537, width: 260, tableRows: 3 }));
});

testOnAllPaths("a product spans several blocks in every direction", async (backend) => {
  for (const layout of ["nt", "nn", "tn"] as const) {
    await checkCase(backend, matmulCase({ layout, m: 70, n: 530, k: 330, accumulate: false }));
  }
});

testOnAllPaths(
  "a product with bf16 weights spans several blocks, and ends in any remainder",
  async (backend) => {
    const shapes = [
      { layout: "nt", m: 13, n: 400, k: 2328 },
      { layout: "nn", m: 13, n: 400, k: 2329 },
      { layout: "nn", m: 7, n: 24, k: 1 },
      { layout: "nt", m: 7, n: 24, k: 8 },
      { layout: "nt", m: 8, n: 13, k: 12_272 },
    ] as const;
    for (const shape of shapes) {
      await checkCase(backend, matmulCase({ ...shape, format: "bf16", accumulate: true }));
    }
  },
);

testOnAllPaths("sums run past 65,535 terms", async (backend) => {
  for (const layout of ["nt", "nn", "tn"] as const) {
    await checkCase(backend, matmulCase({ layout, m: 3, n: 2, k: 151_936, accumulate: false }));
  }
  await checkCase(
    backend,
    rmsNormBackwardCase({ rows: 70_001, width: 4, accumulate: false, frozen: false }),
  );
});

testOnAllPaths("a root key gathers from more than 65,535 rows", async (backend) => {
  const shape = { rows: 66_001, heads: 1, kvHeads: 1, headDim: 8, depth: 3, roots: 1 };
  await checkCase(backend, attentionBackwardCase(shape));
});

testOnAllPaths("policies span a vocabulary of 151,936", async (backend) => {
  const shape = { rows: 3, columns: 151_936, temperature: 0.7, allow: "mixed" } as const;
  await checkCase(backend, policyLossCase({ ...shape, objective: "clipped" }));
  await checkCase(backend, sampleCase({ ...shape, topK: 20, topP: 0.8 }));
});
