/** The memory half of `Backend`: arrays in pooled buffers, and transfers to and from the host. */

import { InputError } from "../../util/errors.ts";
import {
  type DeviceArray,
  type DeviceMemory,
  type Span,
  spanOf,
  VIEW_ALIGNMENT,
} from "../backend.ts";
import type { Batch } from "./batch.ts";
import type { Device } from "./device.ts";
import { BufferPool, largestBufferBytes } from "./pool.ts";
import { probeFreeBytes } from "./probe.ts";

const WORD_BYTES = 4;
const QUAD_BYTES = 16;
/** A transfer is staged in pieces of this size, each of which is freed by itself. */
const TRANSFER_BYTES = 2 ** 22;

interface GpuArray extends DeviceArray {
  readonly buffer: GPUBuffer;
  readonly byteOffset: number;
}

/** Returns an array's binding. Its size is a positive multiple of 16 bytes, which the buffer has. */
export function toBinding(array: DeviceArray): Required<GPUBufferBinding> {
  const { buffer, byteOffset, length } = array as GpuArray;
  return { buffer, offset: byteOffset, size: Math.max(1, Math.ceil(length / 4)) * QUAD_BYTES };
}

export function isSameArray(one: DeviceArray, other: DeviceArray): boolean {
  const [first, second] = [one as GpuArray, other as GpuArray];
  return first.buffer === second.buffer && first.byteOffset === second.byteOffset;
}

function requireRoom(array: DeviceArray, length: number): void {
  if (length > array.length) {
    throw new RangeError(`${length} words do not fit in an array of ${array.length}`);
  }
}

export function createView(array: DeviceArray, offset: number, length: number): DeviceArray {
  if (offset % VIEW_ALIGNMENT !== 0) {
    throw new RangeError(`A view's offset must be a multiple of ${VIEW_ALIGNMENT}, not ${offset}`);
  }
  requireRoom(array, offset + length);
  const { buffer, byteOffset } = array as GpuArray;
  // An empty view at the very end of a buffer could not be bound.
  const view: GpuArray = { buffer, byteOffset: length && byteOffset + offset * WORD_BYTES, length };
  return view;
}

/** One piece of a read: the staging buffer, and the host bytes that it fills. */
interface Staged {
  buffer: GPUBuffer;
  target: Uint8Array;
}

export class Memory implements DeviceMemory {
  readonly maxArrayWords: number;
  /** A flag that loop_check.wgsl sets if a software adapter has cut a kernel's loops short. */
  readonly cutOff: DeviceArray;
  readonly #storage: BufferPool;
  readonly #staging: BufferPool;
  readonly #allocated = new Set<DeviceArray>();

  constructor(private readonly device: Device, private readonly batch: Batch) {
    const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
    this.#storage = new BufferPool(device, batch, STORAGE | COPY_SRC | COPY_DST);
    this.#staging = new BufferPool(device, batch, MAP_READ | COPY_DST);
    this.maxArrayWords = largestBufferBytes(device.gpu) / WORD_BYTES;
    this.cutOff = this.allocate(1);
  }

  allocate(length: number): DeviceArray {
    if (length > this.maxArrayWords) {
      throw new InputError(
        `an array of ${length * WORD_BYTES} bytes is past this adapter's limit of ` +
          `${this.maxArrayWords * WORD_BYTES} bytes (maxBufferSize): ` +
          "use a smaller batch or model, or another backend",
      );
    }
    const buffer = this.#storage.take(length * WORD_BYTES);
    const array: GpuArray = { buffer, byteOffset: 0, length };
    this.#allocated.add(array);
    return array;
  }

  release(array: DeviceArray): void {
    if (!this.#allocated.delete(array)) throw new Error("Released a view, or an array twice");
    this.#storage.give((array as GpuArray).buffer);
  }

  write(array: DeviceArray, data: Float32Array | Uint32Array): void {
    requireRoom(array, data.length);
    const { buffer, byteOffset } = array as GpuArray;
    const bytes = new Uint8Array(data.buffer as ArrayBuffer, data.byteOffset, data.byteLength);
    // Deno panics on an empty write, which this loop never makes.
    for (let first = 0; first < bytes.length; first += TRANSFER_BYTES) {
      this.batch.write(buffer, byteOffset + first, bytes.subarray(first, first + TRANSFER_BYTES));
    }
  }

  /** Copies arrays to the host. The call waits for the device even with nothing to read. */
  async read(arrays: readonly DeviceArray[]): Promise<ArrayBuffer[]> {
    this.device.check();
    this.device.usage.reads++;
    const sources = [this.cutOff, ...arrays] as GpuArray[];
    const contents = sources.map(({ length }) => new ArrayBuffer(length * WORD_BYTES));
    const pieces = sources.flatMap((source, index) => this.#stage(source, contents[index]));
    using staged = new DisposableStack();
    staged.defer(() => {
      for (const { buffer } of pieces) this.#staging.give(buffer);
      this.#staging.trim(2 * TRANSFER_BYTES);
    });
    this.batch.submit();
    // Deno sleeps once for all the maps that are started together.
    const maps = pieces.map(({ buffer }) => buffer.mapAsync(GPUMapMode.READ));
    // No map may be pending when a failed read gives its buffers back.
    await this.device.confirm(Promise.allSettled(maps).then(() => Promise.all(maps)));
    for (const { buffer, target } of pieces) {
      target.set(new Uint8Array(buffer.getMappedRange(0, target.length)));
      buffer.unmap();
    }

    if (new Uint32Array(contents[0])[0] !== 0) {
      this.device.fail(
        "this software adapter cut a kernel's loops short, as it does after 65,535 iterations: " +
          "use a shorter context or a smaller batch, or the cpu backend",
        InputError,
      );
      this.device.check();
    }
    return contents.slice(1);
  }

  clear(array: DeviceArray): void {
    const { buffer, byteOffset, length } = array as GpuArray;
    if (length > 0) this.batch.clear(buffer, byteOffset, length * WORD_BYTES);
  }

  copy(source: DeviceArray, target: DeviceArray, span?: Span): void {
    const { from, to, length } = spanOf(source, target, span);
    const read = source as GpuArray, written = target as GpuArray;
    this.batch.copy(
      read.buffer,
      read.byteOffset + from * WORD_BYTES,
      written.buffer,
      written.byteOffset + to * WORD_BYTES,
      length * WORD_BYTES,
    );
  }

  async probe(bytes: number): Promise<number> {
    this.#storage.reset();
    // The driver frees a destroyed buffer only once the device is idle.
    await this.read([]);
    const held = this.#storage.busyBytes;
    const total = held + await probeFreeBytes(this.device.gpu, Math.ceil(bytes) - held);
    if (total < bytes) this.#storage.keepsSpare = false;
    return Math.min(bytes, total);
  }

  async recover(): Promise<void> {
    this.batch.submit();
    // The refused buffers have been released, so they are among the idle ones.
    this.#storage.reset();
    this.#staging.reset();
    this.#storage.keepsSpare = false;
    await this.device.gpu.queue.onSubmittedWorkDone();
    await this.device.forgetOutOfMemory();
  }

  #stage(source: GpuArray, contents: ArrayBuffer): Staged[] {
    const pieces: Staged[] = [];
    for (let first = 0; first < contents.byteLength; first += TRANSFER_BYTES) {
      const target = new Uint8Array(contents).subarray(first, first + TRANSFER_BYTES);
      const buffer = this.#staging.take(target.length);
      this.batch.copy(source.buffer, source.byteOffset + first, buffer, 0, target.length);
      pieces.push({ buffer, target });
    }
    return pieces;
  }
}
