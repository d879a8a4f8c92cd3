/** The measured limits of a card: its f32 arithmetic, and its memory bandwidth. */

import { findAdapter } from "../../kernels/open.ts";
import { Device } from "../../kernels/webgpu/device.ts";
import type { Sizes } from "./sizes.ts";
import { timeCall } from "./timing.ts";

const THREADS = 256;
const QUAD_BYTES = 16;
/** Each thread runs this many independent chains of multiply-adds on vec4s, of this many steps. */
const CHAINS = 8, STEPS = 128;

const forChains = (text: (chain: number) => string, separator: string): string =>
  Array.from({ length: CHAINS }, (_, chain) => text(chain)).join(separator);

const MULTIPLY_ADD = `
  let factor = input[id.x];
  ${forChains((chain) => `var x${chain} = factor + ${chain}.0;`, "\n")}
  for (var step = 0; step < ${STEPS}; step++) {
    ${forChains((chain) => `x${chain} = fma(x${chain}, factor, factor.yzwx);`, "\n")}
  }
  output[id.x] = ${forChains((chain) => `x${chain}`, " + ")};`;
const COPY = "output[id.x] = input[id.x];";

/** Both rates are per second. */
export interface Peak {
  flops: number;
  bytes: number;
}

export async function measurePeak({ copyBytes, seconds }: Sizes): Promise<Peak> {
  using device = await Device.open((await findAdapter())!);
  const { gpu } = device;
  // Copies take turns among buffers that together outsize a card's cache.
  const buffers = [0, 1, 2, 3].map(() =>
    gpu.createBuffer({ size: copyBytes, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST })
  );
  // Some cards compress zeros, which would overstate their bandwidth.
  const noise = new Float32Array(copyBytes / 4).map(() => Math.random() / 2);
  for (const buffer of buffers) gpu.queue.writeBuffer(buffer, 0, noise);

  const timeShader = async (body: string, threads: number): Promise<number> => {
    const code = `
      @group(0) @binding(0) var<storage> input: array<vec4f>;
      @group(0) @binding(1) var<storage, read_write> output: array<vec4f>;
      @compute @workgroup_size(${THREADS})
      fn main(@builtin(global_invocation_id) id: vec3u) { ${body} }`;
    const module = gpu.createShaderModule({ code });
    const pipeline = gpu.createComputePipeline({ layout: "auto", compute: { module } });
    const groups = [buffers.slice(0, 2), buffers.slice(2)].map((pair) =>
      gpu.createBindGroup({
        layout: pipeline.getBindGroupLayout(0),
        entries: pair.map((buffer, binding) => ({ binding, resource: { buffer } })),
      })
    );
    const dispatches = [...groups, ...groups];
    const submit = (): void => {
      const encoder = gpu.createCommandEncoder(), pass = encoder.beginComputePass();
      pass.setPipeline(pipeline);
      for (const group of dispatches) {
        pass.setBindGroup(0, group);
        pass.dispatchWorkgroups(threads / THREADS);
      }
      pass.end();
      gpu.queue.submit([encoder.finish()]);
    };
    const wait = (): Promise<void> => device.confirm(gpu.queue.onSubmittedWorkDone());
    return await timeCall(submit, wait, 2 * seconds) / dispatches.length;
  };

  const quads = copyBytes / QUAD_BYTES, threads = quads / 4;
  return {
    flops: 2 * 4 * CHAINS * STEPS * threads / await timeShader(MULTIPLY_ADD, threads),
    bytes: 2 * copyBytes / await timeShader(COPY, quads),
  };
}
