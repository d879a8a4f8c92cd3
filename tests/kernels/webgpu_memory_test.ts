/** How much memory the WebGPU backend takes, and that it says so. */

import assert from "node:assert/strict";
import { RandomStream } from "../../kernels/random.ts";
import { Scope } from "../../kernels/scope.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";
import { OutOfMemoryError } from "../../util/errors.ts";
import { openWithDevice, requestAdapter, testOnWebGpu } from "../support/backends.ts";
import { installFakeGpu } from "../support/fake_gpu.ts";

const MIB = 2 ** 20;

/** Opens a backend, and keeps its own account of the buffers that it then makes. */
async function openAudited(adapter: GPUAdapter) {
  const variants = { matmul: "register-4x4" };
  const { backend, device } = await openWithDevice(adapter, variants);

  const audit = { bytes: 0, peakBytes: 0, created: 0 };
  function count<T extends { destroy(): undefined }>(resource: T, bytes: number): T {
    const destroy = resource.destroy.bind(resource);
    audit.created++;
    audit.peakBytes = Math.max(audit.peakBytes, audit.bytes += bytes);
    resource.destroy = () => (audit.bytes -= bytes, destroy());
    return resource;
  }
  const createBuffer = device.createBuffer.bind(device);
  device.createBuffer = (descriptor) => count(createBuffer(descriptor), descriptor.size);
  return { backend, audit };
}

testOnWebGpu("memory stays flat over thousands of steps of varying size", async (adapter) => {
  const opened = await openAudited(adapter), { audit } = opened;
  using backend = opened.backend;
  const random = new RandomStream(1);
  const [steps, longest] = [3000, 2 ** 20];
  for (let step = 1; step <= steps; step++) {
    using scope = new Scope(backend);
    // Sizes drift upwards, as transcripts do, so that old buffers stop being of use.
    const [gateUp, out] = [0, 0, 0].map(() =>
      scope.allocate(8 + Math.floor(longest * step / steps * (1 - random.float() / 8)))
    );
    backend.swiglu({ gateUp: backend.view(gateUp, 0, 8), out, rows: 1, width: 4 });
  }
  await backend.read([]);
  assert.ok(audit.peakBytes <= 3 * 4 * longest + 17 * MIB, `${audit.peakBytes} bytes were held`);
  assert.ok(audit.created < steps / 5, `${audit.created} buffers were created`);
});

testOnWebGpu("large weights are held once, and peakBytes counts everything", async (adapter) => {
  const opened = await openAudited(adapter), { audit } = opened;
  using backend = opened.backend;
  const [m, n, k] = [9, 2 ** 15 + 132, 2048], words = n * k / 2;
  const [a, b, c] = [m * k, words, m * n].map((length) => backend.allocate(length));
  backend.matmul({ layout: "nt", format: "bf16", a, b, c, m, n, k, accumulate: false });
  await backend.read([c]);
  assert.ok(audit.peakBytes < 4 * words + 24 * MIB, `${audit.peakBytes} bytes were held`);
  assert.ok(Math.abs(backend.usage.peakBytes - audit.peakBytes) < 1024);
});

testOnWebGpu("running out of memory is thrown, with what to change", async (adapter) => {
  const opened = await openWithDevice(adapter, { matmul: "register-4x4" });
  using backend = opened.backend;
  const { device } = opened, pop = device.popErrorScope.bind(device);
  device.popErrorScope = () => pop().then(() => new GPUOutOfMemoryError("not enough memory"));
  await assert.rejects(backend.read([backend.allocate(MIB)]), {
    name: "InputError",
    message: /ran out of memory with \d+ MiB.*smaller batch/,
  });
});

testOnWebGpu("a probe finds a card's size, and keeps none of it", async () => {
  using gpu = installFakeGpu({ capacity: 700 * MIB });
  using backend = await openWebGpu(await requestAdapter(), { matmul: "register-4x4" });
  backend.allocate(MIB);
  assert.equal(await backend.deviceMemory!.probe(300 * MIB), 300 * MIB);
  const found = await backend.deviceMemory!.probe(1024 * MIB);
  assert.ok(found > 690 * MIB && found <= 700 * MIB, `${found}`);
  assert.ok(gpu.counts.bytes < 5 * MIB);
  await backend.read([]);
});

testOnWebGpu("after a refused allocation, nothing is read until the backend recovers", async () => {
  using _gpu = installFakeGpu({ capacity: 8 * MIB });
  using backend = await openWebGpu(await requestAdapter(), { matmul: "register-4x4" });
  const kept = new Scope(backend).upload(Float32Array.of(1, 2, 3));
  await backend.read([]);
  // First an array is refused, and then only the buffer that would carry one to the host.
  for (const words of [4 * MIB, 1.25 * MIB]) {
    {
      using scope = new Scope(backend);
      await assert.rejects(backend.read([scope.zeros(words)]), OutOfMemoryError);
    }
    await assert.rejects(backend.read([kept]), OutOfMemoryError);
    await backend.deviceMemory!.recover();
    assert.deepEqual([...new Float32Array((await backend.read([kept]))[0])], [1, 2, 3]);
  }
});
