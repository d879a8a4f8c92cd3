/**
 * The arithmetic of a decoder and its training, as one interface that `webgpu` and `cpu` implement.
 *
 * Arrays are flat and row-major, f32 unless marked u32, and may be longer than their stated shape.
 * Kernels run in the order they are called, and the same inputs always give the same bits.
 * Only an array marked large may be longer than the backend's `maxBindingWords`.
 * Sizes are not checked here. `toolkit/` is the checked form that mod.ts exports.
 * Every size is at least 1. No array is both an input and an output unless its comment says so.
 */

/** A run of 32-bit words in a backend's memory. */
export interface DeviceArray {
  readonly length: number;
}

/** A range of words to copy. Unlike a view, it may start anywhere. */
export interface Span {
  from: number;
  to: number;
  length: number;
}

/** Gives a span its default, and refuses one that leaves either array. */
export function spanOf(source: DeviceArray, target: DeviceArray, span?: Span): Span {
  const { from, to, length } = span ??= { from: 0, to: 0, length: source.length };
  if (from + length <= source.length && to + length <= target.length) return span;
  throw new RangeError(
    `cannot copy ${length} words at ${from} of ${source.length} to ${to} of ${target.length}`,
  );
}

/** A view's offset is a multiple of this many words: WebGPU binds buffers at 256-byte steps. */
export const VIEW_ALIGNMENT = 64;

/**
 * How frozen weights are stored. A 16-bit format packs two values in a word, the first in the low
 * half, and its rows are a multiple of 8 long. Arithmetic is f32, but see {@link Precision}.
 */
export type WeightFormat = "f32" | "bf16" | "f16";

/**
 * How `cpu` multiplies by bf16 weights. `f32` widens the weights. `bf16` rounds the other operand to
 * bf16, and sums the products in f32. `auto` is `bf16` on a processor where that is faster.
 */
export type Precision = "auto" | "f32" | "bf16";

/** `out[r] = table[indices[r]]`: the embedding, and any other pick of rows. */
export interface Gather {
  /** [any, width]. Large. */
  table: DeviceArray;
  /** The table's format. Default `f32`. */
  format?: WeightFormat;
  /** u32 [rows] */
  indices: DeviceArray;
  /** [rows, width] */
  out: DeviceArray;
  rows: number;
  /** A multiple of 4. */
  width: number;
}

/** The gradient of a gather, with its indices inverted so that each sum has one writer. */
export interface GatherBackward {
  dOut: DeviceArray;
  /** u32 [count]: distinct rows of the table. */
  targets: DeviceArray;
  /** u32 [count + 1]: target t sums the rows of `dOut` in `sources[starts[t] .. starts[t + 1]]`. */
  starts: DeviceArray;
  /** u32 */
  sources: DeviceArray;
  /** Large. Added to. */
  dTable: DeviceArray;
  count: number;
  width: number;
}

/** `c[m, n] = a · b`, summed over k. Any sizes. */
export interface Matmul {
  /**
   * `nt`: a[m, k], b[n, k], a layer's forward pass. `nn`: a[m, k], b[k, n], its input's gradient.
   * `tn`: a[k, m], b[k, n], its weight's gradient.
   */
  layout: "nt" | "nn" | "tn";
  a: DeviceArray;
  /** Large in `nt` and `nn`. */
  b: DeviceArray;
  /** The format of `b`, in `nt` and `nn`. Default `f32`. */
  format?: WeightFormat;
  /** Large in `tn`. */
  c: DeviceArray;
  m: number;
  n: number;
  k: number;
  /** Add to `c` instead of replacing it. */
  accumulate: boolean;
}

/** A low-rank update for each section of a linear layer. */
export interface Lora {
  /** [sections · rank, inputs] */
  a: DeviceArray;
  /** [outputs, rank]: a section's rows multiply that section's `rank` columns of `low`. */
  b: DeviceArray;
  /** The adapter's rank, of any size. */
  rank: number;
  scale: number;
}

