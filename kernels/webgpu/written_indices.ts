/**
 * Keeps a copy of the short lists of indices that the host has written, such as a batch's positions.
 * Attention counts its work from them. No result depends on them.
 */

import type { DeviceArray } from "../backend.ts";
import { toBinding } from "./memory.ts";

/** The longest list that is kept: more than a pass has rows, and less than a matrix of weights. */
const MAX_LENGTH = 2 ** 17;

export class WrittenIndices {
  /** The last write to each buffer. Views share a buffer, and so does a later array in the pool. */
  readonly #lists = new WeakMap<GPUBuffer, { array: DeviceArray; values: Uint32Array }>();

  /** Records that an array was changed: by writing `data`, or in another way. */
  record(array: DeviceArray, data?: Float32Array | Uint32Array): void {
    const { buffer } = toBinding(array);
    if (data instanceof Uint32Array && data.length <= MAX_LENGTH) {
      this.#lists.set(buffer, { array, values: data.slice() });
    } else this.#lists.delete(buffer);
  }

  /** An array's contents, if at least the first `length` are known. */
  find(array: DeviceArray, length: number): Uint32Array | undefined {
    const list = this.#lists.get(toBinding(array).buffer);
    return list?.array === array && list.values.length >= length ? list.values : undefined;
  }
}
