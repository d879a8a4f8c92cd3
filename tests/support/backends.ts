/** Registers tests once per backend. Each name ends in its backend's, so `--filter cpu` works. */

import type { Backend } from "../../kernels/backend.ts";
import { findAdapter, openBackend } from "../../kernels/open.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";

const hasAdapter = Boolean(await findAdapter());

/** A fresh adapter: each can open only one device. */
export async function requestAdapter(): Promise<GPUAdapter> {
  const adapter = await findAdapter();
  if (!adapter) throw new Error("No WebGPU adapter. On Debian, install mesa-vulkan-drivers.");
  return adapter;
}

/** Opens a backend, and hands back the device inside it too. */
export async function openWithDevice(adapter: GPUAdapter, variants: Backend["variants"]) {
  const requestDevice = adapter.requestDevice.bind(adapter);
  let device!: GPUDevice;
  adapter.requestDevice = async (descriptor) => device = await requestDevice(descriptor);
  return { backend: await openWebGpu(adapter, variants), device };
}

/** A test that needs an adapter. Without one it is skipped, except in CI, where it fails. */
export function testOnWebGpu(name: string, test: (adapter: GPUAdapter) => void | Promise<void>) {
  const ignore = !hasAdapter && Deno.env.get("CI") !== "true";
  Deno.test({
    name: `${name} [webgpu${ignore ? ": skipped, no adapter" : ""}]`,
    ignore,
    fn: async () => await test(await requestAdapter()),
  });
}

/** Timed by the first test that opens the adapter, and reused by the rest. */
let variants: Backend["variants"] | undefined;

export function testOnBackends(name: string, test: (backend: Backend) => void | Promise<void>) {
  Deno.test(`${name} [cpu]`, async () => {
    using backend = await openBackend({ backend: "cpu" });
    await test(backend);
  });
  testOnWebGpu(name, async () => {
    using backend = await openBackend({ backend: "webgpu" }, variants);
    variants = backend.variants;
    await test(backend);
  });
}
