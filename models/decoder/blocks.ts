/** The parts of a decoder layer. In training, each runs its kernels and returns its backward pass. */

import type { Backend, DeviceArray, Linear, LinearOperands } from "../../kernels/backend.ts";
import { Scope } from "../../kernels/scope.ts";
import { type Parameters, stackName, type Weights } from "../parameters.ts";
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

/** What every step of one backward pass shares. */
export interface BackwardPass {
  /** The gradients of the trained weights. */
  gradients: Parameters;
  /** Where each row's descendants end. */
  ends: DeviceArray;
}

/** A step's output `y`, and its backward pass, which turns `y`'s gradient into its input's. */
interface Step {
  y: DeviceArray;
  backward(pass: BackwardPass, dy: DeviceArray, dx?: DeviceArray): void;
}

/** A model's blocks over some rows. The activations for a backward pass are kept in `scope`. */
export class Blocks {
  readonly #backend: Backend;

  constructor(
    private readonly model: { architecture: Architecture; base: Weights; adapter?: Adapter },
    private readonly scope: Scope,
    private readonly rows: Rows,
  ) {
    this.#backend = scope.backend;
  }

  /** Runs a whole layer in seven kernels, with no backward pass. `y` may be `x`. */
  infer(layer: Layer, x: DeviceArray, y: DeviceArray, cache?: KeysAndValues): void {
    const { scope, rows: { count: rows }, model: { base, architecture } } = this;
    const { linears, inputNorm, mlpNorm } = layer, width = architecture.mlpWidth;
    const apply = (
      linear: LinearLayer,
      x: DeviceArray,
      rest: Pick<Linear, "y" | "norm" | "residual">,
    ) =>
      this.#backend.linear({ ...this.#operands(linear, x), bias: base.find(linear.bias), ...rest });
    const norm = (gain: string) => ({ gain: base.get(gain), epsilon: architecture.normEpsilon });

    const qkv = scope.allocate(rows * linears.qkv.outputs);
    apply(linears.qkv, x, { y: qkv, norm: norm(inputNorm) });
    apply(linears.o, this.#attend(layer, qkv, cache).y, { y, residual: x });
    const gateUp = scope.allocate(rows * 2 * width), out = scope.allocate(rows * width);
    apply(linears.gateUp, y, { y: gateUp, norm: norm(mlpNorm) });
    this.#backend.swiglu({ gateUp, out, rows, width });
    apply(linears.down, out, { y, residual: y });
  }

  /**
   * Runs a whole layer for training. With `wanted`, `y` has only those rows, and the others stop
   * after attention. `backward` overwrites `dy`, which may be `dx` unless rows were dropped.
   */
  train(layer: Layer, x: DeviceArray, wanted?: readonly number[]): Step {
    const { scope } = this, { linears } = layer;
    const pick = (from: DeviceArray): DeviceArray =>
      wanted ? gather(scope, wanted, from, from.length / this.rows.count) : from;
    const normed = this.normalize(layer.inputNorm, x);
    const qkv = this.#project(linears.qkv, normed.y);
    const heads = this.#attend(layer, qkv.y);
    const picked = pick(heads.y);
    const middle = this.#project(linears.o, picked, pick(x));
    const mlp = this.#feedForward(layer, middle.y);

    const backward: Step["backward"] = (pass, dy, dx) => {
      mlp.backward(pass, dy, dy);
      using temporaries = new Scope(this.#backend);
      const spread = (from: DeviceArray, to: DeviceArray): DeviceArray => {
        this.#backend.clear(to);
        gatherBackward(temporaries, wanted!, from, to, to.length / this.rows.count);
        return to;
      };
      const dPicked = temporaries.allocate(picked.length);
      middle.backward(pass, dy, dPicked);
      const dHeads = wanted ? spread(dPicked, temporaries.allocate(heads.y.length)) : dPicked;
      const dQkv = temporaries.allocate(qkv.y.length);
      heads.backward(pass, dHeads, dQkv);
      if (!dx) return qkv.backward(pass, dQkv);
      const dNormed = temporaries.allocate(x.length);
      qkv.backward(pass, dQkv, dNormed);
      normed.backward(pass, dNormed, wanted ? spread(dy, dx) : dx);
    };
    return { y: mlp.y, backward };
  }

  /** RMSNorm into `y`. Its `backward` adds to `dx`. */
  normalize(gain: string, x: DeviceArray, y = this.scope.allocate(x.length)): Step {
    const { width, normEpsilon: epsilon } = this.model.architecture;
    const operands = { x, gain: this.model.base.get(gain), rows: x.length / width, width, epsilon };
    this.#backend.rmsNorm({ ...operands, y });
    const backward: Step["backward"] = ({ gradients }, dy, dx) => {
      const dGain = gradients.find(gain);
      this.#backend.rmsNormBackward({ ...operands, dy, dx: dx!, accumulate: true, dGain });
    };
    return { y, backward };
  }

  /** Attention, from the stacked queries, keys and values to the heads' outputs. */
  #attend({ headNorms }: Layer, qkv: DeviceArray, cache = this.#ownCache()): Step {
    const { scope, rows: { count: rows, positions, pathStarts, paths, angles } } = this;
    const { heads, kvHeads, headDim, normEpsilon: epsilon } = this.model.architecture;
    const q = scope.allocate(rows * heads * headDim), out = scope.allocate(q.length);
    const logSums = scope.allocate(rows * heads), { k, v } = cache;
    const gains = headNorms.length > 0 ? stackName(headNorms[0]) : undefined;
    const sizes = { positions, rows, heads, kvHeads, headDim };
    const split = { ...sizes, qkv, gains: this.model.base.find(gains), epsilon, angles };
    const attention = { ...sizes, q, k, v, pathStarts, paths, out, logSums };
    this.#backend.splitHeads({ ...split, q, k: cache.ownK, v: cache.ownV });
    this.#backend.attention(attention);

    const backward: Step["backward"] = ({ gradients, ends }, dOut, dQkv) => {
      using temporaries = new Scope(this.#backend);
      const [dq, dk, dv] = [q, k, v].map(({ length }) => temporaries.allocate(length));
      this.#backend.attentionBackward({ ...attention, ends, dOut, dq, dk, dv });
      const dGains = gradients.find(gains);
      this.#backend.splitHeadsBackward({ ...split, dq, dk, dv, dQkv: dQkv!, dGains });
    };
    return { y: out, backward };
  }

  /** Room for the keys and values of rows that attend only to each other. */
  #ownCache(): KeysAndValues {
    const { kvHeads, headDim } = this.model.architecture;
    const [k, v] = [0, 1].map(() => this.scope.allocate(this.rows.count * kvHeads * headDim));
    return { k, v, ownK: k, ownV: v };
  }

  /** `y = x + swiglu(norm(x))`. Its `backward` adds the branch's share to `dx`. */
  #feedForward({ linears, mlpNorm }: Layer, x: DeviceArray): Step {
    const { width, mlpWidth } = this.model.architecture, rows = x.length / width;
    const normed = this.normalize(mlpNorm, x);
    const gateUp = this.#project(linears.gateUp, normed.y);
    const gate = { gateUp: gateUp.y, rows, width: mlpWidth };
    const out = this.scope.allocate(rows * mlpWidth);
    this.#backend.swiglu({ ...gate, out });
    const down = this.#project(linears.down, out, x);

    const backward: Step["backward"] = (pass, dy, dx) => {
      using temporaries = new Scope(this.#backend);
      const dOut = temporaries.allocate(out.length), dNormed = temporaries.allocate(x.length);
      down.backward(pass, dy, dOut);
      this.#backend.swigluBackward({ ...gate, dOut });
      gateUp.backward(pass, gateUp.y, dNormed);
      normed.backward(pass, dNormed, dx);
    };
    return { y: down.y, backward };
  }

  /** `y = residual + x · Wᵀ + bias + LoRA(x)`. Its `backward` replaces `dx`, and ignores the residual. */
  #project(linear: LinearLayer, x: DeviceArray, residual?: DeviceArray): Step {
    const operands = this.#operands(linear, x), { rows, lora, sections } = operands;
    const low = lora && this.scope.allocate(rows * sections.length * lora.rank);
    const y = this.scope.allocate(rows * linear.outputs), bias = this.model.base.find(linear.bias);
    this.#backend.linear({ ...operands, low, bias, residual, y });

    const backward: Step["backward"] = ({ gradients }, dy, dx) =>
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
    return { y, backward };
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
