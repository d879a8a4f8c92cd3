/** A Qwen3 decoder with LoRA over rows of a token tree, and its hand-written backward pass. */

import { InputError } from "../errors.ts";
import type { Attention, Backend, DeviceArray } from "../kernels/backend.ts";
import { Scope } from "../kernels/scope.ts";
import {
  type Architecture,
  EMBEDDING,
  FINAL_NORM,
  type Layer,
  layersOf,
  type LoraShape,
  type Projection,
} from "./architecture.ts";
import { gatherBackward } from "./gather.ts";
import type { Parameters } from "./parameters.ts";
import { type Layout, subtreeEnds } from "./tree.ts";

export interface Adapter extends LoraShape {
  weights: Parameters;
}

/** A `Layout` on the device. */
export interface Rows {
  count: number;
  tokens: DeviceArray;
  positions: DeviceArray;
  pathStarts: DeviceArray;
  paths: DeviceArray;
  angles: DeviceArray;
}

/** A layer's keys and values: all that its rows attend to, and the part that they fill themselves. */
export interface KeysAndValues {
  k: DeviceArray;
  v: DeviceArray;
  ownK: DeviceArray;
  ownV: DeviceArray;
}

/** What a backward pass has: a place for temporaries, and the gradient of whatever is trained. */
interface Backward {
  scope: Scope;
  gradients: Parameters;
  ends: DeviceArray;
}

/** Given the gradient of a step's output, writes that of its input to `dx`, or adds it. */
type Undo = (pass: Backward, dy: DeviceArray, dx: DeviceArray, accumulate?: boolean) => void;

