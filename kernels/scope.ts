import type { Backend, DeviceArray } from "./backend.ts";

/** Making a typed array costs more than filling a short one, and `write` copies its data at once. */
const SHORT_LIST = new Uint32Array(2 ** 16);

/** Arrays that are released together, as in `using scope = new Scope(backend)`. */
export class Scope implements Disposable {
  #arrays: DeviceArray[] = [];

  constructor(readonly backend: Backend) {}

  allocate(length: number): DeviceArray {
    const array = this.backend.allocate(length);
    this.#arrays.push(array);
    return array;
  }

  zeros(length: number): DeviceArray {
    const array = this.allocate(length);
    this.backend.clear(array);
    return array;
  }

  upload(data: Float32Array | Uint32Array): DeviceArray {
    const array = this.allocate(data.length);
    this.backend.write(array, data);
    return array;
  }

  /** Uploads whole numbers as u32. */
  indices(values: ArrayLike<number>): DeviceArray {
    if (values.length > SHORT_LIST.length) return this.upload(new Uint32Array(values));
    SHORT_LIST.set(values);
    return this.upload(SHORT_LIST.subarray(0, values.length));
  }

  [Symbol.dispose](): void {
    while (this.#arrays.length > 0) this.backend.release(this.#arrays.pop()!);
  }
}
