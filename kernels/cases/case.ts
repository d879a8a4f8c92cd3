/** A case is one kernel call whose arrays live on the host, so that any backend can run it. */

import type { DeviceArray, Kernels, WeightFormat } from "../backend.ts";
import { hash, RandomStream } from "../random.ts";

export type KernelName = keyof Kernels;
export type HostArray = Float32Array | Uint32Array;

/** A kernel's arguments with every device array replaced by an `A`. */
export type ArgsOf<K extends KernelName, A = HostArray> = WithArrays<Parameters<Kernels[K]>[0], A>;
type WithArrays<Args, A> = { [P in keyof Args]: WithArray<Args[P], A> };
type WithArray<Value, A> = Value extends string | readonly number[] ? Value
  : Value extends DeviceArray ? A
  : Value extends object ? WithArrays<Value, A>
  : Value;

export interface Case<Args extends object = object> {
  readonly kernel: KernelName;
  readonly name: string;
  /**
   * Builds the arguments, which are the same at every call. A backward case also holds those of its
   * forward pass. An array inside an argument, such as `lora.a`, is repeated at the top level,
   * which gives it a name.
   */
  build(): Args;
}

/** The arrays that each kernel may change. */
export const OUTPUTS: { readonly [K in KernelName]: readonly (keyof ArgsOf<K> & string)[] } = {
  gather: ["out"],
  gatherBackward: ["dTable"],
  matmul: ["c"],
  linear: ["low", "y"],
  linearBackward: ["dx", "dWeight", "dBias", "da", "db"],
  rmsNorm: ["y"],
  rmsNormBackward: ["dx", "dGain"],
  splitHeads: ["q", "k", "v"],
  splitHeadsBackward: ["dQkv", "dGains"],
  attention: ["out", "logSums"],
  attentionBackward: ["dq", "dk", "dv"],
  swiglu: ["out"],
  swigluBackward: ["gateUp"],
  policyLoss: ["logits", "stats"],
  sample: ["logits", "chosen", "logProbs"],
  advantages: ["out"],
  adamW: ["weights", "mean", "variance", "norm"],
};

const READS_FORWARD_PASS: Partial<Record<KernelName, KernelName>> = {
  linearBackward: "linear",
  attentionBackward: "attention",
};

/** The kernels that a case calls: its own, after the forward pass whose results it reads. */
export function callsOf(kernel: KernelName): KernelName[] {
  const forward = READS_FORWARD_PASS[kernel];
  return forward ? [forward, kernel] : [kernel];
}

/** Names a case after its shape, and seeds its numbers from that name. */
export function defineCase<K extends KernelName, Args extends ArgsOf<K>>(
  kernel: K,
  shape: object,
  build: (random: RandomStream) => Args,
): Case<Args> {
  const name = [kernel, ...Object.entries(shape).map((entry) => entry.join("="))].join(" ");
  return {
    kernel,
    name,
    build: () => build(new RandomStream(hash(...new TextEncoder().encode(name)))),
  };
}

/** Numbers spread evenly over `-spread .. spread`. */
export function noise(random: RandomStream, length: number, spread = 1): Float32Array {
  const values = new Float32Array(length);
  for (let i = 0; i < length; i++) values[i] = (2 * random.float() - 1) * spread;
  return values;
}

/** Weights as a format stores them. */
export function stored(values: Float32Array, format: WeightFormat = "f32"): HostArray {
  if (format === "f32") return values;
  const halves = format === "f16"
    ? new Float16Array(values)
    : Uint16Array.from(new Uint32Array(values.buffer), (bits) => bits >>> 16);
  return new Uint32Array(halves.buffer);
}

/** Replaces every array, at any depth. One that appears twice is converted once. */
export function mapArrays<A>(args: object, convert: (array: HostArray) => A): Record<string, A> {
  const converted = new Map<HostArray, A>();
  const visit = (value: unknown): unknown => {
    if (ArrayBuffer.isView(value)) {
      const array = value as HostArray;
      if (!converted.has(array)) converted.set(array, convert(array));
      return converted.get(array);
    }
    if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, visit(inner)]));
  };
  return visit(args) as Record<string, A>;
}

/** An output that must be replaced: any element that is skipped, or added to, stays NaN. */
export function unwritten(length: number): Float32Array {
  return new Float32Array(length).fill(NaN);
}

export function integers(length: number, valueAt: (index: number) => number): Uint32Array {
  return Uint32Array.from({ length }, (_, index) => valueAt(index));
}

/** Where each of these runs starts when they are laid end to end, and where the last one ends. */
export function cumulativeStarts(lengths: readonly number[]): Uint32Array {
  const starts = new Uint32Array(lengths.length + 1);
  lengths.forEach((length, index) => starts[index + 1] = starts[index] + length);
  return starts;
}
