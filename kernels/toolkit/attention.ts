/** Attention for users. A causal batch is a forest of chains, so both kinds run the tree kernel. */

import { z } from "npm:zod@4.6.7";
import type { Attention, DeviceArray } from "../backend.ts";
import { axisLength, finiteF32, KernelCall, roundUp } from "./call.ts";
import type { ComputeDevice, DeviceTensor, TensorInput } from "./device.ts";
import { layOutTree, type TreeLayout } from "./tree.ts";

/** Queries, keys and values. A causal batch adds a first axis. No rotary positions are applied. */
export interface AttentionInputs {
  /** [tokens, heads, headDim] */
  q: TensorInput;
  /** [tokens, kvHeads, headDim] */
  k: TensorInput;
  /** [tokens, kvHeads, headDim] */
  v: TensorInput;
}

/** The heads of either kind of attention. */
export interface AttentionShape {
  /** Query heads. */
  heads: number;
  /**
   * Key and value heads, each read by `heads / kvHeads` consecutive query heads. Default `heads`.
   */
  kvHeads?: number;
  /** At most 256. A multiple of 8 is fastest, as any other size is padded. */
  headDim: number;
  /** Multiplies the scores. Default `headDim ** -0.5`. */
  scale?: number;
}

/** Sequences of equal length, one after another. */
export interface CausalShape extends AttentionShape {
  /** The length of each sequence. */
  tokens: number;
  /** The number of sequences. Default 1. */
  batch?: number;
}

/** A tree of tokens, or several. */
export interface TreeShape extends AttentionShape {
  /** Each token's parent, or -1 for a root. Tokens may come in any order. */
  parents: ArrayLike<number>;
}

/** The gradients of attention's inputs, in their shapes. Disposal frees all three. */
export interface AttentionGradients extends Disposable {
  /** The queries' gradient. */
  dq: DeviceTensor;
  /** The keys' gradient. */
  dk: DeviceTensor;
  /** The values' gradient. */
  dv: DeviceTensor;
}

const HEAD_DIM_STEP = 8;

const headsSchema = z.strictObject({
  heads: axisLength,
  kvHeads: axisLength.optional(),
  headDim: axisLength.max(256),
  scale: finiteF32.optional(),
});
const causalSchema = headsSchema.extend({ tokens: axisLength, batch: axisLength.optional() });
const treeSchema = headsSchema.extend({
  parents: z.custom<ArrayLike<number>>(
    (value) => typeof value === "object" && (value as ArrayLike<number> | null)?.length! > 0,
    "expected an array with a parent, or -1, for each token",
  ),
});

/**
 * A forward pass, run on copies that are in preorder and have padded heads where that is needed.
 */
class AttentionPass {
  readonly #args: Attention;
  readonly #tree: TreeLayout;
  readonly #queryAxes: Record<string, number>;
  readonly #headDim: number;
  /** Multiplies the queries, to turn the kernel's own scale into the one that was asked for. */
  readonly #queryFactor: number;

  /** `listParents` runs only once the inputs have shown that `tokenAxes` is no mistake. */
  constructor(
    private readonly call: KernelCall,
    inputs: AttentionInputs,
    { heads, kvHeads = heads, headDim, scale = headDim ** -0.5 }: AttentionShape,
    tokenAxes: Record<string, number>,
    listParents: () => ArrayLike<number>,
  ) {
    if (heads % kvHeads !== 0) {
      call.refuse(`heads (${heads}) must be a multiple of kvHeads (${kvHeads})`);
    }
    this.#queryAxes = { ...tokenAxes, heads, headDim };
    const q = call.input(inputs, "q", this.#queryAxes);
    const k = call.input(inputs, "k", { ...tokenAxes, kvHeads, headDim });
    const v = call.input(inputs, "v", { ...tokenAxes, kvHeads, headDim });
    const tree = this.#tree = layOutTree(call, listParents());
    const rows = tree.rows.length, padded = roundUp(headDim, HEAD_DIM_STEP);
    this.#headDim = headDim;
    this.#queryFactor = Math.fround(scale * padded ** 0.5);
    this.#args = {
      q: this.#toKernel(q, this.#queryFactor),
      k: this.#toKernel(k),
      v: this.#toKernel(v),
      positions: call.upload(tree.positions),
      pathStarts: call.upload(tree.pathStarts),
      paths: call.upload(tree.paths),
      out: call.allocate(rows * heads * padded),
      logSums: call.allocate(rows * heads),
      ...{ rows, heads, kvHeads, headDim: padded },
    };
    call.backend.attention(this.#args);
  }

  output(): DeviceTensor {
    return this.call.output(this.#fromKernel(this.#args.out));
  }

  gradients(inputs: { dOut: TensorInput }): AttentionGradients {
    const { call } = this, args = this.#args;
    const dOut = this.#toKernel(call.input(inputs, "dOut", this.#queryAxes));
    const [dq, dk, dv] = [args.q, args.k, args.v].map(({ length }) => call.allocate(length));
    const ends = call.upload(this.#tree.ends);
    call.backend.attentionBackward({ ...args, ends, dOut, dq, dk, dv });
    return call.outputs({
      dq: this.#fromKernel(dq, this.#queryFactor),
      dk: this.#fromKernel(dk),
      dv: this.#fromKernel(dv),
    });
  }

  #toKernel(array: DeviceArray, factor = 1): DeviceArray {
    const padded = roundUp(this.#headDim, HEAD_DIM_STEP);
    return this.#pickRows(
      this.#resizeHeads(array, this.#headDim, padded, factor),
      this.#tree.tokens,
    );
  }

  #fromKernel(array: DeviceArray, factor = 1): DeviceArray {
    const ordered = this.#pickRows(array, this.#tree.rows);
    return this.#resizeHeads(ordered, this.#args.headDim, this.#headDim, factor);
  }

  /** Pads or cuts each head and scales it, as one product with a diagonal matrix. */
  #resizeHeads(a: DeviceArray, from: number, to: number, factor: number): DeviceArray {
    if (from === to && factor === 1) return a;
    const diagonal = new Float32Array(from * to), m = a.length / from;
    for (let i = 0; i < this.#headDim; i++) diagonal[i * to + i] = factor;
    const b = this.call.upload(diagonal), c = this.call.allocate(m * to);
    this.call.backend.matmul({ layout: "nn", a, b, c, m, n: to, k: from, accumulate: false });
    return c;
  }

  #pickRows(table: DeviceArray, order: Uint32Array): DeviceArray {
    if (order.every((row, index) => row === index)) return table;
    const indices = this.call.upload(order), out = this.call.allocate(table.length);
    const rows = order.length;
    this.call.backend.gather({ table, indices, out, rows, width: table.length / rows });
    return out;
  }
}