/** Up to three projections of one input, such as queries, keys and values, stacked as one layer. */
export interface LinearOperands {
  /** [rows, inputs] */
  x: DeviceArray;
  /** [outputs, inputs]. Large. */
  weight: DeviceArray;
  format: WeightFormat;
  lora?: Lora;
  /**
   * [rows, sections · rank]: room for `scale · x · aᵀ`, which the forward pass keeps for a backward
   * pass over the same rows. A backend that does without it leaves it alone.
   */
  low?: DeviceArray;
  rows: number;
  /** A multiple of 4. */
  inputs: number;
  /** Each projection's number of outputs, a multiple of 4. `outputs` is their sum. */
  sections: readonly number[];
}

/** `y = residual + x · weightᵀ + bias + low · bᵀ` */
export interface Linear extends LinearOperands {
  /** Reads `x` through this RMSNorm. Only without `low`. */
  norm?: { gain: DeviceArray; epsilon: number };
  /** [outputs] */
  bias?: DeviceArray;
  /** [rows, outputs]. It may be `y`. */
  residual?: DeviceArray;
  /** [rows, outputs] */
  y: DeviceArray;
}

/**
 * A gradient that is absent is not computed. With `lora` come `da` and `db`, and `low` unless it is
 * to be computed again.
 */
export interface LinearBackward extends LinearOperands {
  dy: DeviceArray;
  /** Replaced. */
  dx?: DeviceArray;
  /** Large. Added to, as are the other three. */
  dWeight?: DeviceArray;
  dBias?: DeviceArray;
  da?: DeviceArray;
  db?: DeviceArray;
}

/** What both directions of RMSNorm read. */
export interface RmsNormOperands {
  /** [rows, width] */
  x: DeviceArray;
  /** [width] */
  gain: DeviceArray;
  rows: number;
  /** A multiple of 4. */
  width: number;
  epsilon: number;
}

/** `y = gain · x / sqrt(mean(x²) + epsilon)`, row by row. */
export interface RmsNorm extends RmsNormOperands {
  y: DeviceArray;
}

export interface RmsNormBackward extends RmsNormOperands {
  dy: DeviceArray;
  dx: DeviceArray;
  /** Add to `dx` instead of replacing it. */
  accumulate: boolean;
  /** Added to. Absent when the gain is frozen. */
  dGain?: DeviceArray;
}

/** What both directions of `splitHeads` read. */
export interface SplitHeadsOperands {
  /** [rows, heads + 2 · kvHeads, headDim]: each row's queries, keys and values. */
  qkv: DeviceArray;
  /** [2, headDim]: the gains of an RMSNorm on each query head and each key head, if there is one. */
  gains?: DeviceArray;
  epsilon: number;
  /** u32 [rows] */
  positions: DeviceArray;
  /** [position, headDim]: headDim / 2 cosines, then as many sines. */
  angles: DeviceArray;
  rows: number;
  heads: number;
  kvHeads: number;
  /** A multiple of 8, at most 256. */
  headDim: number;
}

/**
 * Copies out the values, and the queries and keys after their norm and their rotary positions: each
 * pair (x[i], x[i + headDim / 2]) of a head turns by its angle.
 */
export interface SplitHeads extends SplitHeadsOperands {
  /** [rows, heads, headDim] */
  q: DeviceArray;
  /** [rows, kvHeads, headDim] */
  k: DeviceArray;
  v: DeviceArray;
}

/** Without `gains`, `qkv` is not read. */
export interface SplitHeadsBackward extends SplitHeadsOperands {
  dq: DeviceArray;
  dk: DeviceArray;
  dv: DeviceArray;
  /** Replaced. */
  dQkv: DeviceArray;
  /** Added to. Absent when the gains are frozen. */
  dGains?: DeviceArray;
}

/**
 * Attention over a token tree, with scores scaled by `headDim ** -0.5`. Row r attends to the
 * `positions[r] + 1` slots listed from `paths[pathStarts[r]]` on: its ancestors, then itself.
 * Query head h reads key head `floor(h / (heads / kvHeads))`.
 */
export interface Attention {
  /** [rows, heads, headDim] */
  q: DeviceArray;
  /** [slots, kvHeads, headDim] */
  k: DeviceArray;
  v: DeviceArray;
  /** u32 [rows] */
  positions: DeviceArray;
  /** u32 [rows]. The rows of one branch share a list. */
  pathStarts: DeviceArray;
  /** u32 */
  paths: DeviceArray;
  /** [rows, heads, headDim] */
  out: DeviceArray;
  /** [rows, heads]: the log of each softmax's denominator, from which its weights are rebuilt. */
  logSums: DeviceArray;
  rows: number;
  heads: number;
  kvHeads: number;
  /** A multiple of 8, at most 256. */
  headDim: number;
}

