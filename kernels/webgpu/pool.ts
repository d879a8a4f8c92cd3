/** Reuses buffers. Deno frees one only when V8 collects it, and V8 does not know its size. */

import type { Batch } from "./batch.ts";

const SMALLEST_BYTES = 256;
/** Size classes are powers of two up to here, then eight per doubling, to waste less. */
const COARSE_BYTES = 2 ** 20;
const ALWAYS_KEPT_BYTES = 2 ** 24;

function sizeClassOf(bytes: number): number {
  const power = 2 ** Math.ceil(Math.log2(Math.max(bytes, SMALLEST_BYTES)));
  if (power <= COARSE_BYTES) return power;
  const step = power / 16;
  return Math.ceil(bytes / step) * step;
}

export class BufferPool {
  /** Longest idle first, with their sizes. */
  readonly #idle: { buffer: GPUBuffer; size: number }[] = [];
  #idleBytes = 0;
  #busyBytes = 0;
  #peakBytes = 0;

  constructor(
    private readonly gpu: GPUDevice,
    private readonly batch: Batch,
    private readonly usage: GPUBufferUsageFlags,
  ) {}

  take(bytes: number): GPUBuffer {
    const size = Math.min(sizeClassOf(bytes), this.gpu.limits.maxBufferSize);
    this.#busyBytes += size;
    this.#peakBytes = Math.max(this.#peakBytes, this.#busyBytes);
    const index = this.#idle.findLastIndex((entry) => entry.size === size);
    if (index >= 0) return this.#removeIdle(index);

    // Sizes drift over a run, so buffers that nothing asks for any more must go.
    while (this.#idleBytes > Math.max(this.#peakBytes, ALWAYS_KEPT_BYTES)) {
      const stale = this.#removeIdle(0);
      this.batch.settle(stale);
      stale.destroy();
    }
    return this.gpu.createBuffer({ size, usage: this.usage });
  }

  give(buffer: GPUBuffer): void {
    const { size } = buffer;
    this.#idle.push({ buffer, size });
    this.#idleBytes += size;
    this.#busyBytes -= size;
  }

  #removeIdle(index: number): GPUBuffer {
    const [{ buffer, size }] = this.#idle.splice(index, 1);
    this.#idleBytes -= size;
    return buffer;
  }
}
