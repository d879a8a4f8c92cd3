/** What a sampler computed on the way, kept so that a gradient at the same weights needs no forward pass. */

import type { Backend, DeviceArray, Span } from "../../kernels/backend.ts";
import type { Scope } from "../../kernels/scope.ts";
import type { Architecture } from "./architecture.ts";

/** A layer's results that are costly to compute again, each with a row per token. */
export interface LayerActivations {
  qkv: DeviceArray;
  heads: DeviceArray;
  logSums: DeviceArray;
  /** The stream between attention and the feed-forward block. */
  middle: DeviceArray;
  /** More than half of all, so the first to be given up. */
  gateUp?: DeviceArray;
  y: DeviceArray;
}

type Widths = Record<keyof LayerActivations, number>;

function widthsOf({ width, mlpWidth, heads, kvHeads, headDim }: Architecture): Widths {
  return {
    qkv: (heads + 2 * kvHeads) * headDim,
    heads: heads * headDim,
    logSums: heads,
    middle: width,
    gateUp: 2 * mlpWidth,
    y: width,
  };
}

/**
 * A token's bytes, with `gateUp` kept in some layers. The last layer keeps nothing, as training runs
 * most of it only where there is a decision.
 */
export function activationBytes(
  architecture: Architecture,
  gated = architecture.layers - 1,
): number {
  const { gateUp, ...rest } = widthsOf(architecture);
  const lean = Object.values(rest).reduce((a, b) => a + b);
  return 4 * ((architecture.layers - 1) * lean + gated * gateUp);
}

/** Rows that were computed together, in the cache's slots from `first` on. */
interface Pass {
  first: number;
  layers: LayerActivations[];
}

/** Past its budget it gives up `gateUp`, layer by layer, and in the end everything. */
export class ActivationCache implements Disposable {
  readonly #widths: Widths;
  #passes: Pass[] = [];
  #passBySlot: Pass[] = [];
  #slotByNode = new Map<number, number>();
  #rows = 0;
  /** How many of the first layers keep `gateUp`. */
  #gated: number;
  #isGivenUp = false;

  constructor(
    private readonly backend: Backend,
    private readonly architecture: Architecture,
    private readonly budgetBytes: number,
  ) {
    this.#widths = widthsOf(architecture);
    this.#gated = architecture.layers - 1;
  }

  /** Where a pass is to leave its results, by layer. Empty once everything is given up. */
  admit(first: number, count: number): LayerActivations[] {
    this.#rows += count;
    while (this.#rows * activationBytes(this.architecture, this.#gated) > this.budgetBytes) {
      if (this.#isGivenUp || this.#gated === 0) {
        this[Symbol.dispose]();
        break;
      }
      this.#gated--;
      for (const { layers } of this.#passes) {
        this.backend.release(layers[this.#gated].gateUp!);
        delete layers[this.#gated].gateUp;
      }
    }
    if (this.#isGivenUp) return [];
    const layers = Array.from(
      { length: this.architecture.layers - 1 },
      (_, layer) =>
        this.#arrays(layer, (field) => this.backend.allocate(count * this.#widths[field])),
    );
    const pass = { first, layers };
    this.#passes.push(pass);
    for (let row = 0; row < count; row++) this.#passBySlot[first + row] = pass;
    return layers;
  }

  /** Notes which slot holds a node. */
  place(node: number, slot: number): void {
    if (!this.#isGivenUp) this.#slotByNode.set(node, slot);
  }

  holds(nodes: readonly number[]): boolean {
    return nodes.every((node) => this.#slotByNode.has(node));
  }

  /** The nodes' results as rows in their order, for layers to be undone one at a time. */
  recall(nodes: readonly number[]): Recall {
    const runs: (Span & { pass: Pass })[] = [];
    nodes.forEach((node, to) => {
      const slot = this.#slotByNode.get(node)!, pass = this.#passBySlot[slot];
      const from = slot - pass.first, last = runs.at(-1);
      if (last?.pass === pass && last.from + last.length === from) last.length++;
      else runs.push({ pass, from, to, length: 1 });
    });
    const collect = (scope: Scope, layer: number, field: keyof LayerActivations): DeviceArray => {
      const width = this.#widths[field], rows = scope.allocate(nodes.length * width);
      for (const { pass, from, to, length } of runs) {
        const span = { from: from * width, to: to * width, length: length * width };
        this.backend.copy(pass.layers[layer][field]!, rows, span);
      }
      return rows;
    };
    return {
      output: (scope, layer) => collect(scope, layer, "y"),
      layer: (scope, layer) => this.#arrays(layer, (field) => collect(scope, layer, field)),
    };
  }

  #arrays(layer: number, make: (field: keyof LayerActivations) => DeviceArray): LayerActivations {
    return {
      qkv: make("qkv"),
      heads: make("heads"),
      logSums: make("logSums"),
      middle: make("middle"),
      ...layer < this.#gated && { gateUp: make("gateUp") },
      y: make("y"),
    };
  }

  /** Gives up everything. It may be called again, and later passes keep nothing. */
  [Symbol.dispose](): void {
    for (const kept of this.#passes.flatMap(({ layers }) => layers)) {
      for (const array of Object.values(kept)) this.backend.release(array);
    }
    this.#passes = [], this.#passBySlot = [], this.#slotByNode = new Map();
    this.#isGivenUp = true;
  }
}

/** Both copy rows into new arrays of `scope`. */
export interface Recall {
  output(scope: Scope, layer: number): DeviceArray;
  layer(scope: Scope, layer: number): LayerActivations;
}
