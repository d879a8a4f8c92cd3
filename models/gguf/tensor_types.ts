/** The types in which a GGUF file holds weights. */

import { encode } from "../hf/dtypes.ts";

export type TensorType = "f32" | "f16" | "q8_0";

interface Layout {
  /** Its number in a tensor's record. */
  id: number;
  /** The number of a file whose matrices have this type. */
  fileType: number;
  blockValues: number;
  blockBytes: number;
}

/** A block of Q8_0 is a scale in f16, and then 32 signed bytes by which it is multiplied. */
const Q8 = { blockValues: 32, blockBytes: 34 };

export const TENSOR_TYPES: Record<TensorType, Layout> = {
  f32: { id: 0, fileType: 0, blockValues: 1, blockBytes: 4 },
  f16: { id: 1, fileType: 1, blockValues: 1, blockBytes: 2 },
  q8_0: { id: 8, fileType: 7, ...Q8 },
};

/** The type of a tensor in a file of type `wanted`. Vectors stay f32, and blocks cannot span rows. */
export function typeFor(shape: readonly number[], wanted: TensorType): TensorType {
  if (shape.length === 1) return "f32";
  return shape[1] % TENSOR_TYPES[wanted].blockValues === 0 ? wanted : "f16";
}

export function encodeAs(values: Float32Array, type: TensorType): Uint8Array {
  return type === "q8_0" ? quantize(values) : encode(values, type);
}

function quantize(values: Float32Array): Uint8Array {
  const bytes = new Uint8Array(values.length / Q8.blockValues * Q8.blockBytes);
  const view = new DataView(bytes.buffer);
  for (let first = 0, at = 0; first < values.length; first += Q8.blockValues, at += Q8.blockBytes) {
    let largest = 0;
    for (let i = 0; i < Q8.blockValues; i++) {
      largest = Math.max(largest, Math.abs(values[first + i]));
    }
    view.setFloat16(at, largest / 127, true);
    const factor = largest && 127 / largest;
    for (let i = 0; i < Q8.blockValues; i++) {
      bytes[at + 2 + i] = Math.round(values[first + i] * factor);
    }
  }
  return bytes;
}

/** Computes the values that these have once they are stored in Q8_0. */
export function roundToQ8(values: Float32Array): Float32Array {
  const view = new DataView(quantize(values).buffer), rounded = new Float32Array(values.length);
  for (let first = 0, at = 0; first < values.length; first += Q8.blockValues, at += Q8.blockBytes) {
    const scale = view.getFloat16(at, true);
    for (let i = 0; i < Q8.blockValues; i++) rounded[first + i] = scale * view.getInt8(at + 2 + i);
  }
  return rounded;
}
