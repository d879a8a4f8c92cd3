import { type Backend, type DeviceArray, VIEW_ALIGNMENT } from "../kernels/backend.ts";

/** Tensor shapes by their Hugging Face names. */
export type Shapes = ReadonlyMap<string, readonly number[]>;

export interface Tensor {
  shape: readonly number[];
  data: Float32Array;
}

export type Tensors = Map<string, Tensor>;

export function sizeOf(shape: readonly number[]): number {
  return shape.reduce((size, length) => size * length, 1);
}

/** Named tensors in one flat array that starts at zero, so one kernel call can step them all. */
export class Parameters implements Disposable {
  readonly flat: DeviceArray;
  readonly #offsets = new Map<string, number>();
  readonly #views = new Map<string, DeviceArray>();

  constructor(readonly backend: Backend, readonly shapes: Shapes) {
    let length = 0;
    for (const [name, shape] of shapes) {
      this.#offsets.set(name, length);
      length += Math.ceil(sizeOf(shape) / VIEW_ALIGNMENT) * VIEW_ALIGNMENT;
    }
    this.flat = backend.allocate(length);
    backend.clear(this.flat);
    for (const [name, offset] of this.#offsets) {
      this.#views.set(name, backend.view(this.flat, offset, sizeOf(shapes.get(name)!)));
    }
  }

  find(name: string): DeviceArray | undefined {
    return this.#views.get(name);
  }

  get(name: string): DeviceArray {
    const view = this.#views.get(name);
    if (!view) throw new Error(`no tensor is named ${name}`);
    return view;
  }

  /** `tensors` must hold every name, in its shape. */
  write(tensors: Tensors): this {
    const flat = new Float32Array(this.flat.length);
    for (const [name, offset] of this.#offsets) flat.set(tensors.get(name)!.data, offset);
    this.backend.write(this.flat, flat);
    return this;
  }

  async read(): Promise<Tensors> {
    const [buffer] = await this.backend.read([this.flat]);
    return new Map(Array.from(this.shapes, ([name, shape]) => {
      const data = new Float32Array(buffer, this.#offsets.get(name)! * 4, sizeOf(shape));
      return [name, { shape, data }];
    }));
  }

  [Symbol.dispose](): void {
    this.backend.release(this.flat);
  }
}