/** Adds a residual block's share to the gradient of the stream it read from and added to. */
type UndoBlock = (pass: Backward, dStream: DeviceArray) => void;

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
      this.#attend(temporaries, rows, layer, stream, stream, cache[index]);
      this.#feedForward(temporaries, rows, layer, stream, stream);
    });
    this.#normalize(
      rows.count,
      { gain: FINAL_NORM, width: this.architecture.width },
      stream,
      hidden,
    );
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
    const blocks: UndoBlock[] = [];
    let stream = this.#embed(scope, rows);
    for (const layer of this.#layers) {
      const [k, v] = [0, 1].map(() => scope.allocate(rows.count * kvHeads * headDim));
      const [middle, next] = [0, 1].map(() => scope.allocate(stream.length));
      blocks.push(this.#attend(scope, rows, layer, stream, middle, { k, v, ownK: k, ownV: v }));
      blocks.push(this.#feedForward(scope, rows, layer, middle, next));
      stream = next;
    }
    const hidden = scope.allocate(stream.length);
    const undoNorm = this.#normalize(rows.count, { gain: FINAL_NORM, width }, stream, hidden);

    const backward = (dHidden: DeviceArray, gradients: Parameters): void => {
      const ends = scope.upload(subtreeEnds(layout.positions));
      const dStream = scope.allocate(hidden.length);
      undoNorm({ scope, gradients, ends }, dHidden, dStream);
      for (const undoBlock of blocks.reverse()) {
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

  /** `y = x + attention(norm(x))`. `y` may be `x` when nothing will be undone. */
  #attend(
    scope: Scope,
    rows: Rows,
    { projections, norms }: Layer,
    x: DeviceArray,
    y: DeviceArray,
    cache: KeysAndValues,
  ): UndoBlock {
    const { backend, architecture: { heads, kvHeads, headDim } } = this;
    const { count, positions, pathStarts, paths } = rows;
    const normed = scope.allocate(x.length);
    const [q, out] = [0, 1].map(() => scope.allocate(count * heads * headDim));
    const logSums = scope.allocate(count * heads);
    const attention: Attention = {
      q,
      k: cache.k,
      v: cache.v,
      positions,
      pathStarts,
      paths,
      out,
      logSums,
      rows: count,
      heads,
      kvHeads,
      headDim,
    };

    const undoNorm = this.#normalize(count, norms.input, x, normed);
    const undoQ = this.#projectHeads(scope, rows, projections.q, norms.q, normed, q);
    const undoK = this.#projectHeads(scope, rows, projections.k, norms.k, normed, cache.ownK);
    const undoV = this.#project(scope, count, projections.v, normed, cache.ownV);
    backend.attention(attention);
    const undoO = this.#project(scope, count, projections.o, out, y, x);

    return (pass, dStream) => {
      const like = (array: DeviceArray): DeviceArray => pass.scope.allocate(array.length);
      const [dOut, dq, dk, dv, dNormed] = [out, q, cache.k, cache.v, normed].map(like);
      undoO(pass, dStream, dOut);
      backend.attentionBackward({ ...attention, ends: pass.ends, dOut, dq, dk, dv });
      undoV(pass, dv, dNormed);
      undoK(pass, dk, dNormed, true);
      undoQ(pass, dq, dNormed, true);
      undoNorm(pass, dNormed, dStream, true);
    };
  }

  /** `y = x + swiglu(norm(x))`. `y` may be `x` when nothing will be undone. */
  #feedForward(
    scope: Scope,
    { count }: Rows,
    { projections, norms }: Layer,
    x: DeviceArray,
    y: DeviceArray,
  ): UndoBlock {
    const length = count * this.architecture.mlpWidth;
    const normed = scope.allocate(x.length);
    const [gate, up, out] = [0, 1, 2].map(() => scope.allocate(length));

    const undoNorm = this.#normalize(count, norms.mlp, x, normed);
    const undoGate = this.#project(scope, count, projections.gate, normed, gate);
    const undoUp = this.#project(scope, count, projections.up, normed, up);
    this.backend.swiglu({ gate, up, out, length });
    const undoDown = this.#project(scope, count, projections.down, out, y, x);

    return (pass, dStream) => {
      const dOut = pass.scope.allocate(length), dNormed = pass.scope.allocate(x.length);
      undoDown(pass, dStream, dOut);
      this.backend.swigluBackward({ gate, up, dOut, length });
      undoUp(pass, up, dNormed);
      undoGate(pass, gate, dNormed, true);
      undoNorm(pass, dNormed, dStream, true);
    };
  }

  /** Queries or keys: a projection, RMSNorm on each head, then rotary positions. */
  #projectHeads(
    scope: Scope,
    rows: Rows,
    projection: Projection,
    norm: Layer["norms"]["q"],
    x: DeviceArray,
    y: DeviceArray,
  ): Undo {
    const { count, positions, angles } = rows;
    const rotation = {
      positions,
      angles,
      rows: count,
      heads: projection.outputs / norm.width,
      headDim: norm.width,
    };
    const raw = scope.allocate(count * projection.outputs);

    const undoProjection = this.#project(scope, count, projection, x, raw);
    const undoNorm = this.#normalize(count * rotation.heads, norm, raw, y);
    this.backend.rope({ ...rotation, x: y, inverse: false });

    return (pass, dy, dx, accumulate) => {
      const dRaw = pass.scope.allocate(raw.length);
      this.backend.rope({ ...rotation, x: dy, inverse: true });
      undoNorm(pass, dy, dRaw);
      undoProjection(pass, dRaw, dx, accumulate);
    };
  }

  #normalize(
    rows: number,
    { gain, width }: Layer["norms"]["input"],
    x: DeviceArray,
    y: DeviceArray,
  ): Undo {
    const operands = {
      x,
      gain: this.weights.get(gain),
      rows,
      width,
      epsilon: this.architecture.normEpsilon,
    };
    this.backend.rmsNorm({ ...operands, y });
    return ({ gradients }, dy, dx, accumulate = false) =>
      this.backend.rmsNormBackward({
        ...operands,
        dy,
        dx,
        accumulate,
        dGain: gradients.find(gain),
      });
  }

  /** `y = residual + x · Wᵀ + LoRA(x)` */
  #project(
    scope: Scope,
    rows: number,
    projection: Projection,
    x: DeviceArray,
    y: DeviceArray,
    residual?: DeviceArray,
  ): Undo {
    const { backend, adapter } = this;
    const { inputs, outputs, loraA, loraB } = projection;
    const weight = this.weights.get(projection.weight);
    const lora = adapter && {
      x,
      a: adapter.weights.get(loraA),
      b: adapter.weights.get(loraB),
      low: scope.allocate(rows * adapter.rank),
      rows,
      inputs,
      outputs,
      rank: adapter.rank,
      scale: adapter.alpha / adapter.rank,
    };

    if (residual && residual !== y) backend.copy(residual, y);
    backend.matmul({
      layout: "nt",
      a: x,
      b: weight,
      c: y,
      m: rows,
      n: outputs,
      k: inputs,
      accumulate: !!residual,
    });
    if (lora) backend.lora({ ...lora, y });

    return ({ gradients }, dy, dx, accumulate = false) => {
      backend.matmul({
        layout: "nn",
        a: dy,
        b: weight,
        c: dx,
        m: rows,
        n: inputs,
        k: outputs,
        accumulate,
      });
      const dWeight = gradients.find(projection.weight);
      if (dWeight) {
        backend.matmul({
          layout: "tn",
          a: dy,
          b: x,
          c: dWeight,
          m: outputs,
          n: inputs,
          k: rows,
          accumulate: true,
        });
      }
      if (lora) {
        backend.loraBackward({
          ...lora,
          dy,
          dx,
          da: gradients.get(loraA),
          db: gradients.get(loraB),
        });
      }
    };
  }
}
