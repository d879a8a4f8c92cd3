/** The webgpu backend on a mock device that holds no memory and runs nothing, so any size is free. */

import type { Backend } from "../../kernels/backend.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";

export interface RecordedDispatch {
  /** The shader's name, then its constants. */
  label: string;
  workgroups: number;
  /** The number of submissions before the one that holds it. */
  submission: number;
}

export interface Recorder extends Disposable {
  backend: Backend;
  /** Each pipeline's source, by label. It is what a hardware adapter on Dawn gets. */
  sources: Map<string, string>;
  dispatches: RecordedDispatch[];
}

export async function openRecorder(variants: Backend["variants"] = {}): Promise<Recorder> {
  const sources = new Map<string, string>(), dispatches: RecordedDispatch[] = [];
  const ignore = (): object => ({});
  let label = "", submission = 0;
  const pass = {
    setPipeline: (pipeline: GPUComputePipeline) => label = pipeline.label,
    setBindGroup: ignore,
    dispatchWorkgroups: (x: number, y: number) =>
      dispatches.push({ label, workgroups: x * y, submission }),
    end: ignore,
  };
  const limits = {
    maxBufferSize: 2 ** 32,
    maxStorageBufferBindingSize: 2 ** 31,
    maxComputeWorkgroupsPerDimension: 65_535,
  };
  const device = {
    limits,
    features: new Set(),
    lost: new Promise(ignore),
    queue: { writeBuffer: ignore, submit: () => submission++ },
    pushErrorScope: ignore,
    popErrorScope: () => Promise.resolve(null),
    createBuffer: ({ size }: GPUBufferDescriptor) => ({ size, destroy: ignore }),
    createShaderModule: ({ label, code }: GPUShaderModuleDescriptor) =>
      label && sources.set(label, code),
    createBindGroupLayout: ignore,
    createPipelineLayout: ignore,
    createBindGroup: ignore,
    createComputePipeline: ({ label }: GPUComputePipelineDescriptor) => ({ label }),
    createCommandEncoder: () => ({
      beginComputePass: () => pass,
      clearBuffer: ignore,
      copyBufferToBuffer: ignore,
      finish: ignore,
    }),
    destroy: ignore,
  };
  const adapter = {
    info: { description: "recorder" },
    limits,
    features: new Set(),
    requestDevice: () => Promise.resolve(device),
  } as unknown as GPUAdapter;
  const backend = await openWebGpu(adapter, { matmul: "shared-64x64", ...variants });
  return { backend, sources, dispatches, [Symbol.dispose]: () => backend[Symbol.dispose]() };
}
