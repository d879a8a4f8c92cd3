/** Registers tests once per backend. Each name ends in its backend's, so `--filter cpu` works. */

import type { Backend } from "../../kernels/backend.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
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

/** The `instructions` that this host must be able to run, found without the code under test. */
function listInstructions(): string[] {
  const { os, arch } = Deno.build;
  if (arch !== "x86_64" || os === "darwin") return ["wasm"];
  // Windows has no such file, and every machine that runs its tests has AVX2.
  const flags = os === "linux" ? Deno.readTextFileSync("/proc/cpuinfo") : "avx2";
  const needs = { avx512: /\bavx512vl\b/, avx2: /\bavx2\b/, wasm: /^/ };
  return Object.entries(needs).filter(([, flag]) => flag.test(flags)).map(([name]) => name);
}

/** The native builds that this host can run, fastest first, and then "wasm". */
export const INSTRUCTIONS = listInstructions();

/** Opens the cpu backend on these instructions, and never on others in their place. */
export async function openInstructions(instructions: string, threads?: number): Promise<Backend> {
  const backend = await openCpu({ threads, variants: { instructions } });
  if (backend.variants.instructions === instructions) return backend;
  backend[Symbol.dispose]();
  throw new Error(`wanted ${instructions}, and got ${backend.device}`);
}

/** As `testOnBackends`, with the cpu backend once for each of `INSTRUCTIONS`. */
export function testOnAllPaths(name: string, test: (backend: Backend) => void | Promise<void>) {
  testOnBackends(name, test);
  for (const instructions of INSTRUCTIONS.slice(1)) {
    Deno.test(`${name} [cpu, ${instructions}]`, async () => {
      using backend = await openInstructions(instructions);
      await test(backend);
    });
  }
}
