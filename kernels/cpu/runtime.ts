/** The memory and the threads that the cpu kernels run on. */

import { type DeviceArray, type Span, spanOf, VIEW_ALIGNMENT } from "../backend.ts";
import { type Heap, HEAP_BYTES, SPARE_BYTES } from "./heap.ts";
import {
  type KernelName,
  MAX_HALVINGS,
  MAX_TASKS,
  type Tasks,
  type ThreadPool,
} from "./threads.ts";

/** Multiply-adds below which handing a task to another thread costs more than it saves. */
const MIN_TASK_COST = 50_000;
/** Words below which the host moves memory faster than a kernel can start. */
const MIN_KERNEL_COPY = 512;

const ONE_TASK: Tasks = { count: 1, halvings: 0 };

/** The weight formats, numbered as in `assembly/formats.ts` and `native/simd.h`. */
export const FORMATS = { f32: 0, bf16: 1, f16: 2 };

class CpuArray implements DeviceArray {
  /** `isOwner` is false for a view, and for an array that has been released. */
  constructor(readonly address: number, readonly length: number, public isOwner = false) {}
}

function addressOf(array: DeviceArray): number {
  if (array instanceof CpuArray) return array.address;
  throw new TypeError("an array was not allocated by the cpu backend");
}

/** A view of an array from any word to its end. */
export function after(array: DeviceArray, offset: number): DeviceArray {
  return new CpuArray(addressOf(array) + offset * 4, array.length - offset);
}

/** The number of tasks for a sum. It fixes the rounding, so it never depends on the thread count. */
export function fixedTasks(elements: number): number {
  return Math.min(MAX_TASKS, Math.ceil(elements / 16384));
}

/** The WebAssembly heap as arrays, and the calls of kernels on them. */
export class WasmRuntime implements Disposable {
  readonly maxBindingWords = HEAP_BYTES / 4;
  readonly maxArrayWords = HEAP_BYTES / 4;
  readonly maxTotalBytes = HEAP_BYTES;
  readonly runtimeBytes = 100e6;
  readonly isOnHost = true;
  readonly usage = { dispatches: 0, reads: 0, peakBytes: 0 };

  constructor(private readonly heap: Heap, readonly pool: ThreadPool) {}

  /** Whether the kernels that have a native build run it. */
  get isNative(): boolean {
    return this.pool.native !== undefined;
  }

  allocate(length: number): DeviceArray {
    if (!(length >= 0)) throw new RangeError(`cannot allocate ${length} words`);
    const address = this.heap.allocate(length * 4);
    // The peak includes the gaps between arrays, as WebAssembly never gives memory back.
    this.usage.peakBytes = Math.max(
      this.usage.peakBytes,
      address + length * 4 - this.pool.endOfScratch,
    );
    return new CpuArray(address, length, true);
  }

  release(array: DeviceArray): void {
    const block = array as CpuArray;
    if (!block.isOwner) throw new Error("released an array that is not allocated");
    block.isOwner = false;
    this.heap.release(block.address, block.length * 4);
  }

  view(array: DeviceArray, offset: number, length: number): DeviceArray {
    const isInside = offset >= 0 && length >= 0 && offset + length <= array.length;
    if (!isInside || offset % VIEW_ALIGNMENT !== 0) {
      throw new RangeError(`cannot view ${length} words at ${offset} of ${array.length}`);
    }
    return new CpuArray(addressOf(array) + offset * 4, length);
  }

  /** An array's words in place, valid until the next allocation. */
  words(array: DeviceArray): Uint32Array {
    const start = addressOf(array) / 4;
    return this.heap.words.subarray(start, start + array.length);
  }

  write(array: DeviceArray, data: Float32Array | Uint32Array): void {
    const bits = data instanceof Uint32Array
      ? data
      : new Uint32Array(data.buffer, data.byteOffset, data.length);
    this.words(array).set(bits);
  }

  read(arrays: readonly DeviceArray[]): Promise<ArrayBuffer[]> {
    this.usage.reads++;
    return Promise.resolve(arrays.map((array) => this.words(array).slice().buffer));
  }

  clear(array: DeviceArray): void {
    if (array.length < MIN_KERNEL_COPY) this.words(array).fill(0);
    else this.run("copy", this.tasks(array.length / 4), undefined, array, array.length);
  }

  copy(source: DeviceArray, target: DeviceArray, span?: Span): void {
    const { from, to, length } = spanOf(source, target, span);
    const read = after(source, from), written = after(target, to);
    if (length < MIN_KERNEL_COPY) this.words(written).set(this.words(read).subarray(0, length));
    else this.run("copy", this.tasks(length * 4), read, written, length);
  }

  /** Enough tasks to even out the threads, if the work is worth sharing. */
  tasks(cost: number, perThread = 2): Tasks {
    const threads = this.pool.threads, worthwhile = Math.ceil(cost / MIN_TASK_COST);
    if (threads === 1 || worthwhile <= 1) return ONE_TASK;
    if (worthwhile < threads) return { count: worthwhile, halvings: 0 };
    const count = threads *
      Math.min(perThread, Math.floor(Math.min(worthwhile, MAX_TASKS) / threads));
    return { count, halvings: Math.min(MAX_HALVINGS, Math.floor(Math.log2(worthwhile / count))) };
  }

  /** Calls a kernel and waits for all its tasks. An absent array is passed as address 0. */
  run(
    kernel: KernelName,
    tasks: Tasks | number,
    ...args: (DeviceArray | number | boolean | undefined)[]
  ): void {
    const values = this.pool.args, heapBytes = this.heap.words.byteLength;
    for (let i = 0; i < args.length; i++) {
      const arg = args[i] ?? 0;
      if (typeof arg !== "object") values[i] = +arg;
      else if ((values[i] = addressOf(arg)) + arg.length * 4 > heapBytes - SPARE_BYTES) {
        throw new RangeError("an array belongs to another backend");
      }
    }
    this.usage.dispatches++;
    if (typeof tasks === "number") this.pool.run(kernel, tasks);
    else this.pool.run(kernel, tasks.count, tasks.halvings);
  }

  [Symbol.dispose](): void {
    this.pool[Symbol.dispose]();
  }
}
