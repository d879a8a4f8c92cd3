/** A pool that reuses buffers. Deno frees one only when V8 collects it, and V8 does not know its size. */

import type { Batch } from "./batch.ts";
import type { Device } from "./device.ts";

const SMALLEST_BYTES = 256;
/**
 * Size classes are powers of two up to `COARSE_BYTES`, then 16 per doubling, then `WIDEST_STEP`
 * apart.
 */
const COARSE_BYTES = 2 ** 16;
const WIDEST_STEP = 2 ** 20;
/** An idle buffer serves a request that it exceeds by up to this share. */
const LOOSE_FIT = 1 / 8;
/** The pool may hold more than was ever in use at once, by this share or these bytes. */
const SPARE_SHARE = 1 / 32;
const SPARE_BYTES = 2 ** 24;

function roundUpToSizeClass(bytes: number): number {
  const power = 2 ** Math.ceil(Math.log2(Math.max(bytes, SMALLEST_BYTES)));
  if (power <= COARSE_BYTES) return power;
  const step = Math.min(power / 32, WIDEST_STEP);
  return Math.ceil(bytes / step) * step;
}

/** The longest buffer that a pool can make on this device. */
export function largestBufferBytes({ limits }: GPUDevice): number {
  return Math.floor(limits.maxBufferSize / WIDEST_STEP) * WIDEST_STEP;
}

export class BufferPool {
  /** The unused buffers, least recently used first. */
  readonly #idle: { buffer: GPUBuffer; size: number }[] = [];
  #idleBytes = 0;
  #busyBytes = 0;
  #peakBytes = 0;
  /** Whether the pool may hold more than was ever in use at once. */
  keepsSpare = true;

  constructor(
    private readonly device: Device,
    private readonly batch: Batch,
    private readonly usage: GPUBufferUsageFlags,
  ) {}

  /** The size of the buffers that are in use. */
  get busyBytes(): number {
    return this.#busyBytes;
  }

  take(bytes: number): GPUBuffer {
    const wanted = roundUpToSizeClass(bytes);
    let index = this.#idle.findLastIndex(({ size }) => size === wanted);
    if (index < 0) {
      index = this.#idle.findLastIndex(({ size }) =>
        size > wanted && size <= bytes * (1 + LOOSE_FIT)
      );
    }
    this.#busyBytes += this.#idle[index]?.size ?? wanted;
    this.#peakBytes = Math.max(this.#peakBytes, this.#busyBytes);
    if (index >= 0) return this.#removeIdle(index);

    // Sizes drift over a run, so buffers that nothing asks for any more must go.
    const spare = this.keepsSpare ? Math.max(SPARE_SHARE * this.#peakBytes, SPARE_BYTES) : 0;
    this.trim(this.#peakBytes + spare - this.#busyBytes);
    this.device.hold(wanted);
    return this.device.gpu.createBuffer({ size: wanted, usage: this.usage });
  }

  give(buffer: GPUBuffer): void {
    const { size } = buffer;
    this.#idle.push({ buffer, size });
    this.#idleBytes += size;
    this.#busyBytes -= size;
  }

  /** Frees idle buffers until they come to at most `bytes`. */
  trim(bytes: number): void {
    while (this.#idleBytes > bytes) {
      const stale = this.#removeIdle(0);
      this.batch.submitIfUsed(stale);
      this.device.hold(-stale.size);
      stale.destroy();
    }
  }

  /** Frees every idle buffer, and forgets how much was once in use. */
  reset(): void {
    this.trim(0);
    this.#peakBytes = this.#busyBytes;
  }

  #removeIdle(index: number): GPUBuffer {
    const [{ buffer, size }] = this.#idle.splice(index, 1);
    this.#idleBytes -= size;
    return buffer;
  }
}
