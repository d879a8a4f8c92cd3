/** The `webgpu` backend: the kernels of `../wgsl/` on one device. */

import { InputError } from "../../errors.ts";
import type { Backend } from "../backend.ts";
import { Batch } from "./batch.ts";
import { Device } from "./device.ts";
import { kernelsOn } from "./kernels.ts";
import { Launcher } from "./launcher.ts";
import { MATMUL_VARIANTS } from "./matmul.ts";
import { Memory } from "./memory.ts";
import { fastestMatmul } from "./tune.ts";

/** Opens the adapter's device. Unless `variants` names the matmul to use, each one is timed. */
export async function openWebGpu(
  adapter: GPUAdapter,
  variants: Readonly<Record<string, string>> = {},
): Promise<Backend> {
  if (variants.matmul !== undefined && !Object.hasOwn(MATMUL_VARIANTS, variants.matmul)) {
    const known = Object.keys(MATMUL_VARIANTS).join(", ");
    throw new InputError(`Unknown matmul variant "${variants.matmul}". The variants are ${known}.`);
  }
  const { description, vendor, isFallbackAdapter } = adapter.info;
  using untilOpen = new DisposableStack();
  const device = untilOpen.use(await Device.open(adapter));
  const batch = new Batch(device);
  const memory = new Memory(device, batch);
  const launcher = new Launcher(device, batch, memory);
  const matmul = variants.matmul ?? await fastestMatmul(launcher, memory, isFallbackAdapter);
  untilOpen.move();

  return {
    name: "webgpu",
    device: description || vendor,
    variants: { matmul },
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
