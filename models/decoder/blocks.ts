/** The parts of a decoder layer. In training, each runs its kernels and returns its backward pass. */

import type { Backend, DeviceArray, Linear, LinearOperands } from "../../kernels/backend.ts";
import { Scope } from "../../kernels/scope.ts";
import { type Parameters, stackName, type Weights } from "../parameters.ts";
import type { LayerActivations } from "./activations.ts";
import type { Architecture, Layer, LinearLayer, LoraShape } from "./architecture.ts";
import { gather, gatherBackward } from "./gather.ts";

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

/** What a backward pass has. */
export interface Backward {
  /** Of whatever is trained. */
  gradients: Parameters;
  ends: DeviceArray;
}

/** A step's output. Given its gradient, `undo` gives `dx` that of the step's input. */
interface Step {
  y: DeviceArray;
  undo(pass: Backward, dy: DeviceArray, dx?: DeviceArray): void;
}

/** The blocks of a model over some rows. What a backward pass needs of them is kept in `scope`. */
export class Blocks {
  readonly #backend: Backend;

  constructor(
    private readonly model: { architecture: Architecture; base: Weights; adapter?: Adapter },
    private readonly scope: Scope,
    private readonly rows: Rows,
  ) {
    this.#backend = scope.backend;
  }

  /** A whole layer in seven kernels, which leave their results in `into`. Its `y` may be `x`. */
  infer(
    layer: Layer,
    x: DeviceArray,
    into: Partial<LayerActivations> & Pick<LayerActivations, "y">,
    cache?: KeysAndValues,
  ): void {
    const { scope, rows: { count: rows }, model: { base, architecture } } = this;
    const { linears, inputNorm, mlpNorm } = layer, width = architecture.mlpWidth;
    const apply = (
      linear: LinearLayer,
      x: DeviceArray,
      rest: Pick<Linear, "y" | "norm" | "residual">,
    ) =>
      this.#backend.linear({ ...this.#operands(linear, x), bias: base.find(linear.bias), ...rest });
    const normOf = (gain: string) => ({ gain: base.get(gain), epsilon: architecture.normEpsilon });

    const { y, middle = y, qkv = scope.allocate(rows * linears.qkv.outputs) } = into;
    apply(linears.qkv, x, { y: qkv, norm: normOf(inputNorm) });
    apply(linears.o, this.#attend(layer, qkv, { cache, into }).y, { y: middle, residual: x });
    const { gateUp = scope.allocate(rows * 2 * width) } = into, out = scope.allocate(rows * width);
    apply(linears.gateUp, middle, { y: gateUp, norm: normOf(mlpNorm) });
    this.#backend.swiglu({ gateUp, out, rows, width });
    apply(linears.down, out, { y, residual: middle });
  }

  /**
   * A whole layer. With `wanted`, `y` has only those rows, and the rest stop after attention. What
   * is `known` is not computed again. In `undo`, `dy` and `known.gateUp` are overwritten, and `dx` is
   * `dy` itself unless rows were dropped.
   */
  train(
    layer: Layer,
    x: DeviceArray,
    { wanted, known }: { wanted?: readonly number[]; known?: LayerActivations } = {},
  ): Step {
    const { scope } = this, { linears } = layer;
    const pick = (from: DeviceArray): DeviceArray =>
      wanted ? gather(scope, wanted, from, from.length / this.rows.count) : from;
    const normed = this.normalize(layer.inputNorm, x);
    const qkv = this.#project(linears.qkv, normed.y, known?.qkv);
    const heads = this.#attend(layer, qkv.y, { into: known, isKnown: known !== undefined });
    const picked = pick(heads.y);
    const middle = this.#project(linears.o, picked, known?.middle, pick(x));
    const mlp = this.#feedForward(layer, middle.y, known);

    const undo: Step["undo"] = (pass, dy, dx) => {
      mlp.undo(pass, dy, dy);
      using temporaries = new Scope(this.#backend);
      const spread = (from: DeviceArray, to: DeviceArray): DeviceArray => {
        this.#backend.clear(to);
        gatherBackward(temporaries, wanted!, from, to, to.length / this.rows.count);
        return to;
      };
      const dPicked = temporaries.allocate(picked.length);
      middle.undo(pass, dy, dPicked);
      const dHeads = wanted ? spread(dPicked, temporaries.allocate(heads.y.length)) : dPicked;
      const dQkv = temporaries.allocate(qkv.y.length);
      heads.undo(pass, dHeads, dQkv);
      if (!dx) return qkv.undo(pass, dQkv);
      const dNormed = temporaries.allocate(x.length);
      qkv.undo(pass, dQkv, dNormed);
      normed.undo(pass, dNormed, wanted ? spread(dy, dx) : dx);
    };
    return { y: mlp.y, undo };
  }

  /** RMSNorm into `y`. Its `undo` adds to `dx`. */
  normalize(gain: string, x: DeviceArray, y = this.scope.allocate(x.length)): Step {
    const { width, normEpsilon: epsilon } = this.model.architecture;
    const operands = { x, gain: this.model.base.get(gain), rows: x.length / width, width, epsilon };
    this.#backend.rmsNorm({ ...operands, y });
    const undo: Step["undo"] = ({ gradients }, dy, dx) => {
      const dGain = gradients.find(gain);
      this.#backend.rmsNormBackward({ ...operands, dy, dx: dx!, accumulate: true, dGain });
    };
    return { y, undo };
  }

  /** From stacked queries, keys and values to the heads' outputs, which `into` may hold already. */
  #attend(
    { headNorms }: Layer,
    qkv: DeviceArray,
    options: { cache?: KeysAndValues; into?: Partial<LayerActivations>; isKnown?: boolean },
  ): Step {
    const { cache = this.#ownCache(), into, isKnown } = options;
    const { scope, rows: { count: rows, positions, pathStarts, paths, angles } } = this;
    const { heads, kvHeads, headDim, normEpsilon: epsilon } = this.model.architecture;
    const q = scope.allocate(rows * heads * headDim), out = into?.heads ?? scope.allocate(q.length);
    const logSums = into?.logSums ?? scope.allocate(rows * heads), { k, v } = cache;
    const gains = headNorms.length > 0 ? stackName(headNorms[0]) : undefined;
    const sizes = { positions, rows, heads, kvHeads, headDim };
    const split = { ...sizes, qkv, gains: this.model.base.find(gains), epsilon, angles };
    const attention = { ...sizes, q, k, v, pathStarts, paths, out, logSums };
    this.#backend.splitHeads({ ...split, q, k: cache.ownK, v: cache.ownV });
    if (!isKnown) this.#backend.attention(attention);

    const undo: Step["undo"] = ({ gradients, ends }, dOut, dQkv) => {
      using temporaries = new Scope(this.#backend);
      const [dq, dk, dv] = [q, k, v].map(({ length }) => temporaries.allocate(length));
      this.#backend.attentionBackward({ ...attention, ends, dOut, dq, dk, dv });
      const dGains = gradients.find(gains);
      this.#backend.splitHeadsBackward({ ...split, dq, dk, dv, dQkv: dQkv!, dGains });
    };
    return { y: out, undo };
  }

  /** For rows that attend only to each other. */
  #ownCache(): KeysAndValues {
    const { kvHeads, headDim } = this.model.architecture;
    const [k, v] = [0, 1].map(() => this.scope.allocate(this.rows.count * kvHeads * headDim));
    return { k, v, ownK: k, ownV: v };
  }

  /** `y = x + swiglu(norm(x))`. Its `undo` adds the branch's share to `dx`. */
  #feedForward({ linears, mlpNorm }: Layer, x: DeviceArray, known?: LayerActivations): Step {
    const { width, mlpWidth } = this.model.architecture, rows = x.length / width;
    const normed = this.normalize(mlpNorm, x);
    const gateUp = this.#project(linears.gateUp, normed.y, known?.gateUp);
    const gate = { gateUp: gateUp.y, rows, width: mlpWidth };
    const out = this.scope.allocate(rows * mlpWidth);
    this.#backend.swiglu({ ...gate, out });
    const down = this.#project(linears.down, out, known?.y, x);

    const undo: Step["undo"] = (pass, dy, dx) => {
      using temporaries = new Scope(this.#backend);
      const dOut = temporaries.allocate(out.length), dNormed = temporaries.allocate(x.length);
      down.undo(pass, dy, dOut);
      this.#backend.swigluBackward({ ...gate, dOut });
      gateUp.undo(pass, gateUp.y, dNormed);
      normed.undo(pass, dNormed, dx);
    };
    return { y: down.y, undo };
  }

  /**
   * `y = residual + x · Wᵀ + bias + LoRA(x)`, unless that is `known`. Its `undo` replaces `dx`, and
   * ignores the residual.
   */
  #project(linear: LinearLayer, x: DeviceArray, known?: DeviceArray, residual?: DeviceArray): Step {
    const operands = this.#operands(linear, x), { rows, lora, sections } = operands;
    const low = lora && !known
      ? this.scope.allocate(rows * sections.length * lora.rank)
      : undefined;
    const y = known ?? this.scope.allocate(rows * linear.outputs);
    const bias = this.model.base.find(linear.bias);
    if (!known) this.#backend.linear({ ...operands, low, bias, residual, y });

    const undo: Step["undo"] = ({ gradients }, dy, dx) =>
      this.#backend.linearBackward({
        ...operands,
        low,
        dy,
        dx,
        dWeight: gradients.find(linear.weight),
        dBias: gradients.find(linear.bias),
        da: lora && gradients.get(linear.loraA),
        db: lora && gradients.get(linear.loraB),
      });
    return { y, undo };
  }

  #operands(
    { weight, loraA, loraB, inputs, sections }: LinearLayer,
    x: DeviceArray,
  ): LinearOperands {
    const { base, adapter } = this.model;
    const lora = adapter && {
      a: adapter.weights.get(loraA),
      b: adapter.weights.get(loraB),
      rank: adapter.rank,
      scale: adapter.alpha / adapter.rank,
    };
    const rows = x.length / inputs;
    return { x, weight: base.get(weight), format: base.format, lora, rows, inputs, sections };
  }
}
