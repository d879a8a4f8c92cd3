/** Sampling's cutoffs, at a real vocabulary and where a histogram cannot tell options apart. */

import assert from "node:assert/strict";
import { type Case, defineCase, integers, unwritten } from "../../kernels/cases/case.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { openBackend } from "../../kernels/open.ts";
import type { RandomStream } from "../../kernels/random.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";
import { checkCase } from "../kernels/check.ts";
import { testOnWebGpu } from "../support/backends.ts";

const UNTIMED = { matmul: "register-4x4" };

function drawsCase(
  shape: { rows: number; columns: number; topK: number; topP: number },
  drawLogit: (random: RandomStream, column: number) => number,
): Case {
  const { rows, columns } = shape;
  return defineCase("sample", shape, (random) => ({
    ...shape,
    temperature: 1,
    logits: new Float32Array(rows * columns).map((_, i) => drawLogit(random, i % columns)),
    allowedStarts: new Uint32Array(rows + 1),
    allowed: new Uint32Array(0),
    draws: integers(2 * rows, () => random.int(2 ** 32)),
    chosen: new Uint32Array(rows),
    logProbs: unwritten(rows),
  }));
}

testOnWebGpu("sampling 151,936 columns draws what cpu draws", async (adapter) => {
  using gpu = await openWebGpu(adapter, UNTIMED);
  using cpu = await openBackend({ backend: "cpu" });
  for (const [topK, topP] of [[0, 1], [20, 0.8], [0, 0.9], [1000, 1]]) {
    const shape = { rows: 6, columns: 151_936, topK, topP };
    const testCase = drawsCase(shape, (random) => 4 * random.normal());
    assert.deepEqual((await runCase(gpu, testCase)).chosen, (await runCase(cpu, testCase)).chosen);
  }
});

testOnWebGpu("a cutoff parts gaps that differ only in their last bits", async (adapter) => {
  using backend = await openWebGpu(adapter, UNTIMED);
  for (const [topK, topP] of [[77, 1], [0, 0.5], [150, 0.7]]) {
    const shape = { rows: 4, columns: 301, topK, topP };
    const drawLogit = (random: RandomStream, column: number) =>
      column === 5 ? 0 : -1 - random.int(200) * 2 ** -23;
    await checkCase(backend, drawsCase(shape, drawLogit));
  }
});
