import assert from "node:assert/strict";
import { BUILT_IN, randomDecoder } from "../../bench/support/random_model.ts";
import { BindGroups } from "../../kernels/webgpu/bind_groups.ts";
import { Sampler } from "../../models/sampler.ts";
import { ROOT } from "../../models/tree.ts";
import { openWithDevice, testOnWebGpu } from "../support/backends.ts";

/** A cache on a mock device, whose bind groups are their descriptors. */
function mockBindGroups() {
  const gpu = { createBindGroup: (made: unknown) => made, createBindGroupLayout: () => ({}) };
  const groups = new BindGroups(gpu as unknown as GPUDevice);
  const layout = groups.findOrCreateLayout([{ binding: 1, visibility: 4 }]);
  return (buffer: object, offset: number, size: number) =>
    groups.get(layout, [{ buffer: buffer as GPUBuffer, offset, size }]);
}

Deno.test("a bind group is reused only for the same buffer, offset and size", () => {
  const get = mockBindGroups(), buffer = {}, first = get(buffer, 0, 16);
  assert.equal(get(buffer, 0, 16), first);
  // The last has the same hash as the first.
  const others = [
    get({}, 0, 16),
    get(buffer, 256, 16),
    get(buffer, 0, 32),
    get(buffer, 2 ** 32, 16),
  ];
  assert.equal(new Set([first, ...others]).size, 5);
});

Deno.test("bind groups are not kept without end", () => {
  const get = mockBindGroups(), buffer = {}, first = get(buffer, 0, 16);
  for (let i = 1; i < 10_000; i++) get(buffer, 256 * i, 16);
  assert.notEqual(get(buffer, 0, 16), first);
});

testOnWebGpu("decoding makes few bind groups", async (adapter) => {
  const opened = await openWithDevice(adapter, { matmul: "register-4x4" });
  using backend = opened.backend;
  const { device } = opened, create = device.createBindGroup.bind(device);
  let made = 0;
  device.createBindGroup = (group) => (made++, create(group));
  const decoder = randomDecoder(backend, { ...BUILT_IN, layers: 12 }, "bf16");
  using sampler = new Sampler(decoder, { temperature: 1, topK: 0, topP: 1 });
  const node = sampler.tree.extend(ROOT, [1, 2]);
  await sampler.sample([{ node, key: 0, counter: 0, maxTokens: 32 }]);
  const { dispatches } = backend.usage;
  assert.ok(made < dispatches / 3, `${made} groups for ${dispatches} dispatches`);
});
