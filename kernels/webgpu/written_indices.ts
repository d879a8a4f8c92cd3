/**
 * Keeps a copy of the short lists of indices that the host has written, such as a batch's positions.
 * Attention counts its work from them. No result depends on them.
 */

import type { DeviceArray } from "../backend.ts";
import { toBinding } from "./memory.ts";

/** The longest list that is kept: more than a pass has rows, and less than a matrix of weights. */
const MAX_LENGTH = 2 ** 17;

export class WrittenIndices {
  /** The number of changes to each buffer. Views share a buffer, as do the arrays that reuse it. */
  readonly #changes = new WeakMap<GPUBuffer, number>();
  /** Each array's last write, which holds until its buffer's next change. */
  readonly #lists = new WeakMap<DeviceArray, { change: number; values: Uint32Array }>();

  /** Records that an array was changed: by writing `data`, or in another way. */
  record(array: DeviceArray, data?: Float32Array | Uint32Array): void {
    const { buffer } = toBinding(array), change = (this.#changes.get(buffer) ?? 0) + 1;
    this.#changes.set(buffer, change);
    if (data instanceof Uint32Array && data.length <= MAX_LENGTH) {
      this.#lists.set(array, { change, values: data.slice() });
    }
  }

  /** An array's contents, if at least the first `length` are known. */
  find(array: DeviceArray, length: number): Uint32Array | undefined {
    const list = this.#lists.get(array);
    if (!list || list.change !== this.#changes.get(toBinding(array).buffer)) return undefined;
    return list.values.length >= length ? list.values : undefined;
  }
}
