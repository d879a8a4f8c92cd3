/** A backend and its arrays as users hold them: every use is checked before a kernel sees it. */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import type { Backend, DeviceArray } from "../backend.ts";
import { openBackend } from "../open.ts";

/** Which backend {@link openDevice} opens. */
export interface DeviceOptions {
  /** The default, `auto`, takes a hardware GPU if there is one, and otherwise `cpu`. */
  backend?: "auto" | "webgpu" | "cpu";
  /** For `cpu`. Default: one per core. The number never changes a result. */
  threads?: number;
}

/** A GPU, or the CPU's cores, to run kernels on. Disposal frees all its tensors and threads. */
export interface ComputeDevice extends Disposable {
  /** The backend that was opened. */
  readonly backend: "cpu" | "webgpu";
  /** The adapter's name or the thread count, for people to read. */
  readonly description: string;
  /** Copies numbers to the device, so that many calls can use them. */
  upload(data: Float32Array): DeviceTensor;
  /** Copies tensors back. On `webgpu` each call waits about 12 ms, however many it reads. */
  read(...tensors: DeviceTensor[]): Promise<Float32Array[]>;
}

/** A flat, row-major array of f32 on a device. Disposal frees its memory. */
export interface DeviceTensor extends Disposable {
  /** How many numbers it holds. */
  readonly length: number;
  /** Copies the numbers back, once the kernel that computes them has finished. */
  read(): Promise<Float32Array>;
}

/** A kernel's input: numbers that are uploaded for one call, or that are already on the device. */
export type TensorInput = Float32Array | DeviceTensor;

export class OwnedTensor implements DeviceTensor {
  readonly length: number;
  readonly #owner: OpenDevice;
  #array?: DeviceArray;

  constructor(owner: OpenDevice, array: DeviceArray) {
    this.length = array.length;
    this.#owner = owner;
    this.#array = array;
  }

  /** The memory of `tensor`, which must be a live tensor of `device`. `label` starts an error. */
  static unwrap(tensor: unknown, device: OpenDevice, label: string): DeviceArray {
    if (!(tensor instanceof OwnedTensor)) throw new InputError(`${label} must be a DeviceTensor`);
    if (tensor.#owner !== device) {
      throw new InputError(`${label} is on another device: read it, and pass the numbers`);
    }
    if (!tensor.#array) throw new InputError(`${label} has been disposed of`);
    return tensor.#array;
  }

  async read(): Promise<Float32Array> {
    return (await this.#owner.read(this))[0];
  }

  [Symbol.dispose](): void {
    if (this.#array) this.#owner.release(this.#array);
    this.#array = undefined;
  }
}

export class OpenDevice implements ComputeDevice {
  readonly backend: Backend["name"];
  readonly description: string;
  #kernels?: Backend;

  constructor(kernels: Backend) {
    this.backend = kernels.name;
    this.description = kernels.device;
    this.#kernels = kernels;
  }

  /** The backend, unless it has been disposed of. `caller` starts the error. */
  requireBackend(caller: string): Backend {
    if (!this.#kernels) throw new InputError(`${caller}: the device has been disposed of`);
    return this.#kernels;
  }

  upload(data: Float32Array): DeviceTensor {
    const backend = this.requireBackend("upload");
    if (!(data instanceof Float32Array)) {
      throw new InputError("upload: data must be a Float32Array");
    }
    const array = backend.allocate(data.length);
    backend.write(array, data);
    return new OwnedTensor(this, array);
  }

  async read(...tensors: DeviceTensor[]): Promise<Float32Array[]> {
    const arrays = tensors.map((tensor, index) =>
      OwnedTensor.unwrap(tensor, this, `read: tensor ${index + 1}`)
    );
    return await this.readArrays("read", arrays);
  }

  /**
   * Reads the backend's own arrays. Disposing of the device during the wait is the caller's fault.
   */
  async readArrays(caller: string, arrays: readonly DeviceArray[]): Promise<Float32Array[]> {
    const buffers = await this.requireBackend(caller).read(arrays).catch((error: unknown) => {
      this.requireBackend(caller);
      throw error;
    });
    return buffers.map((buffer) => new Float32Array(buffer));
  }

  release(array: DeviceArray): void {
    this.#kernels?.release(array);
  }

  [Symbol.dispose](): void {
    this.#kernels?.[Symbol.dispose]();
    this.#kernels = undefined;
  }
}

const optionsSchema = z.strictObject({
  backend: z.enum(["auto", "webgpu", "cpu"]).default("auto"),
  threads: z.int().min(1).max(64).optional(),
});

/**
 * Opens a device for the kernels. Hold it with `using`: its threads keep the process alive until it
 * is disposed of.
 *
 * @example
 * ```ts
 * import { openDevice } from "../../mod.ts";
 *
 * using device = await openDevice({ backend: "cpu" });
 * using tensor = device.upload(Float32Array.of(1, 2, 3));
 * console.log(device.description, await tensor.read());
 * ```
 */
export async function openDevice(options: DeviceOptions = {}): Promise<ComputeDevice> {
  return new OpenDevice(await openBackend(validate(optionsSchema, options, "openDevice")));
}