/** Rows are in preorder and slot r is row r. Reads `out` and `logSums`; replaces dq, dk and dv. */
export interface AttentionBackward extends Attention {
  /** u32 [rows]: the rows that attend to row j are exactly `j .. ends[j]`, the end excluded. */
  ends: DeviceArray;
  dOut: DeviceArray;
  dq: DeviceArray;
  dk: DeviceArray;
  dv: DeviceArray;
}

/** `out = silu(gate) · up` */
export interface Swiglu {
  /** [rows, 2, width]: each row's gates, then its ups. */
  gateUp: DeviceArray;
  /** [rows, width] */
  out: DeviceArray;
  rows: number;
  /** A multiple of 4. */
  width: number;
}

/** Replaces `gateUp` with its gradient. */
export interface SwigluBackward extends Omit<Swiglu, "out"> {
  dOut: DeviceArray;
}

/** One policy per row: the softmax of `logits / temperature` over the row's allowed columns. */
export interface Policies {
  /** [rows, columns] */
  logits: DeviceArray;
  /** u32 [rows + 1]: row r allows `allowed[allowedStarts[r] .. allowedStarts[r + 1]]`. */
  allowedStarts: DeviceArray;
  /** u32 columns, ascending within a row. A row with an empty list allows every column. */
  allowed: DeviceArray;
  rows: number;
  columns: number;
  /** Above 0. */
  temperature: number;
}

/**
 * Log-probability, entropy, loss and gradient in one pass. With p the chosen column's
 * log-probability and A the advantage, a row's loss is `gain − entropyWeight · entropy + klWeight · kl`:
 *
 *     likelihood  gain = −A · p
 *     clipped     gain = max(−A · ρ, −A · clamp(ρ, 1 − clip, 1 + clipHigh)),  ρ = exp(p − sampled)
 *                 and at most −dualClip · A where A < 0
 *     kl = min(exp(d) − d − 1, 10),  d = reference − p
 *
 * `logits` is replaced with the gradient of `scale · loss`, which is 0 outside the allowed columns.
 */
export interface PolicyLoss extends Policies {
  /** u32 [rows]: an allowed column. */
  chosen: DeviceArray;
  /** [rows, 5]: advantage, sampled and reference log-probability, entropyWeight, klWeight. */
  targets: DeviceArray;
  /** [rows, 4], written: loss (unscaled), log-probability, entropy, kl. */
  stats: DeviceArray;
  objective: "likelihood" | "clipped";
  clip: number;
  clipHigh: number;
  dualClip: number;
  scale: number;
}

/**
 * Draws one column per row. Top-k keeps every column at least as likely as the k-th. Top-p then
 * keeps a column while the strictly likelier ones hold less than `topP` of what top-k kept. The draw
 * is the first kept column whose running probability passes `uniform(key, counter)` of `random.ts`.
 *
 * `logits` is replaced with the probabilities drawn from, which are 0 for every other column.
 */
export interface Sample extends Policies {
  /** u32 [rows, 2]: key, counter. */
  draws: DeviceArray;
  /** 0 keeps all. */
  topK: number;
  /** 1 keeps all. */
  topP: number;
  /** u32 [rows], written. */
  chosen: DeviceArray;
  /** [rows], written: under the policy before top-k and top-p, as `policyLoss` computes it. */
  logProbs: DeviceArray;
}

/**
 * Agent-specific advantage normalization. A row's score is centred on the rows of its group that
 * share its opponent, and its return on those that also share its anchor. Equal values give exactly
 * 0. A row alone with its opponent keeps its score; a row alone with its anchor gets a step term of 0.
 */
export interface Advantages {
  /** [rows, 2]: episode score, step return. */
  values: DeviceArray;
  /** u32 [rows, 2]: opponent, anchor. */
  keys: DeviceArray;
  /** u32 [groups + 1]: group g is the rows `groupStarts[g] .. groupStarts[g + 1]`, maybe none. */
  groupStarts: DeviceArray;
  /** [rows, 3], written: episode term, step term, `episode + stepWeight · step`. */
  out: DeviceArray;
  groups: number;
  stepWeight: number;
  /** Divide each centred term by its sample standard deviation + 1e-6. */
  standardize: boolean;
}

