/** How the WebGPU backend fails: with a clear error, never with a panic or a wrong result. */

import assert from "node:assert/strict";
import { compareBackends } from "../../kernels/cases/compare.ts";
import { openBackend } from "../../kernels/open.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";
import { Batch } from "../../kernels/webgpu/batch.ts";
import { Device } from "../../kernels/webgpu/device.ts";
import { Launcher } from "../../kernels/webgpu/launcher.ts";
import { Memory } from "../../kernels/webgpu/memory.ts";
import { InputError } from "../../util/errors.ts";
import { openWithDevice, testOnWebGpu } from "../support/backends.ts";

const UNTIMED = { matmul: "register-4x4" };

testOnWebGpu("comparing backends singles out a wrong kernel", async (adapter) => {
  using cpu = await openBackend({ backend: "cpu" });
  using webgpu = await openWebGpu(adapter, UNTIMED);
  const comparisons = await compareBackends(
    { ...webgpu, swiglu: (args) => webgpu.swiglu({ ...args, width: 4 }) },
    cpu,
  );
  const failed = comparisons.filter(({ ok }) => !ok).map(({ name }) => name);
  assert.deepEqual(failed, ["swiglu rows=67 width=132"]);
});

testOnWebGpu("an array past the adapter's limit is refused by name", async (adapter) => {
  using backend = await openWebGpu(adapter, UNTIMED);
  assert.throws(
    () => backend.allocate(backend.maxArrayWords + 1),
    (error) => error instanceof InputError && error.message.includes("maxBufferSize"),
  );
});

testOnWebGpu("transfers that do not fit are thrown, not left to panic", async (adapter) => {
  using backend = await openWebGpu(adapter, UNTIMED);
  const array = backend.allocate(3);
  assert.throws(() => backend.write(array, new Float32Array(4)), RangeError);
  assert.throws(() => backend.copy(backend.allocate(4), array), RangeError);
  assert.throws(() => backend.view(array, 0, 4), RangeError);
  assert.throws(() => backend.view(array, 1, 1), /multiple of 64/);
});

testOnWebGpu("a shader that does not compile is thrown", async (adapter) => {
  using device = await Device.open(adapter);
  const batch = new Batch(device);
  const memory = new Memory(device, batch);
  const shader = {
    name: "broken",
    sources: ["struct Params {} fn run(job: u32, lane: u32) { missing(); }"],
  };
  new Launcher(device, batch, memory).launch(shader, { jobs: 1 });
  await assert.rejects(memory.read([memory.allocate(1)]), /WebGPU error.*missing/s);
});

testOnWebGpu("a validation error is thrown, and no later read succeeds", async (adapter) => {
  using backend = await openWebGpu(adapter, UNTIMED);
  const array = backend.allocate(8);
  await assert.rejects(async () => {
    backend.swiglu({ gateUp: array, out: array, rows: 1, width: 4 });
    await backend.read([array]);
  }, /WebGPU error/);
  await assert.rejects(backend.read([array]), /WebGPU error/);
});

testOnWebGpu("a lost device is thrown", async (adapter) => {
  const { backend, device } = await openWithDevice(adapter, UNTIMED);
  const array = backend.allocate(4);
  device.destroy();
  await assert.rejects(backend.read([array]), /device was lost/);
});

testOnWebGpu("closing the backend rejects a read that is under way", async (adapter) => {
  const backend = await openWebGpu(adapter, UNTIMED);
  const reading = backend.read([backend.allocate(4)]);
  backend[Symbol.dispose]();
  await assert.rejects(reading, /closed/);
});
