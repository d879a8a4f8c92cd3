/** A Qwen3 decoder with LoRA over rows of a token tree, forward and backward. */

import { InputError } from "../errors.ts";
import type { Backend, DeviceArray } from "../kernels/backend.ts";
import { Scope } from "../kernels/scope.ts";
import { type Architecture, EMBEDDING, FINAL_NORM, type Layer, layersOf } from "./architecture.ts";
import { type Adapter, Blocks, type KeysAndValues, type Rows, type UndoBlock } from "./blocks.ts";
import { gatherBackward } from "./gather.ts";
import type { Parameters } from "./parameters.ts";
import { type Layout, subtreeEnds } from "./tree.ts";

export class Decoder {
  readonly backend: Backend;
  readonly #layers: Layer[];
  #angles = new Float32Array();

  constructor(
    readonly architecture: Architecture,
    readonly weights: Parameters,
    readonly adapter?: Adapter,
  ) {
    this.backend = weights.backend;
    this.#layers = layersOf(architecture);
  }

  /** The same weights under another adapter, or none. */
  withAdapter(adapter?: Adapter): Decoder {
    return new Decoder(this.architecture, this.weights, adapter);
  }

  /** Cosines and sines for positions below `length`, from the host: WGSL's own lose precision. */
  angles(length: number): Float32Array {
    const { headDim, ropeTheta, maxPositions } = this.architecture;
    if (length > maxPositions) {
      throw new InputError(
        `a transcript reached ${length} tokens, and the model's limit is ${maxPositions}: ` +
          "use shorter text, or lower maxTurns or attempts",
      );
    }
    if (this.#angles.length < length * headDim) {
      const half = headDim / 2;
      this.#angles = new Float32Array(2 * length * headDim).map((_, i) => {
        const angle = Math.floor(i / headDim) * ropeTheta ** (-(i % half) / half);
        return i % headDim < half ? Math.cos(angle) : Math.sin(angle);
      });
    }
    return this.#angles.subarray(0, length * headDim);
  }

  upload(scope: Scope, { tokens, positions, pathStarts, paths }: Layout): Rows {
    return {
      count: tokens.length,
      tokens: scope.indices(tokens),
      positions: scope.indices(positions),
      pathStarts: scope.indices(pathStarts),
      paths: scope.indices(paths),
      angles: scope.upload(this.angles(positions.reduce((a, b) => Math.max(a, b)) + 1)),
    };
  }

  /** Computes rows whose ancestors are in a cache, keeping nothing but their keys, values and `hidden`. */
  infer(rows: Rows, cache: readonly KeysAndValues[], hidden: DeviceArray): void {
    using scope = new Scope(this.backend);
    const stream = this.#embed(scope, rows);
    this.#layers.forEach((layer, index) => {
      using temporaries = new Scope(this.backend);
      const blocks = new Blocks(this, temporaries, rows);
      blocks.attend(layer, stream, stream, cache[index]);
      blocks.feedForward(layer, stream, stream);
    });
    const norm = { gain: FINAL_NORM, width: this.architecture.width };
    new Blocks(this, scope, rows).normalize(rows.count, norm, stream, hidden);
  }

  /**
   * Computes a whole tree laid out in preorder, keeping its activations in `scope`. `backward` may be
   * called once, and adds to every tensor that `gradients` names.
   */
  forward(
    scope: Scope,
    layout: Layout,
  ): { hidden: DeviceArray; backward(dHidden: DeviceArray, gradients: Parameters): void } {
    const { width, kvHeads, headDim } = this.architecture;
    const rows = this.upload(scope, layout);
    const blocks = new Blocks(this, scope, rows), tape: UndoBlock[] = [];
    let stream = this.#embed(scope, rows);
    for (const layer of this.#layers) {
      const [k, v] = [0, 1].map(() => scope.allocate(rows.count * kvHeads * headDim));
      const [middle, next] = [0, 1].map(() => scope.allocate(stream.length));
      tape.push(blocks.attend(layer, stream, middle, { k, v, ownK: k, ownV: v }));
      tape.push(blocks.feedForward(layer, middle, next));
      stream = next;
    }
    const hidden = scope.allocate(stream.length);
    const undoNorm = blocks.normalize(rows.count, { gain: FINAL_NORM, width }, stream, hidden);

    const backward = (dHidden: DeviceArray, gradients: Parameters): void => {
      const ends = scope.upload(subtreeEnds(layout.positions));
      const dStream = scope.allocate(hidden.length);
      undoNorm({ scope, gradients, ends }, dHidden, dStream);
      for (const undoBlock of tape.reverse()) {
        using temporaries = new Scope(this.backend);
        undoBlock({ scope: temporaries, gradients, ends }, dStream);
      }
      const dEmbedding = gradients.find(EMBEDDING);
      if (dEmbedding) gatherBackward(scope, layout.tokens, dStream, dEmbedding, width);
    };
    return { hidden, backward };
  }

  #embed(scope: Scope, rows: Rows): DeviceArray {
    const { width } = this.architecture;
    const out = scope.allocate(rows.count * width);
    this.backend.gather({
      table: this.weights.get(EMBEDDING),
      indices: rows.tokens,
      out,
      rows: rows.count,
      width,
    });
    return out;
  }
}
