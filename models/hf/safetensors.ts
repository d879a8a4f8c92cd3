/** The safetensors format: a u64 header length, a JSON header, then the data. Files are streamed. */

import { z } from "npm:zod@4.6.7";
import type { WeightFormat } from "../../kernels/backend.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { MAX_TEXT_BYTES, writeAll, writeAtomically } from "../../util/fs.ts";
import { parseJson } from "../../util/schema.ts";
import { elementCount, roundUp, type Shapes, type Tensors } from "../parameters.ts";
import { allFinite, asBytes, BYTES_PER_VALUE, decode } from "./dtypes.ts";

/** How many values are read at a time. */
export const CHUNK_VALUES = 2 ** 20;

/** The most JSON keys in a header. Each tensor has four. */
const MAX_HEADER_KEYS = 2 ** 18;

const count = z.int().nonnegative();
const entrySchema = z.object({
  dtype: z.enum(["F32", "BF16", "F16"], {
    error: ({ input }) => `${JSON.stringify(input)} is not supported, only F32, BF16 and F16`,
  }),
  shape: z.array(count).max(8),
  data_offsets: z.tuple([count, count]),
});
const headerSchema = z.object({ __metadata__: z.record(z.string(), z.string()).nullish() })
  .catchall(entrySchema);

/** A tensor in a file. */
export interface StoredTensor {
  path: string;
  name: string;
  format: WeightFormat;
  shape: readonly number[];
  /** In bytes from the start of the file. */
  start: number;
}

export interface TensorFile {
  tensors: Tensors;
  metadata: Record<string, string>;
}

async function open(path: string): Promise<Deno.FsFile> {
  try {
    // Opening a pipe would wait for ever.
    if (!(await Deno.stat(path)).isFile) throw new Error("it is not a file");
    return await Deno.open(path);
  } catch (error) {
    const cause = error instanceof Deno.errors.NotFound ? "no such file" : messageOf(error);
    throw new InputError(`cannot read ${path}: ${cause}`);
  }
}

async function readExactly(file: Deno.FsFile, bytes: Uint8Array, path: string): Promise<void> {
  for (let done = 0; done < bytes.length;) {
    const count = await file.read(bytes.subarray(done));
    if (count === null) throw new InputError(`${path} is cut short, or is not a safetensors file`);
    done += count;
  }
}

/** Reads only the header, and checks that its tensors fill the rest of the file exactly. */
export async function readHeader(
  path: string,
): Promise<{ stored: Map<string, StoredTensor>; metadata: Record<string, string> }> {
  using file = await open(path);
  const { size } = await file.stat(), prefix = new BigUint64Array(1);
  await readExactly(file, asBytes(prefix), path);
  const dataStart = 8 + Number(prefix[0]);
  if (dataStart > size) throw new InputError(`${path} is cut short, or is not a safetensors file`);
  if (dataStart > MAX_TEXT_BYTES) {
    throw new InputError(
      `${path} has a header of ${dataStart} bytes, and the limit is ${MAX_TEXT_BYTES}`,
    );
  }
  const header = new Uint8Array(dataStart - 8);
  await readExactly(file, header, path);
  const { __metadata__, ...entries } = parseJson(
    headerSchema,
    new TextDecoder().decode(header),
    path,
    MAX_HEADER_KEYS,
  );

  const inOrder = Object.entries(entries).sort(([, { data_offsets: a }], [, { data_offsets: b }]) =>
    a[0] - b[0] || a[1] - b[1]
  );
  const stored = new Map<string, StoredTensor>();
  let claimed = 0;
  for (const [name, { dtype, shape, data_offsets: [start, end] }] of inOrder) {
    const format = dtype.toLowerCase() as WeightFormat;
    if (end - start !== elementCount(shape) * BYTES_PER_VALUE[format]) {
      throw new InputError(`${path}: ${name} does not have the size of its shape`);
    }
    if (start !== claimed) {
      throw new InputError(`${path}: ${name} does not start where the tensor before it ends`);
    }
    if (dataStart + end > size) throw new InputError(`${path} is cut short inside ${name}`);
    stored.set(name, { path, name, format, shape, start: dataStart + start });
    claimed = end;
  }
  if (dataStart + claimed < size) throw new InputError(`${path} goes on after its last tensor`);
  return { stored, metadata: __metadata__ ?? {} };
}

