/** The GGUF container, version 3: typed metadata, a list of tensors, and then their data. */

import { Buffer } from "node:buffer";
import { writeAll, writeAtomically } from "../../util/fs.ts";
import { asBytes } from "../hf/dtypes.ts";
import { elementCount, roundUp } from "../parameters.ts";
import { TENSOR_TYPES, type TensorType } from "./tensor_types.ts";

const VERSION = 3;
const ALIGNMENT = 32;
const VALUE_TYPES = { u32: 4, i32: 5, f32: 6, bool: 7, string: 8, array: 9 };

/** A value of the metadata. A bare number is a u32. */
export type Value = string | boolean | number | { f32: number } | { i32: number } | List;
type List = readonly string[] | Int32Array | Float32Array;

/** Keys that are undefined are left out. */
export type Metadata = Record<string, Value | undefined>;

/** A tensor to write, whose bytes are computed only as they are written. */
export interface GgufTensor {
  name: string;
  /** The outermost dimension first, as in safetensors. */
  shape: readonly number[];
  type: TensorType;
  chunks(): AsyncIterable<Uint8Array>;
}

const u32 = (value: number): Uint8Array => asBytes(Uint32Array.of(value));
const u64 = (value: number): Uint8Array => asBytes(BigUint64Array.of(BigInt(value)));

function encodeString(text: string): Uint8Array {
  return Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);
}

function encodeValue(value: Value): Uint8Array[] {
  const typed = (type: keyof typeof VALUE_TYPES, ...parts: Uint8Array[]): Uint8Array[] => [
    u32(VALUE_TYPES[type]),
    ...parts,
  ];
  if (typeof value === "string") return typed("string", encodeString(value));
  if (typeof value === "boolean") return typed("bool", Uint8Array.of(Number(value)));
  if (typeof value === "number") return typed("u32", u32(value));
  if ("f32" in value) return typed("f32", asBytes(Float32Array.of(value.f32)));
  if ("i32" in value) return typed("i32", asBytes(Int32Array.of(value.i32)));
  const type = value instanceof Int32Array
    ? "i32"
    : value instanceof Float32Array
    ? "f32"
    : "string";
  const items = ArrayBuffer.isView(value) ? asBytes(value) : Buffer.concat(value.map(encodeString));
  return typed("array", ...typed(type, u64(value.length), items));
}

function byteLength({ shape, type }: GgufTensor): number {
  const { blockValues, blockBytes } = TENSOR_TYPES[type];
  return elementCount(shape) / blockValues * blockBytes;
}

function encodeHeader(metadata: Metadata, tensors: readonly GgufTensor[]): Uint8Array {
  const entries = Object.entries(metadata).filter(([, value]) => value !== undefined);
  const parts = [Buffer.from("GGUF"), u32(VERSION), u64(tensors.length), u64(entries.length)];
  for (const [key, value] of entries) parts.push(encodeString(key), ...encodeValue(value!));
  let offset = 0;
  for (const tensor of tensors) {
    const { name, shape, type } = tensor;
    parts.push(encodeString(name), u32(shape.length), ...shape.toReversed().map(u64));
    parts.push(u32(TENSOR_TYPES[type].id), u64(offset));
    offset += roundUp(byteLength(tensor), ALIGNMENT);
  }
  return Buffer.concat(parts);
}

export function writeGgufFile(
  path: string,
  metadata: Metadata,
  tensors: readonly GgufTensor[],
): Promise<void> {
  return writeAtomically(path, async (file) => {
    const pad = (length: number): Promise<void> =>
      writeAll(file, new Uint8Array(roundUp(length, ALIGNMENT) - length));
    const header = encodeHeader(metadata, tensors);
    await writeAll(file, header);
    await pad(header.length);
    for (const tensor of tensors) {
      for await (const chunk of tensor.chunks()) await writeAll(file, chunk);
      await pad(byteLength(tensor));
    }
  });
}
