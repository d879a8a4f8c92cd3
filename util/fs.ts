/** Reading outside files with errors that name them, and writing files that are never half there. */

import type { z } from "npm:zod@4.6.7";
import { InputError, messageOf } from "./errors.ts";
import { parseJson } from "./schema.ts";

export const MAX_TEXT_BYTES = 16 * 2 ** 20;

export async function exists(path: string): Promise<boolean> {
  return await Deno.stat(path).then(() => true, () => false);
}

/** Reads a whole file of at most `maxBytes`. */
export async function readBytes(path: string, maxBytes: number): Promise<Uint8Array<ArrayBuffer>> {
  try {
    const { size, isDirectory, isFile } = await Deno.stat(path);
    if (isDirectory) throw new Error("it is a folder");
    if (size > maxBytes) throw new Error(`it has ${size} bytes, and the limit is ${maxBytes}`);
    return isFile ? await Deno.readFile(path) : await readPipe(path, maxBytes);
  } catch (error) {
    const cause = error instanceof Deno.errors.NotFound ? "no such file" : messageOf(error);
    throw new InputError(`cannot read ${path}: ${cause}`);
  }
}

/** A pipe or a device does not tell its size, and may have no end. */
async function readPipe(path: string, maxBytes: number): Promise<Uint8Array<ArrayBuffer>> {
  const chunks: Uint8Array<ArrayBuffer>[] = [];
  let size = 0;
  for await (const chunk of (await Deno.open(path)).readable) {
    size += chunk.length;
    if (size > maxBytes) throw new Error(`it goes on past the limit of ${maxBytes} bytes`);
    chunks.push(chunk);
  }
  return await new Blob(chunks).bytes();
}

/** Reads UTF-8 or UTF-16, with or without a byte-order mark. */
export async function readText(path: string, maxBytes = MAX_TEXT_BYTES): Promise<string> {
  const bytes = await readBytes(path, maxBytes);
  const [first, second] = bytes;
  const little = (first === 0xff && second === 0xfe) || (first !== 0 && second === 0);
  const big = (first === 0xfe && second === 0xff) || (first === 0 && second !== 0);
  try {
    return new TextDecoder(little ? "utf-16le" : big ? "utf-16be" : "utf-8", { fatal: true })
      .decode(bytes);
  } catch {
    throw new InputError(`${path} is neither UTF-8 nor UTF-16 text: save it as UTF-8`);
  }
}

export async function readJson<T>(schema: z.ZodType<T>, path: string): Promise<T> {
  return parseJson(schema, await readText(path), path);
}

/** Replaces a file in one step, so a crash leaves the old contents or the new. */
export async function writeAtomically(path: string, data: Uint8Array | string): Promise<void> {
  const draft = `${path}.partial`;
  await Deno.writeFile(draft, typeof data === "string" ? new TextEncoder().encode(data) : data);
  {
    using file = await Deno.open(draft, { write: true });
    await file.syncData();
  }
  await Deno.rename(draft, path);
}

export function writeJson(path: string, value: unknown): Promise<void> {
  return writeAtomically(path, `${JSON.stringify(value, null, 2)}\n`);
}
