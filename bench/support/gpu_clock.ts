/** Times each dispatch with the GPU's own clock, by giving it a pass of its own. */

const STAMP_BYTES = 8;
/** The size of the query set: more timestamps than a submission's dispatches need. */
const STAMPS_PER_SUBMISSION = 1024;
/** The alignment, in bytes, at which timestamps are resolved. */
const ALIGNMENT = 256;
const MAX_BYTES = 2 ** 24;

export interface Timing {
  /** The pipeline's label. */
  label: string;
  seconds: number;
}

export class GpuClock {
  #device!: GPUDevice;
  #stamps!: GPUBuffer;
  #usedBytes = 0;
  /** Each dispatch's pipeline, and the place of its first stamp. */
  readonly #dispatches: { label: string; at: number }[] = [];

  /** Watches the device that is next opened on `adapter`. */
  constructor(adapter: GPUAdapter) {
    const requestDevice = adapter.requestDevice.bind(adapter);
    adapter.requestDevice = async (descriptor) => this.#device = await requestDevice(descriptor);
  }

  /** Times every dispatch of `work`, which must end with a read. */
  async time(work: () => Promise<unknown>): Promise<Timing[]> {
    const device = this.#device, create = device.createCommandEncoder.bind(device);
    const { QUERY_RESOLVE, COPY_SRC, MAP_READ, COPY_DST } = GPUBufferUsage;
    const querySet = device.createQuerySet({ type: "timestamp", count: STAMPS_PER_SUBMISSION });
    this.#stamps = device.createBuffer({ size: MAX_BYTES, usage: QUERY_RESOLVE | COPY_SRC });
    this.#usedBytes = 0;
    device.createCommandEncoder = () => this.#stamping(create(), querySet);
    await work().finally(() => device.createCommandEncoder = create);

    const copy = device.createBuffer({ size: this.#usedBytes, usage: MAP_READ | COPY_DST });
    const encoder = create();
    encoder.copyBufferToBuffer(this.#stamps, 0, copy, 0, copy.size);
    device.queue.submit([encoder.finish()]);
    await copy.mapAsync(GPUMapMode.READ);
    const stamps = new BigUint64Array(copy.getMappedRange());
    return this.#dispatches.splice(0).map(({ label, at }) => (
      { label, seconds: Number(stamps[at + 1] - stamps[at]) / 1e9 }
    ));
  }

  #stamping(encoder: GPUCommandEncoder, querySet: GPUQuerySet): GPUCommandEncoder {
    const [begin, finish] = [encoder.beginComputePass.bind(encoder), encoder.finish.bind(encoder)];
    const bindings = new Map<number, Parameters<GPUComputePassEncoder["setBindGroup"]>>();
    let pipeline: GPUComputePipeline, used = 0, tunerPass: GPUComputePassDescriptor | undefined;
    const dispatchWorkgroups = (x: number, y?: number): undefined => {
      this.#dispatches.push({ label: pipeline.label, at: this.#usedBytes / STAMP_BYTES + used });
      const [beginningOfPassWriteIndex, endOfPassWriteIndex] = [used++, used++];
      // A pass has one pair of timestamps. If the tuner takes it, empty passes around it hold ours.
      if (tunerPass) begin({ timestampWrites: { querySet, beginningOfPassWriteIndex } }).end();
      const pass = begin(
        tunerPass ??
          { timestampWrites: { querySet, beginningOfPassWriteIndex, endOfPassWriteIndex } },
      );
      pass.setPipeline(pipeline);
      for (const binding of bindings.values()) pass.setBindGroup(...binding);
      pass.dispatchWorkgroups(x, y);
      pass.end();
      if (tunerPass) begin({ timestampWrites: { querySet, endOfPassWriteIndex } }).end();
    };
    encoder.beginComputePass = (descriptor) => {
      tunerPass = descriptor;
      return {
        setPipeline: (next) => void (pipeline = next),
        setBindGroup: (...binding: Parameters<GPUComputePassEncoder["setBindGroup"]>) =>
          void bindings.set(binding[0], binding),
        dispatchWorkgroups,
        end: () => {},
      } as GPUComputePassEncoder;
    };
    encoder.finish = () => {
      if (used > 0) encoder.resolveQuerySet(querySet, 0, used, this.#stamps, this.#usedBytes);
      this.#usedBytes += Math.ceil(used * STAMP_BYTES / ALIGNMENT) * ALIGNMENT;
      return finish();
    };
    return encoder;
  }
}