/**
 * One AdamW step as PyTorch takes it, after scaling the gradient by
 * `min(1, maxNorm / (norm + 1e-6))`. A norm that is not finite leaves weights and moments alone.
 */
export interface AdamW {
  /** [length], updated in place, as are both moments. All four are large. */
  weights: DeviceArray;
  gradients: DeviceArray;
  mean: DeviceArray;
  variance: DeviceArray;
  /** [1], written: the gradient's norm before clipping. */
  norm: DeviceArray;
  /** A multiple of 4. */
  length: number;
  /** Counts from 1. */
  step: number;
  learningRate: number;
  beta1: number;
  beta2: number;
  epsilon: number;
  weightDecay: number;
  maxNorm: number;
}

export interface Kernels {
  gather(args: Gather): void;
  gatherBackward(args: GatherBackward): void;
  matmul(args: Matmul): void;
  linear(args: Linear): void;
  linearBackward(args: LinearBackward): void;
  rmsNorm(args: RmsNorm): void;
  rmsNormBackward(args: RmsNormBackward): void;
  splitHeads(args: SplitHeads): void;
  splitHeadsBackward(args: SplitHeadsBackward): void;
  attention(args: Attention): void;
  attentionBackward(args: AttentionBackward): void;
  swiglu(args: Swiglu): void;
  swigluBackward(args: SwigluBackward): void;
  policyLoss(args: PolicyLoss): void;
  sample(args: Sample): void;
  advantages(args: Advantages): void;
  adamW(args: AdamW): void;
}

/** The memory of a GPU, whose size WebGPU does not tell and other programs share. */
export interface DeviceMemory {
  /** Finds how many bytes all arrays together can take, up to `bytes`, by allocating them. */
  probe(bytes: number): Promise<number>;
  /**
   * Makes the backend usable after an `OutOfMemoryError`. First release every array allocated since
   * the last good read. Any other array that was written since then must be written again.
   */
  recover(): Promise<void>;
}

/** Kernels and the memory they work on. Disposing of it frees every array and thread. */
export interface Backend extends Kernels, Disposable {
  readonly name: "cpu" | "webgpu";
  /** The adapter or the thread count, for people. */
  readonly device: string;
  /** The kernel variants in use, by kernel. Opening a backend with them repeats the choice. */
  readonly variants: Readonly<Record<string, string>>;
  /** How many tokens to decode between reads: 1 where a read is free. */
  readonly tokensPerRead: number;
  /** The longest array that every kernel takes. Large ones are bound piece by piece. */
  readonly maxBindingWords: number;
  /** The longest array that can be allocated. */
  readonly maxArrayWords: number;
  /** The most that all arrays together can take, as far as the backend can tell. */
  readonly maxTotalBytes: number;
  /** What Deno needs with this program loaded and these kernels compiled. It is measured. */
  readonly runtimeBytes: number;
  /** Whether it computes on the host's cores and in the host's memory. */
  readonly isOnHost: boolean;
  /** Absent if `isOnHost`. */
  readonly deviceMemory?: DeviceMemory;
  /** Running totals. `peakBytes` is the most memory that arrays have held, pooled ones included. */
  readonly usage: { dispatches: number; reads: number; peakBytes: number };

  /** The contents are undefined. A length of 0 is allowed. Throws past the device's limit. */
  allocate(length: number): DeviceArray;
  /** Kernels already called may still use the array. Views are not released, only their parent. */
  release(array: DeviceArray): void;
  /** A kernel may read several views of one array, or write them, but not both. */
  view(array: DeviceArray, offset: number, length: number): DeviceArray;
  /** Fills the start of `array`, after every kernel called so far. `data` may then be reused. */
  write(array: DeviceArray, data: Float32Array | Uint32Array): void;
  /** Copies out whole arrays as they are at the call. Read together: on `webgpu` a call costs 12 ms. */
  read(arrays: readonly DeviceArray[]): Promise<ArrayBuffer[]>;
  clear(array: DeviceArray): void;
  /** Copies a span of words, by default all of `source` to the start of `target`. */
  copy(source: DeviceArray, target: DeviceArray, span?: Span): void;
}
