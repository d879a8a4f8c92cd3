/** The source that a GPU gets, compiled by Tint and run on Dawn within WebGPU's default limits. */

import assert from "node:assert/strict";
import { type Case, OUTPUTS } from "../../kernels/cases/case.ts";
import { matmulCase } from "../../kernels/cases/layers.ts";
import { AWKWARD_CASES } from "../../kernels/cases/table.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";
import * as shaders from "../../kernels/webgpu/shaders.ts";
import { checkCase } from "../kernels/check.ts";
import { LARGE_POLICIES, SLICED_LAYERS } from "./cases.ts";
import { requestDawnAdapter, testOnDawn } from "./dawn.ts";
import { collectSources } from "./variants.ts";

/** Tint's or Dawn's objection to a pipeline, if there is one. */
async function findObjection(device: GPUDevice, code: string): Promise<string | undefined> {
  device.pushErrorScope("validation");
  const module = device.createShaderModule({ code });
  device.createComputePipeline({ layout: "auto", compute: { module } });
  return (await device.popErrorScope())?.message;
}

testOnDawn("every variant is valid WGSL, and fits the default limits", async () => {
  const adapter = await requestDawnAdapter("null");
  const device = await adapter.requestDevice({ requiredFeatures: ["subgroups"] });
  using cleanUp = new DisposableStack();
  cleanUp.defer(() => device.destroy());
  const sources = await collectSources();
  assert.deepEqual(
    new Set([...sources.keys()].map((label) => label.split(" ")[0])),
    new Set(Object.values(shaders).map(({ name }) => name)),
  );
  for (const [label, code] of sources) {
    assert.equal(await findObjection(device, code), undefined, label);
    // A pipeline's own layout holds every declared buffer, and "auto" only those that are used.
    assert.ok(code.match(/var<storage/g)!.length <= 8, `${label} has too many storage buffers`);
  }

  const [, code] = [...sources].find(([label]) => label.startsWith("attention "))!;
  const divergent = code.replace("if job < params.endJob", "if lane < params.endJob");
  assert.match(await findObjection(device, divergent) ?? "", /uniform control flow/);
  const oversized = code.replace("array<u32, OWNED>", "array<u32, 4096>");
  assert.match(await findObjection(device, oversized) ?? "", /workgroup storage/);
});

for (const kernel of Object.keys(OUTPUTS)) {
  testOnDawn(`${kernel} matches float64`, async () => {
    using backend = await openWebGpu(await requestDawnAdapter(), { matmul: "register-4x4" });
    assert.equal(backend.variants.sums, "subgroups");
    for (const testCase of AWKWARD_CASES) {
      if (testCase.kernel === kernel) await checkCase(backend, testCase);
    }
  });
}

testOnDawn("the variants that the table leaves out match float64", async () => {
  const product = matmulCase({
    layout: "nt",
    format: "bf16",
    m: 67,
    n: 72,
    k: 544,
    accumulate: true,
  });
  const others: [Record<string, string>, Case[]][] = [
    [{ matmul: "register-8x8", sums: "tree" }, [product, ...SLICED_LAYERS]],
    [{ matmul: "shared-32x32" }, [product, ...LARGE_POLICIES]],
    [{ matmul: "shared-64x64" }, [product]],
  ];
  for (const [variants, cases] of others) {
    using backend = await openWebGpu(await requestDawnAdapter(), variants);
    for (const testCase of cases) await checkCase(backend, testCase);
  }
});
