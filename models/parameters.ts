/** Named tensors on a device. Those that one kernel takes together lie end to end, as a stack. */

import {
  type Backend,
  type DeviceArray,
  VIEW_ALIGNMENT,
  type WeightFormat,
} from "../kernels/backend.ts";

/** Tensor shapes by their Hugging Face names. */
export type Shapes = ReadonlyMap<string, readonly number[]>;

export interface Tensor {
  shape: readonly number[];
  data: Float32Array;
}

export type Tensors = Map<string, Tensor>;

export function elementCount(shape: readonly number[]): number {
  return shape.reduce((size, length) => size * length, 1);
}

export function roundUp(value: number, step: number): number {
  return Math.ceil(value / step) * step;
}

/** The name of the stack that holds a tensor or a module. Most are alone, and keep their name. */
export function stackName(name: string): string {
  return name
    .replace(/\.[qkv]_proj\b/, ".qkv_proj")
    .replace(/\.(gate|up)_proj\b/, ".gate_up_proj")
    .replace(/\.[qk]_norm\b/, ".qk_norm");
}

export interface Stack {
  /** In the order of `shapes`, each with the number of values before it. */
  members: { name: string; offset: number }[];
  size: number;
  isMatrix: boolean;
}

const stacksByShapes = new WeakMap<Shapes, Map<string, Stack>>();

export function groupStacks(shapes: Shapes): ReadonlyMap<string, Stack> {
  if (stacksByShapes.has(shapes)) return stacksByShapes.get(shapes)!;
  const stacks = new Map<string, Stack>();
  for (const [name, shape] of shapes) {
    const key = stackName(name);
    const stack = stacks.get(key) ?? { members: [], size: 0, isMatrix: shape.length > 1 };
    stack.members.push({ name, offset: stack.size });
    stack.size += elementCount(shape);
    stacks.set(key, stack);
  }
  stacksByShapes.set(shapes, stacks);
  return stacks;
}

/** Stacks on a device, by name. */
export abstract class Weights implements Disposable {
  protected readonly arrays = new Map<string, DeviceArray>();

  /** `format` is that of the matrices. Gains and biases are always f32. */
  constructor(readonly backend: Backend, readonly shapes: Shapes, readonly format: WeightFormat) {}

  find(stack: string | undefined): DeviceArray | undefined {
    return stack === undefined ? undefined : this.arrays.get(stack);
  }

  get(stack: string): DeviceArray {
    const array = this.arrays.get(stack);
    if (!array) throw new Error(`no stack of tensors is named ${stack}`);
    return array;
  }

  abstract [Symbol.dispose](): void;
}

/** Weights that are only read: an array for each stack, so that no limit on one array caps the model. */
export class FrozenWeights extends Weights {
  constructor(backend: Backend, shapes: Shapes, format: WeightFormat) {
    super(backend, shapes, format);
    try {
      for (const [name, { size, isMatrix }] of groupStacks(shapes)) {
        this.arrays.set(name, backend.allocate(isMatrix && format !== "f32" ? size / 2 : size));
      }
    } catch (error) {
      this[Symbol.dispose]();
      throw error;
    }
  }

  [Symbol.dispose](): void {
    for (const array of this.arrays.values()) this.backend.release(array);
  }
}

/** f32 tensors in one flat array that starts at zero, so one kernel call can step them all. */
export class Parameters extends Weights {
  readonly flat: DeviceArray;
  readonly #offsets = new Map<string, number>();

  constructor(backend: Backend, shapes: Shapes) {
    super(backend, shapes, "f32");
    this.flat = backend.allocate(flatLength(shapes));
    backend.clear(this.flat);
    let start = 0;
    for (const [stack, { members, size }] of groupStacks(shapes)) {
      this.arrays.set(stack, backend.view(this.flat, start, size));
      for (const { name, offset } of members) this.#offsets.set(name, start + offset);
      start += roundUp(size, VIEW_ALIGNMENT);
    }
  }

  /** Where a stack starts in `flat`. */
  offsetOf(stack: string): number {
    return this.#offsets.get(groupStacks(this.shapes).get(stack)!.members[0].name)!;
  }

  /** `tensors` must hold every name, in its shape. */
  write(tensors: Tensors): this {
    for (const [stack, { members, size }] of groupStacks(this.shapes)) {
      const values = new Float32Array(size);
      for (const { name, offset } of members) values.set(tensors.get(name)!.data, offset);
      this.backend.write(this.get(stack), values);
    }
    return this;
  }

  /** A copy of `flat`. */
  async values(): Promise<Float32Array<ArrayBuffer>> {
    return new Float32Array((await this.backend.read([this.flat]))[0]);
  }

  async read(): Promise<Tensors> {
    const { buffer } = await this.values();
    return new Map(Array.from(this.shapes, ([name, shape]) => {
      const data = new Float32Array(buffer, this.#offsets.get(name)! * 4, elementCount(shape));
      return [name, { shape, data }];
    }));
  }

  [Symbol.dispose](): void {
    this.backend.release(this.flat);
  }
}

/** The length of the array that holds such `Parameters`. */
export function flatLength(shapes: Shapes): number {
  return groupStacks(shapes).values()
    .reduce((length, { size }) => length + roundUp(size, VIEW_ALIGNMENT), 0);
}