/**
 * Reads a tensor's bytes into `buffer`, in chunks of as many values as that would hold in f32. Each
 * chunk overwrites the last.
 */
export async function* readChunks(
  { path, name, format, shape, start }: StoredTensor,
  buffer: Uint8Array,
): AsyncGenerator<Uint8Array> {
  using file = await open(path);
  await file.seek(start, Deno.SeekMode.Start);
  for (let left = elementCount(shape); left > 0; left -= buffer.length / 4) {
    const chunk = buffer.subarray(0, Math.min(left, buffer.length / 4) * BYTES_PER_VALUE[format]);
    await readExactly(file, chunk, path);
    if (!allFinite(chunk, format)) {
      throw new InputError(`${path}: ${name} holds a value that is not finite`);
    }
    yield chunk;
  }
}

/** Reads tensors whole, as f32. */
export async function readStored(stored: ReadonlyMap<string, StoredTensor>): Promise<Tensors> {
  const tensors: Tensors = new Map(), buffer = new Uint8Array(4 * CHUNK_VALUES);
  for (const [name, tensor] of stored) {
    const data = new Float32Array(elementCount(tensor.shape));
    let done = 0;
    for await (const chunk of readChunks(tensor, buffer)) {
      done += decode(chunk, tensor.format, data.subarray(done)).length;
    }
    tensors.set(name, { shape: tensor.shape, data });
  }
  return tensors;
}

export async function readTensors(path: string): Promise<TensorFile> {
  const { stored, metadata } = await readHeader(path);
  return { tensors: await readStored(stored), metadata };
}

/** A tensor to write, whose bytes are computed only as they are written. */
export interface TensorSource extends Pick<StoredTensor, "name" | "format" | "shape"> {
  chunks(): Iterable<Uint8Array> | AsyncIterable<Uint8Array>;
}

/** Writes a safetensors file in one step, so a crash leaves the old contents or the new. */
export async function streamTensors(
  path: string,
  sources: readonly TensorSource[],
  metadata: Record<string, string> = {},
): Promise<void> {
  const entries: Record<string, unknown> = { __metadata__: { format: "pt", ...metadata } };
  let size = 0;
  for (const { name, format, shape } of sources) {
    const offsets = [size, size += elementCount(shape) * BYTES_PER_VALUE[format]];
    entries[name] = { dtype: format.toUpperCase(), shape, data_offsets: offsets };
  }
  const json = new TextEncoder().encode(JSON.stringify(entries));
  const header = new Uint8Array(8 + roundUp(json.length, 8)).fill(0x20);
  new DataView(header.buffer).setBigUint64(0, BigInt(header.length - 8), true);
  header.set(json, 8);

  await writeAtomically(path, async (file) => {
    // An adapter has a thousand small tensors, and each write is a round trip to another thread.
    const buffer = new Uint8Array(Math.min(4 * CHUNK_VALUES, header.length + size));
    let filled = 0;
    const flush = async (): Promise<void> => {
      await writeAll(file, buffer.subarray(0, filled));
      filled = 0;
    };
    const write = async (bytes: Uint8Array): Promise<void> => {
      for (let done = 0; done < bytes.length;) {
        const part = bytes.subarray(done, done + buffer.length - filled);
        buffer.set(part, filled);
        done += part.length, filled += part.length;
        if (filled === buffer.length) await flush();
      }
    };
    await write(header);
    for (const source of sources) for await (const chunk of source.chunks()) await write(chunk);
    await flush();
  });
}

export function writeTensors(
  path: string,
  tensors: Tensors,
  metadata: Record<string, string> = {},
): Promise<void> {
  const sources = Array.from(tensors, ([name, { shape, data }]): TensorSource => (
    { name, format: "f32", shape, chunks: () => [asBytes(data)] }
  ));
  return streamTensors(path, sources, metadata);
}

/** Refuses tensors that are not exactly those expected, so that none is silently ignored. */
export function checkShapes<T extends ReadonlyMap<string, { shape: readonly number[] }>>(
  tensors: T,
  shapes: Shapes,
  path: string,
): T {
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
