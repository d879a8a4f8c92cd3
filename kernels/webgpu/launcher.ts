/** Compiles shaders when they are first needed, and runs them on arguments matched by name. */

import type { DeviceArray } from "../backend.ts";
import type { Batch } from "./batch.ts";
import type { Device } from "./device.ts";
import { bindingOf, type Memory } from "./memory.ts";
import { MIRROR_LAYOUT, type Mirrors, readingMirrors } from "./mirrors.ts";
import { assemble, type Constants, type Program, type Shader } from "./shader.ts";

interface Compiled extends Program {
  pipeline: GPUComputePipeline;
  layout: GPUBindGroupLayout;
}

const LARGEST_F32 = 3.4e38;

/** An infinite setting, such as "never clip", becomes finite: WGSL leaves infinities undefined. */
function packParams({ params }: Program, valueOf: (name: string) => unknown): Uint8Array {
  const words = new DataView(new ArrayBuffer(4 * params.length));
  params.forEach(({ name, isFloat }, index) => {
    const value = Number(valueOf(name));
    if (isFloat) words.setFloat32(4 * index, Math.min(value, LARGEST_F32), true);
    else words.setUint32(4 * index, value, true);
  });
  return new Uint8Array(words.buffer);
}

export class Launcher {
  readonly #compiled = new Map<string, Compiled>();

  constructor(
    private readonly device: Device,
    private readonly batch: Batch,
    private readonly memory: Memory,
    private readonly mirrors?: Mirrors,
  ) {}

  /** Runs `args.jobs` jobs. The shader takes its arrays and parameters from `args`, by name. */
  launch<Args extends { jobs: number }>(
    shader: Shader,
    args: Args,
    constants: Constants = {},
  ): void {
    this.device.check();
    const compiled = this.#compile(shader, constants);
    const valueOf = (name: string): unknown => {
      const value = args[name as keyof Args];
      if (value === undefined) throw new TypeError(`The ${shader.name} shader needs ${name}`);
      return value;
    };
    if (args.jobs === 0) return;
    const arrays = compiled.arrays.map((array) => {
      const { name, binding } = array;
      const source = bindingOf(valueOf(name) as DeviceArray);
      return { binding, resource: this.#mirrorsFor(array)?.fill(binding, source) ?? source };
    });
    this.batch.dispatch({
      pipeline: compiled.pipeline,
      layout: compiled.layout,
      params: packParams(compiled, valueOf),
      arrays,
      workgroups: Math.ceil(args.jobs / compiled.jobsPerWorkgroup),
    });
  }

  /** An array that carries results from one launch to the next, to be held with `using`. */
  scratch(length: number): DeviceArray & Disposable {
    const array = this.memory.allocate(length);
    return Object.assign(array, { [Symbol.dispose]: () => this.memory.release(array) });
  }

  #mirrorsFor({ writable, holdsQuads }: Program["arrays"][number]): Mirrors | undefined {
    return holdsQuads && !writable ? this.mirrors : undefined;
  }

  #compile(shader: Shader, constants: Constants): Compiled {
    const label = `${shader.name} ${JSON.stringify(constants)}`;
    const known = this.#compiled.get(label);
    if (known) return known;

    const { gpu } = this.device;
    const program = assemble(shader, constants);
    const mirrored = program.arrays.filter((array) => this.#mirrorsFor(array));
    const code = readingMirrors(program.code, mirrored.map(({ name }) => name));
    const visibility = GPUShaderStage.COMPUTE;
    const entries = program.arrays.map((array): GPUBindGroupLayoutEntry => {
      const { binding, writable } = array;
      if (mirrored.includes(array)) return { binding, visibility, storageTexture: MIRROR_LAYOUT };
      return { binding, visibility, buffer: { type: writable ? "storage" : "read-only-storage" } };
    });
    const layout = gpu.createBindGroupLayout({
      entries: [{ binding: 0, visibility, buffer: { type: "uniform" } }, ...entries],
    });
    const pipeline = gpu.createComputePipeline({
      label,
      layout: gpu.createPipelineLayout({ bindGroupLayouts: [layout] }),
      compute: {
        module: gpu.createShaderModule({ label, code }),
        entryPoint: "main",
      },
    });
    const compiled = { ...program, pipeline, layout };
    this.#compiled.set(label, compiled);
    return compiled;
  }
}
