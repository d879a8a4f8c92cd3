/** The KV cache of a token tree, within a fixed number of slots. */

import { type Backend, type DeviceArray, VIEW_ALIGNMENT } from "../kernels/backend.ts";
import { Scope } from "../kernels/scope.ts";
import { InputError } from "../util/errors.ts";
import { type Architecture, widestRow } from "./decoder/architecture.ts";
import type { Rows } from "./decoder/blocks.ts";
import type { Decoder } from "./decoder/decoder.ts";
import { roundUp } from "./parameters.ts";
import { layOut, MAX_PATH_WORDS, ROOT, type TokenTree } from "./tree.ts";

const FIRST_CAPACITY = 1024;
const PREFILL_ROWS = 2048;
const NO_SLOT = -1;

export interface CacheLimits {
  /** The most tokens that the cache holds. */
  cacheSlots: number;
  /** The most rows in one forward pass. */
  prefillRows: number;
}

/** The most that a backend's arrays allow. */
export function deviceLimits(
  architecture: Architecture,
  { maxBindingWords, maxArrayWords }: Pick<Backend, "maxBindingWords" | "maxArrayWords">,
): CacheLimits {
  const { width, kvHeads, headDim } = architecture;
  return {
    cacheSlots: Math.floor(Math.min(maxBindingWords / (kvHeads * headDim), maxArrayWords / width)),
    prefillRows: Math.min(PREFILL_ROWS, Math.floor(maxBindingWords / widestRow(architecture))),
  };
}

/** The keys, values and final hidden state of every computed token, one slot each. */
export class KvCache implements Disposable {
  readonly limits: CacheLimits;
  /** A run of slots starts on a multiple of this, so that each array can be viewed from there. */
  readonly alignment: number = 1;
  /** Hidden states, then each layer's keys and values. */
  readonly #arrays: DeviceArray[] = [];
  readonly #widths: number[];
  /** Each node's slot. */
  readonly #slots: number[] = [];
  readonly #firstCapacity: number;
  #capacity = 0;
  #used = 0;

  /** With `limits`, the slots are allocated at first use: growing would hold two copies at once. */
  constructor(
    private readonly decoder: Decoder,
    private readonly tree: TokenTree,
    limits?: CacheLimits,
  ) {
    const { width, layers, kvHeads, headDim } = decoder.architecture;
    this.#widths = [width, ...new Array<number>(2 * layers).fill(kvHeads * headDim)];
    while (this.#widths.some((width) => width * this.alignment % VIEW_ALIGNMENT)) {
      this.alignment *= 2;
    }
    const most = deviceLimits(decoder.architecture, decoder.backend);
    this.limits = {
      cacheSlots: Math.min(most.cacheSlots, limits?.cacheSlots ?? Infinity),
      prefillRows: Math.min(most.prefillRows, limits?.prefillRows ?? Infinity),
    };
    this.#firstCapacity = limits?.cacheSlots ?? FIRST_CAPACITY;
  }

  /** The final hidden states. The array is replaced when the cache grows. */
  get hidden(): DeviceArray {
    return this.#arrays[0];
  }

  /** How many slots the next run may take. */
  get room(): number {
    return this.limits.cacheSlots - roundUp(this.#used, this.alignment);
  }

  slotOf(node: number): number {
    return this.#slots[node];
  }

  /** Notes that a slot holds a node, unless another already does. */
  assign(node: number, slot: number): void {
    while (this.#slots.length <= node) this.#slots.push(NO_SLOT);
    if (this.#slots[node] === NO_SLOT) this.#slots[node] = slot;
  }

  /** Computes the nodes and their ancestors. To leave `spare` slots, all others may be evicted. */
  async prefill(nodes: readonly number[], spare = 0): Promise<void> {
    const { tree, decoder } = this;
    let missing = this.#missing(nodes);
    if (roundUp(missing.length, this.alignment) + spare > this.room) {
      this.#slots.fill(NO_SLOT);
      this.#used = 0;
      missing = this.#missing(nodes);
    }
    if (missing.length > this.room) {
      throw new InputError(
        `a transcript reached ${missing.length} tokens, and the cache holds ${this.room}: ` +
          "allow more memory, or use shorter text",
      );
    }
    for (let start = 0; start < missing.length;) {
      const pass = missing.slice(start, start += this.#passLength(missing, start));
      const first = this.reserve(pass.length);
      pass.forEach((node, row) => this.assign(node, first + row));
      using scope = new Scope(decoder.backend);
      await this.fill(first, decoder.upload(scope, layOut(tree, pass, this.#slots)));
    }
  }

  /** What the nodes need and the cache lacks, each after its parent. */
  #missing(nodes: readonly number[]): number[] {
    const slots = this.#slots, missing: number[] = [];
    while (slots.length <= this.tree.size) slots.push(NO_SLOT);
    for (let node of nodes) {
      const branch: number[] = [];
      for (; node !== ROOT && slots[node] === NO_SLOT; node = this.tree.parents[node]) {
        branch.push(node);
        slots[node] = 0;
      }
      while (branch.length > 0) missing.push(branch.pop()!);
    }
    for (const node of missing) slots[node] = NO_SLOT;
    return missing;
  }

  /** How many nodes from `start` on make one pass. Only the last pass leaves a gap after its slots. */
  #passLength(nodes: readonly number[], start: number): number {
    const { parents, depths } = this.tree, { alignment } = this;
    let length = 0;
    for (let pathWords = 0; length < this.limits.prefillRows && pathWords < MAX_PATH_WORDS;) {
      const at = start + length++;
      if (at === nodes.length - 1) return length;
      pathWords += parents[nodes[at]] === nodes[at - 1] ? 1 : depths[nodes[at]] + 1;
    }
    return Math.max(alignment, length - length % alignment);
  }

  /** Returns the first of `count` new slots, for which there must be `room`. */
  reserve(count: number): number {
    const first = roundUp(this.#used, this.alignment);
    this.#used = first + count;
    if (this.#used <= this.#capacity) return first;
    const { backend } = this.decoder, isOutgrown = this.#used > this.#firstCapacity;
    const wanted = isOutgrown ? 2 ** Math.ceil(Math.log2(this.#used)) : this.#firstCapacity;
    this.#capacity = Math.min(wanted, this.limits.cacheSlots);
    this.#widths.forEach((width, index) => {
      const larger = backend.allocate(this.#capacity * width), smaller = this.#arrays[index];
      this.#arrays[index] = larger;
      if (!smaller) return;
      backend.copy(smaller, larger);
      backend.release(smaller);
    });
    return first;
  }

  /** Computes rows into the reserved slots from `first` on. */
  fill(first: number, rows: Rows): Promise<void> {
    const { backend, architecture } = this.decoder;
    const all = this.#arrays;
    const own = this.#widths.map((width, index) =>
      backend.view(all[index], first * width, rows.count * width)
    );
    const layers = Array.from({ length: architecture.layers }, (_, layer) => {
      const k = 1 + 2 * layer, v = k + 1;
      return { k: all[k], v: all[v], ownK: own[k], ownV: own[v] };
    });
    return this.decoder.infer(rows, layers, own[0]);
  }

  [Symbol.dispose](): void {
    for (const array of this.#arrays.splice(0)) this.decoder.backend.release(array);
  }
}
