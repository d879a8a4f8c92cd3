/** Little-endian f32, bf16 and f16 values on the host. */

import type { WeightFormat } from "../../kernels/backend.ts";

export const BYTES_PER_VALUE: Record<WeightFormat, number> = { f32: 4, bf16: 2, f16: 2 };

const EXPONENTS: Record<WeightFormat, number> = { f32: 0x7f800000, bf16: 0x7f80, f16: 0x7c00 };

function viewBits(bytes: Uint8Array, format: WeightFormat): Uint16Array | Uint32Array {
  const { buffer, byteOffset, length } = bytes;
  return format === "f32"
    ? new Uint32Array(buffer, byteOffset, length / 4)
    : new Uint16Array(buffer, byteOffset, length / 2);
}

export function asBytes({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength);
}

export function allFinite(bytes: Uint8Array, format: WeightFormat): boolean {
  const bits = viewBits(bytes, format), exponent = EXPONENTS[format];
  for (let i = 0; i < bits.length; i++) if ((bits[i] & exponent) === exponent) return false;
  return true;
}

/** Writes the values to the start of `out`, exactly, and returns that part. */
export function decode(bytes: Uint8Array, format: WeightFormat, out: Float32Array): Float32Array {
  const values = out.subarray(0, bytes.length / BYTES_PER_VALUE[format]);
  if (format === "f32") asBytes(values).set(bytes);
  else if (format === "f16") {
    values.set(new Float16Array(bytes.buffer, bytes.byteOffset, values.length));
  } else {
    const halves = viewBits(bytes, format), words = viewBits(asBytes(values), "f32");
    for (let i = 0; i < halves.length; i++) words[i] = halves[i] << 16;
  }
  return values;
}

/** Rounds finite values to the nearest, ties to even. In f32 the result is the values' own memory. */
export function encode(values: Float32Array, format: WeightFormat): Uint8Array {
  if (format === "f32") return asBytes(values);
  if (format === "f16") return asBytes(new Float16Array(values));
  const words = viewBits(asBytes(values), "f32"), halves = new Uint16Array(words.length);
  for (let i = 0; i < words.length; i++) {
    halves[i] = (words[i] + 0x7fff + (words[i] >>> 16 & 1)) >>> 16;
  }
  return asBytes(halves);
}
