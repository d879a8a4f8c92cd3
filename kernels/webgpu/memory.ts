/** The memory half of `Backend`: arrays in pooled buffers, and transfers to and from the host. */

import { InputError } from "../../errors.ts";
import { type DeviceArray, VIEW_ALIGNMENT } from "../backend.ts";
import type { Batch } from "./batch.ts";
import type { Device } from "./device.ts";
import { BufferPool } from "./pool.ts";

const WORD_BYTES = 4;
const QUAD_BYTES = 16;

interface GpuArray extends DeviceArray {
  readonly buffer: GPUBuffer;
  readonly byteOffset: number;
}

/** Rounded up to whole quads, which a pooled buffer always has room for, and never empty. */
export function bindingOf(array: DeviceArray): Required<GPUBufferBinding> {
  const { buffer, byteOffset, length } = array as GpuArray;
  return { buffer, offset: byteOffset, size: Math.max(1, Math.ceil(length / 4)) * QUAD_BYTES };
}

function requireRoom(array: DeviceArray, length: number): void {
  if (length > array.length) {
    throw new RangeError(`${length} words do not fit in an array of ${array.length}`);
  }
}

export class Memory {
  readonly #storage: BufferPool;
  readonly #staging: BufferPool;
  readonly #allocated = new Set<DeviceArray>();
  readonly #maxBytes: number;

  constructor(private readonly device: Device, private readonly batch: Batch) {
    const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
    this.#storage = new BufferPool(device.gpu, batch, STORAGE | COPY_SRC | COPY_DST);
    this.#staging = new BufferPool(device.gpu, batch, MAP_READ | COPY_DST);
    const { maxBufferSize, maxStorageBufferBindingSize } = device.gpu.limits;
    this.#maxBytes = Math.floor(Math.min(maxBufferSize, maxStorageBufferBindingSize) / QUAD_BYTES) *
      QUAD_BYTES;
  }

  allocate(length: number): DeviceArray {
    const bytes = length * WORD_BYTES;
    if (bytes > this.#maxBytes) {
      throw new InputError(
        `an array of ${bytes} bytes is past this adapter's limit of ${this.#maxBytes} bytes ` +
          "(maxStorageBufferBindingSize): use a smaller batch or model, or another backend",
      );
    }
    const array: GpuArray = { buffer: this.#storage.take(bytes), byteOffset: 0, length };
    this.#allocated.add(array);
    return array;
  }

  release(array: DeviceArray): void {
    if (!this.#allocated.delete(array)) throw new Error("Released a view, or an array twice");
    this.#storage.give((array as GpuArray).buffer);
  }

  view(array: DeviceArray, offset: number, length: number): DeviceArray {
    if (offset % VIEW_ALIGNMENT !== 0) {
      throw new RangeError(
        `A view's offset must be a multiple of ${VIEW_ALIGNMENT}, not ${offset}`,
      );
    }
    requireRoom(array, offset + length);
    const { buffer, byteOffset } = array as GpuArray;
    // An empty view at the very end of a buffer could not be bound.
    const view: GpuArray = {
      buffer,
      byteOffset: length && byteOffset + offset * WORD_BYTES,
      length,
    };
    return view;
  }

  write(array: DeviceArray, data: Float32Array | Uint32Array): void {
    requireRoom(array, data.length);
    if (data.length === 0) return; // Deno panics on an empty write.
    const { buffer, byteOffset } = array as GpuArray;
    this.batch.settle(buffer);
    this.device.gpu.queue.writeBuffer(buffer, byteOffset, data as Float32Array<ArrayBuffer>);
  }

  async read(arrays: readonly DeviceArray[]): Promise<ArrayBuffer[]> {
    this.device.check();
    const copies = (arrays as GpuArray[]).map(({ buffer, byteOffset, length }) => {
      const bytes = length * WORD_BYTES;
      const staging = this.#staging.take(bytes);
      this.batch.copy(buffer, byteOffset, staging, 0, bytes);
      return { staging, bytes };
    });
    this.batch.submit();
    // Deno sleeps once for all the maps that are started together.
    const maps = copies.map(({ staging }) => staging.mapAsync(GPUMapMode.READ));
    await this.device.confirm(Promise.all(maps));
    return copies.map(({ staging, bytes }) => {
      const contents = bytes > 0 ? staging.getMappedRange(0, bytes).slice(0) : new ArrayBuffer(0);
      staging.unmap();
      this.#staging.give(staging);
      return contents;
    });
  }

  clear(array: DeviceArray): void {
    const { buffer, byteOffset, length } = array as GpuArray;
    if (length > 0) this.batch.clear(buffer, byteOffset, length * WORD_BYTES);
  }

  copy(source: DeviceArray, target: DeviceArray): void {
    requireRoom(target, source.length);
    const [from, to] = [source as GpuArray, target as GpuArray];
    this.batch.copy(
      from.buffer,
      from.byteOffset,
      to.buffer,
      to.byteOffset,
      from.length * WORD_BYTES,
    );
  }
}
