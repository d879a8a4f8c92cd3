/** Gathers commands into few submissions, while keeping the order in which they were called. */

import type { Device } from "./device.ts";
import { MAX_WORK } from "./work.ts";

/** The size of a slot, which holds one dispatch's parameters. It is the alignment of a binding. */
export const SLOT_WORDS = 64;
/** Dispatches per submission: enough to spread its cost, yet the device starts early. */
const SLOTS = 64;
/** The bytes written that force a submission. Until one, the queue keeps a copy of them. */
const MAX_WRITTEN_BYTES = 2 ** 22;

/** Where a timed dispatch leaves its two timestamps: in queries from `first` on, then in a buffer. */
export interface Timestamps {
  querySet: GPUQuerySet;
  first: number;
  buffer: GPUBuffer;
  offset: number;
}

export interface Dispatch {
  pipeline: GPUComputePipeline;
  /** The bind groups, in the order of `@group`. The first holds `Batch.uniform`. */
  groups: readonly GPUBindGroup[];
  /** Every buffer in the bind groups. */
  buffers: readonly GPUBuffer[];
  /** The contents of the uniform. */
  params: Uint32Array;
  workgroups: number;
  /** The number of multiply-adds. */
  work: number;
  timestamps?: Timestamps;
}

function describeTimedPass({ querySet, first }: Timestamps): GPUComputePassDescriptor {
  const indices = { beginningOfPassWriteIndex: first, endOfPassWriteIndex: first + 1 };
  return { timestampWrites: { querySet, ...indices } };
}

export class Batch {
  /** The ring of parameter slots. Each dispatch selects its own with a dynamic offset. */
  readonly uniform: Required<GPUBufferBinding>;
  #encoder?: GPUCommandEncoder;
  #pass?: GPUComputePassEncoder;
  /** The buffers of commands that are recorded but not yet submitted. */
  readonly #pending = new Set<GPUBuffer>();
  readonly #ringContents = new Uint32Array(SLOTS * SLOT_WORDS);
  #ringUsed = 0;
  #work = 0;
  #writtenBytes = 0;
  readonly #maxGridWidth: number;

  constructor(private readonly device: Device) {
    const { gpu } = device;
    const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
    const buffer = gpu.createBuffer({ size: this.#ringContents.byteLength, usage });
    this.uniform = { buffer, offset: 0, size: 4 * SLOT_WORDS };
    this.#maxGridWidth = gpu.limits.maxComputeWorkgroupsPerDimension;
  }

  dispatch(dispatch: Dispatch): void {
    const { pipeline, groups, buffers, params, workgroups, work, timestamps } = dispatch;
    if (this.#work + work > MAX_WORK) this.submit();
    this.#work += work;
    this.device.usage.dispatches++;
    const encoder = this.#encoderFor(buffers);
    if (timestamps) this.#endPass();
    this.#pass ??= encoder.beginComputePass(timestamps && describeTimedPass(timestamps));
    this.#pass.setPipeline(pipeline);
    this.#pass.setBindGroup(0, groups[0], [4 * this.#ringUsed]);
    for (let i = 1; i < groups.length; i++) this.#pass.setBindGroup(i, groups[i]);
    this.#ringContents.set(params, this.#ringUsed);
    this.#ringUsed += SLOT_WORDS;
    const gridHeight = Math.ceil(workgroups / this.#maxGridWidth);
    this.#pass.dispatchWorkgroups(Math.ceil(workgroups / gridHeight), gridHeight);
    if (timestamps) this.#resolve(timestamps);
    if (this.#ringUsed === this.#ringContents.length) this.submit();
  }

  write(buffer: GPUBuffer, offset: number, bytes: Uint8Array<ArrayBuffer>): void {
    this.submitIfUsed(buffer);
    this.device.gpu.queue.writeBuffer(buffer, offset, bytes);
    this.#writtenBytes += bytes.length;
    if (this.#writtenBytes >= MAX_WRITTEN_BYTES) this.submit();
  }

  clear(buffer: GPUBuffer, offset: number, size: number): void {
    this.#endPass();
    this.#encoderFor([buffer]).clearBuffer(buffer, offset, size);
  }

  copy(from: GPUBuffer, fromOffset: number, to: GPUBuffer, toOffset: number, size: number): void {
    this.#endPass();
    this.#encoderFor([from, to]).copyBufferToBuffer(from, fromOffset, to, toOffset, size);
  }

  /**
   * Submits the commands that use a buffer, which writing or destroying it would otherwise
   * overtake.
   */
  submitIfUsed(buffer: GPUBuffer): void {
    if (this.#pending.has(buffer)) this.submit();
  }

  submit(): void {
    this.#endPass();
    const { queue } = this.device.gpu;
    // The queue orders this write after the last submission, so the ring can start over at once.
    if (this.#ringUsed > 0) {
      queue.writeBuffer(this.uniform.buffer, 0, this.#ringContents.subarray(0, this.#ringUsed));
    }
    queue.submit(this.#encoder ? [this.#encoder.finish()] : []);
    this.#encoder = undefined;
    this.#ringUsed = this.#work = this.#writtenBytes = 0;
    this.#pending.clear();
  }

  /**
   * Ends a timed pass. Its queries are resolved in the same submission: if that one fails, a later
   * one could wait forever for them.
   */
  #resolve({ querySet, first, buffer, offset }: Timestamps): void {
    this.#endPass();
    this.#encoderFor([buffer]).resolveQuerySet(querySet, first, 2, buffer, offset);
  }

  #encoderFor(buffers: readonly GPUBuffer[]): GPUCommandEncoder {
    for (const buffer of buffers) this.#pending.add(buffer);
    return this.#encoder ??= this.device.gpu.createCommandEncoder();
  }

  #endPass(): void {
    this.#pass?.end();
    this.#pass = undefined;
  }
}
