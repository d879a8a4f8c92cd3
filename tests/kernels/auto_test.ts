/** What `auto` picks, on the real adapter presented as a hardware GPU. */

import assert from "node:assert/strict";
import { worstError } from "../../kernels/cases/compare.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { CHECK_TOLERANCE, listCheckCases } from "../../kernels/check_gpu.ts";
import { type ModelDescription, openBackend } from "../../kernels/open.ts";
import { testOnBackends, testOnWebGpu } from "../support/backends.ts";
import { type FakeGpuOptions, installFakeGpu } from "../support/fake_gpu.ts";
import { assertRefused } from "../support/folders.ts";
import { expectedResults } from "./reference.ts";

const MODEL: ModelDescription = {
  ...{ vocabulary: 300, width: 32, mlpWidth: 64, heads: 2, kvHeads: 1, headDim: 16 },
  ...{ format: "bf16", weights: 1e7, bytes: 2e7, largestBytes: 1e6 },
};

const installHardware = (faults?: FakeGpuOptions) =>
  installFakeGpu({ ...faults, isNewHardware: true });

async function openAuto(model = MODEL) {
  const warnings: string[] = [], onFallback = (message: string) => warnings.push(message);
  using backend = await openBackend({ backend: "auto", threads: 1 }, { matmul: "register-4x4" }, {
    model,
    onFallback,
  });
  return { name: backend.name, warnings };
}

testOnWebGpu("auto keeps a small model on cpu, without asking for an adapter", async () => {
  using gpu = installHardware();
  assert.deepEqual(await openAuto({ ...MODEL, weights: 1e6 }), { name: "cpu", warnings: [] });
  assert.equal(gpu.counts.adapters, 0);
});

testOnWebGpu("auto takes a correct GPU, and checks it once for each shape", async () => {
  using gpu = installHardware();
  assert.deepEqual(await openAuto(), { name: "webgpu", warnings: [] });
  const { shaders } = gpu.counts;
  assert.ok(shaders >= 17);
  // Opening a device may compile a shader or two, but no kernel is compiled again.
  assert.equal((await openAuto()).name, "webgpu");
  assert.ok(gpu.counts.shaders <= shaders + 2);

  gpu.editShader = () => "not WGSL";
  assert.equal((await openAuto({ ...MODEL, headDim: 24 })).name, "cpu");
});

testOnWebGpu("auto falls back from a GPU that gives wrong results, every time", async () => {
  using _gpu = installHardware({ editShader: (code) => code.replaceAll(/\bexp\(/g, "exp2(") });
  for (let time = 0; time < 2; time++) {
    const { name, warnings } = await openAuto();
    assert.equal(name, "cpu");
    assert.match(warnings.join(), /not the GPU \(Fake GPU\): its \w+ kernel gives wrong results/);
  }
});

testOnWebGpu("auto falls back from a GPU that cannot run the model, and says why", async () => {
  const limits = { maxStorageBuffersPerShaderStage: 4 };
  const cases: [FakeGpuOptions, Partial<ModelDescription>, RegExp][] = [
    [{ limits }, {}, /maxStorageBuffersPerShaderStage is 4, and the kernels need 8/],
    [{ capacity: 9.9e6 }, {}, /has 10 MB free, and the weights take 20 MB/],
    [{}, { largestBytes: 1e15 }, /allows arrays of \d+ MB/],
    [{ editShader: () => "not WGSL" }, {}, /WebGPU error/],
  ];
  for (const [faults, changes, reason] of cases) {
    using _gpu = installHardware(faults);
    const { name, warnings } = await openAuto({ ...MODEL, ...changes });
    assert.equal(name, "cpu");
    assert.match(warnings.join(), reason);
  }
  using _gpu = installHardware({ limits });
  await assertRefused(openBackend({ backend: "webgpu" }), /the kernels need 8/);
});

testOnBackends(
  "rounding over Qwen3's vocabulary is far from failing the check",
  async (backend) => {
    const cases = listCheckCases({ ...MODEL, vocabulary: 151_936 })
      .filter(({ kernel }) => kernel === "policyLoss" || kernel === "sample");
    for (const testCase of cases) {
      const { error } = worstError(await runCase(backend, testCase), expectedResults(testCase));
      assert.ok(error < CHECK_TOLERANCE / 4, `${testCase.name}: ${error}`);
    }
  },
);
