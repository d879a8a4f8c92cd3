/** The `webgpu` backend: the kernels of `../wgsl/` on one device. */

import type { Backend } from "../backend.ts";
import { Batch } from "./batch.ts";
import { Device } from "./device.ts";
import { kernelsOn } from "./kernels.ts";
import { Launcher } from "./launcher.ts";
import { createView, Memory } from "./memory.ts";
import { Mirrors } from "./mirrors.ts";
import { MATMUL_VARIANTS } from "./tilings.ts";
import { fastestMatmul } from "./tune.ts";
import { remembered } from "./tune_cache.ts";
import { knownVariants } from "./variants.ts";

/**
 * Opens the adapter's device. Unless `variants` names the matmul to use, each one is timed.
 * `maxBindingWords` lowers the adapter's limit, so that small arrays can stand in for large ones.
 */
export async function openWebGpu(
  adapter: GPUAdapter,
  variants: Readonly<Record<string, string>> = {},
  { maxBindingWords = Infinity } = {},
): Promise<Backend> {
  const { description, vendor, isFallbackAdapter: isSoftware } = adapter.info;
  const chosen = knownVariants(variants);
  const { reads = isSoftware ? "textures" : "buffers", teams = isSoftware ? "narrow" : "wide" } =
    chosen;

  using cleanUpOnFailure = new DisposableStack();
  const device = cleanUpOnFailure.use(await Device.open(adapter));
  const batch = new Batch(device);
  const memory = new Memory(device, batch);
  const mirrors = reads === "textures" ? new Mirrors(device, batch) : undefined;
  const launcher = new Launcher(device, batch, memory, { mirrors, maxBindingWords, isSoftware });
  const matmul = chosen.matmul ??
    await remembered(adapter.info, reads, () => fastestMatmul(launcher, isSoftware));
  cleanUpOnFailure.move();

  return {
    name: "webgpu",
    device: description || vendor,
    variants: { matmul, reads, teams },
    tokensPerRead: 16,
    maxBindingWords: launcher.maxBindingWords,
    maxArrayWords: memory.maxArrayWords,
    maxTotalBytes: Infinity,
    runtimeBytes: 270e6,
    isOnHost: false,
    deviceMemory: memory,
    usage: device.usage,
    ...kernelsOn(launcher, { tiling: MATMUL_VARIANTS[matmul], teams }),
    allocate: (length) => memory.allocate(length),
    release: (array) => memory.release(array),
    view: createView,
    write: (array, data) => memory.write(array, data),
    read: (arrays) => memory.read(arrays),
    clear: (array) => memory.clear(array),
    copy: (source, target, span) => memory.copy(source, target, span),
    [Symbol.dispose]: () => device[Symbol.dispose](),
  };
}
