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

/** What native code may rely on here, found without the code under test. */
function describeProcessor(): string {
  const { os, arch } = Deno.build;
  if (arch !== "x86_64" || os === "darwin") return "";
  // Windows has no such file, and every machine that runs its tests has AVX2.
  return os === "linux" ? Deno.readTextFileSync("/proc/cpuinfo") : "avx2";
}
const processor = describeProcessor();

/** The native f32 builds that this host can run, fastest first, and then "wasm". */
export const INSTRUCTIONS = Object.entries({ avx512: /\bavx512vl\b/, avx2: /\bavx2\b/, wasm: /^/ })
  .filter(([, flag]) => flag.test(processor)).map(([name]) => name);

/** The build with bf16 products. */
export const BF16 = "avx512bf16";
export const HAS_BF16 = /\bavx512_bf16\b/.test(processor);
export const ALL_INSTRUCTIONS = HAS_BF16 ? [...INSTRUCTIONS, BF16] : INSTRUCTIONS;
/** What the precision `auto` must choose. */
export const AUTO_INSTRUCTIONS = HAS_BF16 && /AuthenticAMD/.test(processor)
  ? BF16
  : INSTRUCTIONS[0];

/** Opens the cpu backend on these instructions, and never on others in their place. */
export async function openInstructions(instructions: string, threads?: number): Promise<Backend> {
  const backend = await openCpu({ threads, precision: "auto", variants: { instructions } });
  if (backend.variants.instructions === instructions) return backend;
  backend[Symbol.dispose]();
  throw new Error(`wanted ${instructions}, and got ${backend.device}`);
}

/** As `testOnBackends`, with the cpu backend once for each of `ALL_INSTRUCTIONS`. */
export function testOnAllPaths(name: string, test: (backend: Backend) => void | Promise<void>) {
  testOnBackends(name, test);
  for (const instructions of ALL_INSTRUCTIONS.slice(1)) {
    Deno.test(`${name} [cpu, ${instructions}]`, async () => {
      using backend = await openInstructions(instructions);
      await test(backend);
    });
  }
}
