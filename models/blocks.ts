/** The parts of a decoder layer. Each runs its forward kernels and returns its own backward pass. */

import type { Attention, Backend, DeviceArray } from "../kernels/backend.ts";
import type { Scope } from "../kernels/scope.ts";
import type { Architecture, Layer, LoraShape, Norm, Projection } from "./architecture.ts";
import type { Parameters } from "./parameters.ts";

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
export type UndoBlock = (pass: Backward, dStream: DeviceArray) => void;

/** The blocks of a model over some rows. What a backward pass needs of them is kept in `scope`. */
export class Blocks {
  readonly backend: Backend;

  constructor(
    readonly model: { architecture: Architecture; weights: Parameters; adapter?: Adapter },
    readonly scope: Scope,
    readonly rows: Rows,
  ) {
    this.backend = scope.backend;
  }

  /** `y = x + attention(norm(x))`. `y` may be `x` when nothing will be undone. */
  attend(
    { projections, norms }: Layer,
    x: DeviceArray,
    y: DeviceArray,
    cache: KeysAndValues,
  ): UndoBlock {
    const { backend, scope, rows: { count, positions, pathStarts, paths } } = this;
    const { heads, kvHeads, headDim } = this.model.architecture;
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

    const undoNorm = this.normalize(count, norms.input, x, normed);
    const undoQ = this.#projectHeads(projections.q, norms.q, normed, q);
    const undoK = this.#projectHeads(projections.k, norms.k, normed, cache.ownK);
    const undoV = this.#project(projections.v, normed, cache.ownV);
    backend.attention(attention);
    const undoO = this.#project(projections.o, out, y, x);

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
  feedForward(
    { projections, norms }: Layer,
    x: DeviceArray,
    y: DeviceArray,
  ): UndoBlock {
    const { scope, rows: { count } } = this;
    const length = count * this.model.architecture.mlpWidth;
    const normed = scope.allocate(x.length);
    const [gate, up, out] = [0, 1, 2].map(() => scope.allocate(length));

    const undoNorm = this.normalize(count, norms.mlp, x, normed);
    const undoGate = this.#project(projections.gate, normed, gate);
    const undoUp = this.#project(projections.up, normed, up);
    this.backend.swiglu({ gate, up, out, length });
    const undoDown = this.#project(projections.down, out, y, x);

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
    projection: Projection,
    norm: Norm,
    x: DeviceArray,
    y: DeviceArray,
  ): Undo {
    const { scope, rows: { count, positions, angles } } = this;
    const rotation = {
      positions,
      angles,
      rows: count,
      heads: projection.outputs / norm.width,
      headDim: norm.width,
    };
    const raw = scope.allocate(count * projection.outputs);

    const undoProjection = this.#project(projection, x, raw);
    const undoNorm = this.normalize(count * rotation.heads, norm, raw, y);
    this.backend.rope({ ...rotation, x: y, inverse: false });

    return (pass, dy, dx, accumulate) => {
      const dRaw = pass.scope.allocate(raw.length);
      this.backend.rope({ ...rotation, x: dy, inverse: true });
      undoNorm(pass, dy, dRaw);
      undoProjection(pass, dRaw, dx, accumulate);
    };
  }

  normalize(
    rows: number,
    { gain, width }: Norm,
    x: DeviceArray,
    y: DeviceArray,
  ): Undo {
    const operands = {
      x,
      gain: this.model.weights.get(gain),
      rows,
      width,
      epsilon: this.model.architecture.normEpsilon,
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
    projection: Projection,
    x: DeviceArray,
    y: DeviceArray,
    residual?: DeviceArray,
  ): Undo {
    const { backend, scope, rows: { count: rows }, model: { adapter } } = this;
    const { inputs, outputs, loraA, loraB } = projection;
    const weight = this.model.weights.get(projection.weight);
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
