/** The `webgpu` backend: the kernels of `../wgsl/` on one device. */

import { InputError } from "../../errors.ts";
import type { Backend } from "../backend.ts";
import { Batch } from "./batch.ts";
import { Device } from "./device.ts";
import { kernelsOn } from "./kernels.ts";
import { Launcher } from "./launcher.ts";
import { MATMUL_VARIANTS } from "./matmul.ts";
import { Memory } from "./memory.ts";
import { Mirrors } from "./mirrors.ts";
import { fastestMatmul } from "./tune.ts";

const VARIANTS: Readonly<Record<string, readonly string[]>> = {
  matmul: Object.keys(MATMUL_VARIANTS),
  reads: ["buffers", "textures"],
};

function checkVariants(variants: Readonly<Record<string, string>>): void {
  for (const [kind, known] of Object.entries(VARIANTS)) {
    if (kind in variants && !known.includes(variants[kind])) {
      throw new InputError(
        `unknown ${kind} variant "${variants[kind]}": choose from ${known.join(", ")}`,
      );
    }
  }
}

/** Opens the adapter's device. Unless `variants` names the matmul to use, each one is timed. */
export async function openWebGpu(
  adapter: GPUAdapter,
  variants: Readonly<Record<string, string>> = {},
): Promise<Backend> {
  checkVariants(variants);
  const { description, vendor, isFallbackAdapter } = adapter.info;
  const reads = variants.reads ?? (isFallbackAdapter ? "textures" : "buffers");

  using untilOpen = new DisposableStack();
  const device = untilOpen.use(await Device.open(adapter));
  const batch = new Batch(device.gpu);
  const memory = new Memory(device, batch);
  const mirrors = reads === "textures" ? new Mirrors(device.gpu, batch) : undefined;
  const launcher = new Launcher(device, batch, memory, mirrors);
  const matmul = variants.matmul ?? await fastestMatmul(launcher, memory, isFallbackAdapter);
  untilOpen.move();

  return {
    name: "webgpu",
    device: description || vendor,
    variants: { matmul, reads },
    tokensPerRead: 16,
    ...kernelsOn(launcher, MATMUL_VARIANTS[matmul]),
    allocate: (length) => memory.allocate(length),
    release: (array) => memory.release(array),
    view: (array, offset, length) => memory.view(array, offset, length),
    write: (array, data) => memory.write(array, data),
    read: (arrays) => memory.read(arrays),
    clear: (array) => memory.clear(array),
    copy: (source, target) => memory.copy(source, target),
    [Symbol.dispose]: () => device[Symbol.dispose](),
  };
}
