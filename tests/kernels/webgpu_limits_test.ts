/** Sizes at and past an adapter's limits: each gives the right result or a clear error. */

import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import {
  attentionBackwardCase,
  attentionCase,
  decodingCase,
} from "../../kernels/cases/attention.ts";
import { gatherBackwardCase, gatherCase, matmulCase } from "../../kernels/cases/layers.ts";
import { adamWCase, policyLossCase, sampleCase } from "../../kernels/cases/learning.ts";
import { linearBackwardCase, linearCase } from "../../kernels/cases/linear.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { Scope } from "../../kernels/scope.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";
import { requestAdapter, testOnWebGpu } from "../support/backends.ts";
import { checkCase } from "./check.ts";

const UNTIMED = { matmul: "register-4x4" };
const SMALL = { maxBindingWords: 4096 };

testOnWebGpu("large arrays are bound piece by piece", async (adapter) => {
  using backend = await openWebGpu(adapter, UNTIMED, SMALL);
  assert.equal(backend.maxBindingWords, SMALL.maxBindingWords);
  const table = { rows: 50, width: 72, tableRows: 301 };
  const layer = { rows: 5, inputs: 136, sections: [132, 44, 44], rank: 16, bias: true };
  const cases = [
    gatherCase(table),
    gatherCase({ ...table, format: "bf16" }),
    gatherBackwardCase(table),
    matmulCase({ layout: "nt", format: "f16", m: 3, n: 300, k: 72, accumulate: true }),
    matmulCase({ layout: "nt", format: "bf16", m: 11, n: 301, k: 72, accumulate: false }),
    matmulCase({ layout: "nn", format: "bf16", m: 11, n: 72, k: 301, accumulate: false }),
    linearCase({ ...layer, inputs: 72, format: "bf16", sampling: "normed", residual: "y" }),
    linearCase({ ...layer, format: "bf16", residual: "apart" }),
    linearBackwardCase({ ...layer, format: "f32", trained: true }),
    adamWCase({ length: 20_004, step: 7, maxNorm: 1 }),
  ];
  for (const testCase of cases) await checkCase(backend, testCase);
});

testOnWebGpu("products of random shapes are right under a small binding limit", async (adapter) => {
  using backend = await openWebGpu(adapter, UNTIMED, { maxBindingWords: 512 });
  const size = fc.integer({ min: 1, max: 90 });
  const shapes = fc.record({
    layout: fc.constantFrom("nt", "nn", "tn"),
    m: size.map((m) => m + 8),
    n: size,
    k: size,
    accumulate: fc.boolean(),
  });
  await fc.assert(
    fc.asyncProperty(shapes, async (shape) => void await checkCase(backend, matmulCase(shape))),
    { seed: 1, numRuns: 20 },
  );
});

testOnWebGpu(
  "an array that is not large and cannot be bound is refused by name",
  async (adapter) => {
    using backend = await openWebGpu(adapter, UNTIMED, SMALL);
    await assert.rejects(runCase(backend, gatherCase({ rows: 100, width: 72, tableRows: 3 })), {
      name: "InputError",
      message: /gather's out.*maxStorageBufferBindingSize/,
    });
  },
);

testOnWebGpu(
  "an array longer than any binding is written, copied, cleared and read",
  async (adapter) => {
    using backend = await openWebGpu(adapter, UNTIMED, SMALL);
    using scope = new Scope(backend);
    const data = new Uint32Array(2 ** 21 + 7).map((_, i) => i), cleared = 2 ** 20 + 3;
    const copy = scope.allocate(data.length);
    backend.copy(scope.upload(data), copy);
    backend.clear(backend.view(copy, 64, cleared));
    const [contents] = await backend.read([copy]);
    assert.deepEqual(new Uint32Array(contents), data.fill(0, 64, 64 + cleared));
  },
);

testOnWebGpu("a path of 12,000 keys is walked to its end", async (adapter) => {
  using backend = await openWebGpu(adapter, UNTIMED);
  const heads = { heads: 2, kvHeads: 1, headDim: 128, roots: 1 };
  await checkCase(backend, attentionCase({ ...heads, rows: 24, slots: 12_000, depth: 12_000 }));
});

testOnWebGpu("rows that take several dispatches are all attended to", async (adapter) => {
  using backend = await openWebGpu(adapter, UNTIMED);
  const shape = { rows: 24_001, heads: 4, kvHeads: 2, headDim: 16, depth: 3, roots: 7 };
  await checkCase(backend, attentionBackwardCase(shape));
  assert.ok(backend.usage.dispatches > 4, `only ${backend.usage.dispatches} dispatches`);
});

testOnWebGpu("a launch that is cut into dispatches gives the same bits", async (adapter) => {
  using whole = await openWebGpu(adapter, UNTIMED);
  using cut = await openWebGpu(await requestAdapter(), UNTIMED, { maxWork: 2 ** 14 });
  const heads = { heads: 4, kvHeads: 2, headDim: 16 };
  const policies = { rows: 7, columns: 301, temperature: 1, allow: "mixed" } as const;
  const cases = [
    attentionBackwardCase({ ...heads, rows: 131, depth: 83, roots: 2 }),
    decodingCase({ ...heads, rows: 19, prompt: 150, depth: 20 }),
    matmulCase({ layout: "nt", m: 67, n: 72, k: 36, accumulate: true }),
    linearCase({ rows: 8, inputs: 68, sections: [132, 132], format: "f32", sampling: "normed" }),
    policyLossCase({ ...policies, objective: "clipped" }),
    sampleCase({ ...policies, topK: 5, topP: 0.9 }),
  ];
  for (const testCase of cases) {
    const countExtra = () => cut.usage.dispatches - whole.usage.dispatches, before = countExtra();
    assert.deepEqual(await checkCase(cut, testCase), await runCase(whole, testCase));
    assert.ok(countExtra() > before, `${testCase.name} was not cut`);
  }
});

testOnWebGpu("a loop that the adapter cuts short is an error, not a wrong sum", async (adapter) => {
  using backend = await openWebGpu(adapter, UNTIMED);
  const check = (rows: number) =>
    checkCase(backend, gatherBackwardCase({ rows, width: 4, tableRows: 1 }));
  await check(65_000);
  if (!adapter.info.description.includes("llvmpipe")) return void await check(70_000);
  await assert.rejects(check(70_000), { name: "InputError", message: /65,535 iterations/ });
});
