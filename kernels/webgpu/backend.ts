/** The `webgpu` backend: the kernels of `../wgsl/` on one device. */

import type { Backend } from "../backend.ts";
import { Batch } from "./batch.ts";
import { findCandidates } from "./candidates.ts";
import { Device } from "./device.ts";
import { kernelsOn } from "./kernels.ts";
import { Launcher, type LoweredLimits } from "./launcher.ts";
import { createView, Memory } from "./memory.ts";
import { findSubgroupDirective } from "./subgroups.ts";
import { MATMUL_VARIANTS } from "./tilings.ts";
import { type ChooseTiling, Tuner } from "./tune.ts";
import { openTuningCache } from "./tune_cache.ts";
import { knownVariants } from "./variants.ts";
import { WrittenIndices } from "./written_indices.ts";

/** Opens the adapter's device, with the given `variants` as far as it has them. */
export async function openWebGpu(
  adapter: GPUAdapter,
  variants: Readonly<Record<string, string>> = {},
  limits: LoweredLimits = {},
): Promise<Backend> {
  const { description, vendor } = adapter.info;
  const { matmul = "timed", sums: wantedSums = "subgroups" } = knownVariants(variants);

  using cleanUpOnFailure = new DisposableStack();
  const device = cleanUpOnFailure.use(await Device.open(adapter));
  const batch = new Batch(device);
  const memory = new Memory(device, batch);
  const subgroupDirective = await findSubgroupDirective(device.gpu);
  const sums = subgroupDirective === undefined ? "tree" : wantedSums;
  const dialect = { subgroupDirective, checksLoops: description.includes("llvmpipe") };
  const launcher = new Launcher(device, batch, memory, { ...limits, ...dialect });

  let tuner: Tuner | undefined;
  if (matmul === "timed") {
    const cache = openTuningCache(adapter.info);
    let tuning = await cache.read();
    if (!tuning) {
      await cache.write(tuning = { candidates: await findCandidates(launcher), fastest: {} });
    }
    tuner = new Tuner(device, batch, memory, tuning, cache);
  }
  const chooseTiling: ChooseTiling = tuner?.chooseTiling ??
    (() => ({ tiling: MATMUL_VARIANTS[matmul] }));
  const indices = new WrittenIndices();
  cleanUpOnFailure.move();

  return {
    name: "webgpu",
    device: description || vendor,
    variants: { matmul, sums },
    tokensPerRead: 16,
    maxBindingWords: launcher.maxBindingWords,
    maxArrayWords: memory.maxArrayWords,
    maxTotalBytes: Infinity,
    runtimeBytes: 270e6,
    isOnHost: false,
    deviceMemory: memory,
    usage: device.usage,
    ...kernelsOn(launcher, { chooseTiling, sums, indices }),
    allocate: (length) => memory.allocate(length),
    release: (array) => memory.release(array),
    view: createView,
    write(array, data) {
      memory.write(array, data);
      indices.record(array, data);
    },
    read: (arrays) => (tuner ?? memory).read(arrays),
    clear(array) {
      memory.clear(array);
      indices.record(array);
    },
    copy(source, target, span) {
      memory.copy(source, target, span);
      indices.record(target);
    },
    [Symbol.dispose]: () => device[Symbol.dispose](),
  };
}
