/** The safetensors format, for f32 tensors: a u64 header length, a JSON header, then the data. */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../errors.ts";
import { MAX_TEXT_BYTES, parseJson, readBytes, writeAtomically } from "../files.ts";
import { type Shapes, sizeOf, type Tensors } from "./parameters.ts";

const MAX_FILE_BYTES = 2 ** 31;

const count = z.int().nonnegative();
const entrySchema = z.object({
  dtype: z.literal("F32", "only F32 tensors are supported"),
  shape: z.array(count),
  data_offsets: z.tuple([count, count]),
});
const headerSchema = z.object({ __metadata__: z.record(z.string(), z.string()).optional() })
  .catchall(entrySchema);

export interface TensorFile {
  tensors: Tensors;
  metadata: Record<string, string>;
}

export async function writeTensors(
  path: string,
  tensors: Tensors,
  metadata: Record<string, string> = {},
): Promise<void> {
  const entries: Record<string, unknown> = { __metadata__: { format: "pt", ...metadata } };
  let size = 0;
  for (const [name, { shape, data }] of tensors) {
    entries[name] = { dtype: "F32", shape, data_offsets: [size, size += data.byteLength] };
  }
  const header = new TextEncoder().encode(JSON.stringify(entries));
  let offset = 8 + Math.ceil(header.length / 8) * 8;
  const bytes = new Uint8Array(offset + size).fill(0x20, 8, offset);
  new DataView(bytes.buffer).setBigUint64(0, BigInt(offset - 8), true);
  bytes.set(header, 8);
  for (const { data } of tensors.values()) {
    new Float32Array(bytes.buffer, offset).set(data);
    offset += data.byteLength;
  }
  await writeAtomically(path, bytes);
}

export async function readTensors(path: string): Promise<TensorFile> {
  const bytes = await readBytes(path, MAX_FILE_BYTES);
  const headerLength = bytes.length < 8
    ? Infinity
    : Number(new DataView(bytes.buffer).getBigUint64(0, true));
  const dataStart = 8 + headerLength;
  if (headerLength > MAX_TEXT_BYTES || dataStart > bytes.length) {
    throw new InputError(`${path} is cut short, or is not a safetensors file`);
  }
  const text = new TextDecoder().decode(bytes.subarray(8, dataStart));
  const { __metadata__: metadata = {}, ...entries } = parseJson(headerSchema, text, path);

  const tensors: Tensors = new Map();
  let claimed = dataStart;
  for (const [name, { shape, data_offsets: [start, end] }] of Object.entries(entries)) {
    claimed += end - start;
    if (end - start !== sizeOf(shape) * 4) {
      throw new InputError(`${path}: ${name} does not have the size of its shape`);
    }
    if (Math.max(claimed, dataStart + end) > bytes.length) {
      throw new InputError(`${path} is cut short inside ${name}`);
    }
    const data = new Float32Array(bytes.buffer.slice(dataStart + start, dataStart + end));
    if (!data.every(Number.isFinite)) {
      throw new InputError(`${path}: ${name} holds a value that is not finite`);
    }
    tensors.set(name, { shape, data });
  }
  return { tensors, metadata };
}

/** Refuses tensors that are not exactly those expected, so that none is silently ignored. */
export function checkShapes(tensors: Tensors, shapes: Shapes, path: string): Tensors {
  for (const [name, shape] of shapes) {
    const found = tensors.get(name)?.shape;
    if (!found) throw new InputError(`${path} lacks the tensor ${name}`);
    if (`${found}` !== `${shape}`) {
      throw new InputError(`${path}: ${name} has shape [${found}], not [${shape}]`);
    }
  }
  for (const name of tensors.keys()) {
    if (!shapes.has(name)) throw new InputError(`${path} holds the unexpected tensor ${name}`);
  }
  return tensors;
}
