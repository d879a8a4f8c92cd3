/** Compiles shaders when they are first needed, and runs them on arguments matched by name. */

import { InputError } from "../../util/errors.ts";
import { type DeviceArray, VIEW_ALIGNMENT } from "../backend.ts";
import { type Batch, SLOT_WORDS, type Timestamps } from "./batch.ts";
import { BindGroups, type GroupLayout, type Resource } from "./bind_groups.ts";
import type { Device } from "./device.ts";
import { type Memory, toBinding } from "./memory.ts";
import { assemble, type Constants, type Dialect, type Program, type Shader } from "./shader.ts";
import { cutJobs, MAX_WORK, type Work } from "./work.ts";

interface Compiled extends Omit<Program, "code"> {
  pipeline: GPUComputePipeline;
  layouts: GroupLayout[];
}

/** Limits below the real ones, so that small calls can stand in for large ones. */
export interface LoweredLimits {
  maxBindingWords?: number;
  /** The most multiply-adds in a dispatch. */
  maxWork?: number;
}

export interface Launch {
  jobs: number;
  /** The multiply-adds, for a kernel with enough to need several dispatches. */
  work?: Work;
  /** Gives the timestamps that a dispatch of so much work is to write, if any. */
  timer?: (work: number) => Timestamps | undefined;
}

const LARGEST_F32 = 3.4e38;
/** The longest binding: byte offsets within one are 32 bits, which some drivers take as signed. */
const LONGEST_BINDING_WORDS = 2 ** 29 - VIEW_ALIGNMENT;

/** The buffer for a launch's parameters. All launches share it, as a dispatch copies it at once. */
const WORDS = new Uint32Array(SLOT_WORDS), FLOATS = new Float32Array(WORDS.buffer);

/**
 * Fills `WORDS` after the range of jobs. An infinite setting becomes finite, as WGSL leaves those
 * undefined.
 */
function packParams({ params }: Compiled, readArgument: (name: string) => unknown): void {
  params.forEach(({ name, isFloat }, index) => {
    const value = Number(readArgument(name));
    if (isFloat) FLOATS[2 + index] = Math.min(value, LARGEST_F32);
    else WORDS[2 + index] = value;
  });
}

export class Launcher {
  readonly maxBindingWords: number;
  readonly #compiled = new Map<string, Compiled>();
  readonly #bindGroups: BindGroups;
  /** An empty array that is bound in place of an absent input. */
  readonly #placeholder: DeviceArray;

  constructor(
    private readonly device: Device,
    private readonly batch: Batch,
    readonly memory: Memory,
    private readonly options: Dialect & LoweredLimits = {},
  ) {
    const words = Math.min(
      device.gpu.limits.maxStorageBufferBindingSize / 4,
      memory.maxArrayWords,
      options.maxBindingWords ?? Infinity,
      LONGEST_BINDING_WORDS,
    );
    this.maxBindingWords = words - words % VIEW_ALIGNMENT;
    this.#bindGroups = new BindGroups(device.gpu);
    this.#placeholder = memory.allocate(0);
  }

  /**
   * Runs `args.jobs` jobs, in as many dispatches as their work needs. The shader takes its arrays
   * and parameters from `args`, by name. An input that it will not use is null.
   */
  launch<Args extends Launch>(shader: Shader, args: Args, constants: Constants = {}): void {
    this.device.check();
    if (args.jobs === 0) return;
    const compiled = this.#findOrCompile(shader, constants);
    const readArgument = (name: string): unknown => {
      const value = name === "cutOff" ? this.memory.cutOff : args[name as keyof Args];
      if (value === undefined) throw new TypeError(`The ${shader.name} shader needs ${name}`);
      return value;
    };

    const resources: Resource[][] = [[this.batch.uniform]], buffers: GPUBuffer[] = [];
    for (const { name, group } of compiled.arrays) {
      const array = readArgument(name) as DeviceArray | null;
      this.#requireBindable(shader, name, array?.length ?? 0);
      const binding = toBinding(array ?? this.#placeholder);
      buffers.push(binding.buffer);
      (resources[group] ??= []).push(binding);
    }
    const groups = compiled.layouts.map((layout, i) => this.#bindGroups.get(layout, resources[i]));
    packParams(compiled, readArgument);
    const ranges = cutJobs(args.jobs, args.work ?? 0, this.options.maxWork ?? MAX_WORK);
    for (const { firstJob, endJob, work } of ranges) {
      WORDS[0] = firstJob;
      WORDS[1] = endJob;
      this.batch.dispatch({
        pipeline: compiled.pipeline,
        groups,
        buffers,
        params: WORDS,
        workgroups: Math.ceil((endJob - firstJob) / compiled.jobsPerWorkgroup),
        work,
        timestamps: args.timer?.(work),
      });
    }
  }

  /** An array that carries results from one launch to the next, to be held with `using`. */
  scratch(length: number): DeviceArray & Disposable {
    const array = this.memory.allocate(length);
    return Object.assign(array, { [Symbol.dispose]: () => this.memory.release(array) });
  }

  #requireBindable(shader: Shader, name: string, length: number): void {
    if (length <= this.maxBindingWords) return;
    throw new InputError(
      `${shader.name}'s ${name} has ${4 * length} bytes, past this adapter's limit of ` +
        `${4 * this.maxBindingWords} (maxStorageBufferBindingSize): ` +
        "use a smaller batch or a shorter context, or another backend",
    );
  }

  #findOrCompile(shader: Shader, constants: Constants): Compiled {
    const label = `${shader.name} ${JSON.stringify(constants)}`;
    const known = this.#compiled.get(label);
    if (known) return known;

    const { code, ...program } = assemble(shader, constants, this.options);
    const { gpu } = this.device, visibility = GPUShaderStage.COMPUTE;
    const entries: GPUBindGroupLayoutEntry[][] = [
      [{ binding: 0, visibility, buffer: { type: "uniform", hasDynamicOffset: true } }],
    ];
    for (const { group, binding, writable } of program.arrays) {
      const type = writable ? "storage" : "read-only-storage";
      (entries[group] ??= []).push({ binding, visibility, buffer: { type } });
    }
    const layouts = entries.map((entries) => this.#bindGroups.findOrCreateLayout(entries));
    const pipeline = gpu.createComputePipeline({
      label,
      layout: gpu.createPipelineLayout({ bindGroupLayouts: layouts.map(({ layout }) => layout) }),
      compute: { module: gpu.createShaderModule({ label, code }), entryPoint: "main" },
    });
    const compiled = { ...program, pipeline, layouts };
    this.#compiled.set(label, compiled);
    return compiled;
  }
}