function runCausal(call: KernelCall, inputs: AttentionInputs, shape: CausalShape): AttentionPass {
  const { batch = 1, tokens, ...heads } = call.validate(causalSchema, shape);
  const listParents = (): Int32Array =>
    new Int32Array(batch * tokens).map((_, token) => token % tokens === 0 ? -1 : token - 1);
  return new AttentionPass(call, inputs, heads, { batch, tokens }, listParents);
}

function runTree(call: KernelCall, inputs: AttentionInputs, shape: TreeShape): AttentionPass {
  const { parents, ...heads } = call.validate(treeSchema, shape);
  return new AttentionPass(call, inputs, heads, { tokens: parents.length }, () => parents);
}

/**
 * Computes `softmax(scale · q · kᵀ) · v`, where each token attends to itself and those before it.
 * The result has the shape of `q`. No matrix of scores is stored, so memory is linear in the
 * tokens.
 *
 * @example
 * ```ts
 * import { causalAttention, causalAttentionBackward, openDevice } from "../../mod.ts";
 *
 * using device = await openDevice();
 * const shape = { tokens: 16, heads: 2, headDim: 8 };
 * const random = () => Float32Array.from({ length: 16 * 2 * 8 }, Math.random);
 * const inputs = { q: random(), k: random(), v: random() };
 *
 * using out = causalAttention(device, inputs, shape);
 * // The gradients of sum(out²) / 2. `out` never leaves the device.
 * using gradients = causalAttentionBackward(device, { ...inputs, dOut: out }, shape);
 * console.log((await gradients.dq.read())[20]);
 * ```
 */
export function causalAttention(
  device: ComputeDevice,
  inputs: AttentionInputs,
  shape: CausalShape,
): DeviceTensor {
  using call = new KernelCall("causalAttention", device);
  return runCausal(call, inputs, shape).output();
}

/**
 * Computes the gradients of {@link causalAttention} from `dOut`, the gradient of its result. It
 * runs the forward pass again, so nothing has to be kept from an earlier call.
 */
export function causalAttentionBackward(
  device: ComputeDevice,
  inputs: AttentionInputs & { dOut: TensorInput },
  shape: CausalShape,
): AttentionGradients {
  using call = new KernelCall("causalAttentionBackward", device);
  return runCausal(call, inputs, shape).gradients(inputs);
}

/**
 * Computes attention in which each token attends to itself and its ancestors, so that a prefix
 * shared by many sequences is computed once. The result has the shape of `q`.
 *
 * @example
 * ```ts
 * import { openDevice, treeAttention } from "../../mod.ts";
 *
 * using device = await openDevice();
 * // A prompt of two tokens, and two replies of one token each.
 * const shape = { parents: [-1, 0, 1, 1], heads: 1, headDim: 1 };
 * const zeros = new Float32Array(4), v = Float32Array.of(1, 2, 3, 9);
 * using out = treeAttention(device, { q: zeros, k: zeros, v }, shape);
 * console.log(await out.read()); // The mean of each path: 1, 1.5, 2, 4
 * ```
 */
export function treeAttention(
  device: ComputeDevice,
  inputs: AttentionInputs,
  shape: TreeShape,
): DeviceTensor {
  using call = new KernelCall("treeAttention", device);
  return runTree(call, inputs, shape).output();
}

/**
 * Computes the gradients of {@link treeAttention} from `dOut`, the gradient of its result. It runs
 * the forward pass again, so nothing has to be kept from an earlier call.
 */
export function treeAttentionBackward(
  device: ComputeDevice,
  inputs: AttentionInputs & { dOut: TensorInput },
  shape: TreeShape,
): AttentionGradients {
  using call = new KernelCall("treeAttentionBackward", device);
  return runTree(call, inputs, shape).gradients(inputs);
}
