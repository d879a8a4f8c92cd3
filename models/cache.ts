import { type DeviceArray, VIEW_ALIGNMENT } from "../kernels/backend.ts";
import type { Rows } from "./blocks.ts";
import type { Decoder } from "./decoder.ts";

const FIRST_CAPACITY = 1024;

/** The keys, values and final hidden state of every computed token, one slot each. */
export class KvCache implements Disposable {
  /** Hidden states, then each layer's keys and values. */
  #arrays: DeviceArray[] = [];
  readonly #widths: number[];
  /** A run of slots starts on a multiple of this, so that each array can be viewed from there. */
  #alignment = 1;
  #capacity = 0;
  #used = 0;

  constructor(private readonly decoder: Decoder) {
    const { width, layers, kvHeads, headDim } = decoder.architecture;
    this.#widths = [width, ...new Array<number>(2 * layers).fill(kvHeads * headDim)];
    while (this.#widths.some((width) => width * this.#alignment % VIEW_ALIGNMENT)) {
      this.#alignment *= 2;
    }
  }

  /** Replaced when the cache grows. */
  get hidden(): DeviceArray {
    return this.#arrays[0];
  }

  /** Returns the first of `count` new slots. */
  reserve(count: number): number {
    const first = Math.ceil(this.#used / this.#alignment) * this.#alignment;
    this.#used = first + count;
    if (this.#used > this.#capacity) {
      const { backend } = this.decoder;
      this.#capacity = Math.max(FIRST_CAPACITY, 2 ** Math.ceil(Math.log2(this.#used)));
      this.#arrays = this.#widths.map((width, index) => {
        const larger = backend.allocate(this.#capacity * width), smaller = this.#arrays[index];
        if (smaller) {
          backend.copy(smaller, larger);
          backend.release(smaller);
        }
        return larger;
      });
    }
    return first;
  }

  /** Computes rows into the reserved slots from `first` on. */
  fill(first: number, rows: Rows): void {
    const { backend, architecture } = this.decoder;
    const all = this.#arrays;
    const own = this.#widths.map((width, index) =>
      backend.view(all[index], first * width, rows.count * width)
    );
    const layers = Array.from({ length: architecture.layers }, (_, layer) => {
      const k = 1 + 2 * layer, v = k + 1;
      return { k: all[k], v: all[v], ownK: own[k], ownV: own[v] };
    });
    this.decoder.infer(rows, layers, own[0]);
  }

  [Symbol.dispose](): void {
    for (const array of this.#arrays.splice(0)) this.decoder.backend.release(array);
  }
}
