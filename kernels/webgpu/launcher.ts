/** Compiles shaders when they are first needed, and runs them on arguments matched by name. */

import { InputError } from "../../util/errors.ts";
import { type DeviceArray, VIEW_ALIGNMENT } from "../backend.ts";
import { type Batch, SLOT_WORDS } from "./batch.ts";
import { BindGroups, type GroupLayout, type Resource } from "./bind_groups.ts";
import type { Device } from "./device.ts";
import { type Memory, toBinding } from "./memory.ts";
import { MAX_MIRROR_WORDS, MIRROR_LAYOUT, type Mirrors, readingMirrors } from "./mirrors.ts";
import { assemble, type Constants, type Program, type Shader } from "./shader.ts";

interface Pipeline {
  pipeline: GPUComputePipeline;
  layouts: GroupLayout[];
}

interface Compiled extends Program {
  label: string;
  /** Pipelines, keyed by the names of the arrays that are mirrored. */
  pipelines: Map<string, Pipeline>;
}

export interface LauncherOptions {
  mirrors?: Mirrors;
  /** A limit on bindings that is lower than the adapter's. */
  maxBindingWords?: number;
  isSoftware?: boolean;
}

export interface Launch {
  jobs: number;
  /** The number of multiply-adds, for a kernel with enough to matter: see `MAX_WORK`. */
  work?: number;
}

const LARGEST_F32 = 3.4e38;
/** The longest binding: byte offsets within one are 32 bits, which some drivers take as signed. */
const LONGEST_BINDING_WORDS = 2 ** 29 - VIEW_ALIGNMENT;

/** The buffer for a launch's parameters. All launches share it, as a dispatch copies it at once. */
const WORDS = new Uint32Array(SLOT_WORDS), FLOATS = new Float32Array(WORDS.buffer);

/**
 * Fills the uniform's words. An infinite setting becomes finite, as WGSL leaves those undefined.
 */
function packParams({ params }: Program, readArgument: (name: string) => unknown): Uint32Array {
  params.forEach(({ name, isFloat }, index) => {
    const value = Number(readArgument(name));
    if (isFloat) FLOATS[index] = Math.min(value, LARGEST_F32);
    else WORDS[index] = value;
  });
  return WORDS;
}

export class Launcher {
  readonly maxBindingWords: number;
  /** The longest array that is read at full speed. */
  readonly pieceWords: number;
  readonly #compiled = new Map<string, Compiled>();
  readonly #bindGroups: BindGroups;
  /** An empty array that is bound in place of an absent input. */
  readonly #placeholder: DeviceArray;

  constructor(
    private readonly device: Device,
    private readonly batch: Batch,
    readonly memory: Memory,
    private readonly options: LauncherOptions = {},
  ) {
    const words = Math.min(
      device.gpu.limits.maxStorageBufferBindingSize / 4,
      memory.maxArrayWords,
      options.maxBindingWords ?? Infinity,
      LONGEST_BINDING_WORDS,
    );
    this.maxBindingWords = words - words % VIEW_ALIGNMENT;
    this.pieceWords = Math.min(this.maxBindingWords, options.mirrors ? MAX_MIRROR_WORDS : Infinity);
    this.#bindGroups = new BindGroups(device.gpu);
    this.#placeholder = memory.allocate(0);
  }

  /**
   * Runs `args.jobs` jobs. The shader takes its arrays and parameters from `args`, by name. An
   * input that it will not use is null.
   */
  launch<Args extends Launch>(shader: Shader, args: Args, constants: Constants = {}): void {
    this.device.check();
    if (args.jobs === 0) return;
    const compiled = this.#assemble(shader, constants);
    const readArgument = (name: string): unknown => {
      const value = name === "cutOff" ? this.memory.cutOff : args[name as keyof Args];
      if (value === undefined) throw new TypeError(`The ${shader.name} shader needs ${name}`);
      return value;
    };

    const { mirrors } = this.options, mirrored: string[] = [], taken: GPUTexture[] = [];
    const resources: Resource[][] = [[this.batch.uniform]], buffers: GPUBuffer[] = [];
    for (const { name, group, writable, holdsQuads } of compiled.arrays) {
      const array = readArgument(name) as DeviceArray | null;
      this.#requireBindable(shader, name, array?.length ?? 0);
      const source = toBinding(array ?? this.#placeholder);
      const canBeMirrored = array && holdsQuads && !writable && array.length <= MAX_MIRROR_WORDS;
      const isMirrored = mirrors && canBeMirrored && !shader.sparse?.includes(name);
      if (isMirrored) mirrored.push(name);
      else buffers.push(source.buffer);
      (resources[group] ??= []).push(isMirrored ? mirrors.fill(source, taken) : source);
    }
    const { pipeline, layouts } = this.#getOrCompilePipeline(compiled, mirrored);
    this.batch.dispatch({
      pipeline,
      groups: layouts.map((layout, group) => this.#bindGroups.get(layout, resources[group])),
      buffers,
      params: packParams(compiled, readArgument),
      workgroups: Math.ceil(args.jobs / compiled.jobsPerWorkgroup),
      work: args.work ?? 0,
    });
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

  #assemble(shader: Shader, constants: Constants): Compiled {
    const label = `${shader.name} ${JSON.stringify(constants)}`;
    let compiled = this.#compiled.get(label);
    if (!compiled) {
      const program = assemble(shader, constants, { checkLoops: this.options.isSoftware });
      this.#compiled.set(label, compiled = { ...program, label, pipelines: new Map() });
    }
    return compiled;
  }

  #getOrCompilePipeline(
    { label, code, arrays, entryPoint, pipelines }: Compiled,
    mirrored: string[],
  ): Pipeline {
    const known = pipelines.get(mirrored.join());
    if (known) return known;

    const { gpu } = this.device, visibility = GPUShaderStage.COMPUTE;
    const entries: GPUBindGroupLayoutEntry[][] = [
      [{ binding: 0, visibility, buffer: { type: "uniform", hasDynamicOffset: true } }],
    ];
    for (const { name, group, binding, writable } of arrays) {
      const kind = mirrored.includes(name)
        ? { storageTexture: MIRROR_LAYOUT }
        : { buffer: { type: writable ? "storage" : "read-only-storage" } } as const;
      (entries[group] ??= []).push({ binding, visibility, ...kind });
    }
    const layouts = entries.map((entries) => this.#bindGroups.layoutOf(entries));
    const module = gpu.createShaderModule({ label, code: readingMirrors(code, mirrored) });
    const pipeline = gpu.createComputePipeline({
      label,
      layout: gpu.createPipelineLayout({ bindGroupLayouts: layouts.map(({ layout }) => layout) }),
      compute: { module, entryPoint },
    });
    pipelines.set(mirrored.join(), { pipeline, layouts });
    return { pipeline, layouts };
  }
}
