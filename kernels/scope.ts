import type { Backend, DeviceArray } from "./backend.ts";

/**
 * A reused buffer for short lists of indices: `write` copies at once, and a new array costs more.
 */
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

  /** Takes one of this scope's arrays out of it. The caller must then release the array. */
  detach(array: DeviceArray): DeviceArray {
    this.#arrays = this.#arrays.filter((held) => held !== array);
    return array;
  }

  [Symbol.dispose](): void {
    while (this.#arrays.length > 0) this.backend.release(this.#arrays.pop()!);
  }
}
