/** How much the kernels load from storage at Qwen3-0.6B's shapes, counted as they run. */

import assert from "node:assert/strict";
import { attentionBackwardCase, decodingCase } from "../../kernels/cases/attention.ts";
import type { Case, KernelName } from "../../kernels/cases/case.ts";
import { sampleCase } from "../../kernels/cases/learning.ts";
import { callKernel, uploadArgs } from "../../kernels/cases/run.ts";
import { Scope } from "../../kernels/scope.ts";
import { openWithDevice, testOnWebGpu } from "../support/backends.ts";
import { countLoads } from "./load_counter.ts";

/** One of Qwen3-0.6B's eight key heads. Each has teams of its own, so all load the same. */
const HEADS = { heads: 2, kvHeads: 1, headDim: 128 };

/** Opens a backend whose `measure` gives the bytes that each of some kernels loads for a case. */
async function openCounting(adapter: GPUAdapter) {
  const { backend, device } = await openWithDevice(adapter, { matmul: "register-4x4" });
  const readLoadedBytes = countLoads(device);
  async function measure(testCase: Case, kernels: KernelName[]): Promise<number[]> {
    using scope = new Scope(backend);
    const args = uploadArgs(scope, testCase.build()), bytes = [];
    for (const kernel of kernels) {
      callKernel(backend, kernel, args);
      await backend.read([]);
      bytes.push(await readLoadedBytes());
    }
    return bytes;
  }
  return { measure, [Symbol.dispose]: () => backend[Symbol.dispose]() };
}

/** The FLOP of one product of every query with the keys on its path. Masked ones do not count. */
function countProductFlop(testCase: Case): number {
  const { positions } = testCase.build() as { positions: Uint32Array };
  return 2 * HEADS.heads * HEADS.headDim *
    positions.reduce((sum, position) => sum + position + 1, 0);
}

testOnWebGpu("attention does at least 8 FLOP per byte loaded, both ways", async (adapter) => {
  using counting = await openCounting(adapter);
  // A path of 1,000 tokens, and branches from it.
  const tree = attentionBackwardCase({ ...HEADS, rows: 1400, depth: 1000, roots: 1 });
  const [forward, backward] = await counting.measure(tree, ["attention", "attentionBackward"]);
  // The backward pass needs four products. Those that rebuild the weights are not counted.
  const intensities = [2 * countProductFlop(tree) / forward, 4 * countProductFlop(tree) / backward];
  console.log(`FLOP per byte, forward and backward: ${intensities.map((x) => x.toFixed(1))}`);
  // A team of 64 heads cannot pass 32, so more would mean that loads were missed.
  assert.ok(intensities.every((intensity) => intensity >= 8 && intensity < 32));
});

testOnWebGpu("a group that decodes loads its common prefix once", async (adapter) => {
  using counting = await openCounting(adapter);
  const step = decodingCase({ ...HEADS, rows: 8, prompt: 1000, depth: 16 });
  const [bytes] = await counting.measure(step, ["attention"]);
  const prefixes = bytes / (1000 * 2 * HEADS.headDim * 4);
  console.log(`8 rows load their prefix's size ${prefixes.toFixed(1)} times`);
  assert.ok(prefixes >= 1 && prefixes < 2);
});

testOnWebGpu("sampling passes over a large vocabulary at most 13 times", async (adapter) => {
  using counting = await openCounting(adapter);
  const policies = { rows: 4, columns: 151_936, temperature: 0.7, allow: "all" } as const;
  for (const [topK, topP, most] of [[0, 1, 5], [20, 0.8, 13]]) {
    const [bytes] = await counting.measure(sampleCase({ ...policies, topK, topP }), ["sample"]);
    const passes = bytes / (4 * policies.rows * policies.columns);
    console.log(`top-k ${topK}, top-p ${topP}: ${passes.toFixed(1)} passes`);
    assert.ok(passes >= 4 && passes <= most);
  }
});
