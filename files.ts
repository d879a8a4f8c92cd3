/** Reading outside files with errors that name them, and writing files that are never half there. */

import type { z } from "npm:zod@4.6.7";
import { InputError, messageOf } from "./errors.ts";

export const MAX_TEXT_BYTES = 16 * 2 ** 20;
export const MAX_NESTING = 32;

export async function exists(path: string): Promise<boolean> {
  return await Deno.stat(path).then(() => true, () => false);
}

/** Reads a whole file of at most `maxBytes`. */
export async function readBytes(path: string, maxBytes: number): Promise<Uint8Array<ArrayBuffer>> {
  try {
    const { size, isDirectory } = await Deno.stat(path);
    if (isDirectory) throw new Error("it is a folder");
    if (size > maxBytes) throw new Error(`it has ${size} bytes, and the limit is ${maxBytes}`);
    return await Deno.readFile(path);
  } catch (error) {
    const cause = error instanceof Deno.errors.NotFound ? "no such file" : messageOf(error);
    throw new InputError(`cannot read ${path}: ${cause}`);
  }
}

/** Reads UTF-8 or UTF-16, with or without a byte-order mark. */
export async function readText(path: string): Promise<string> {
  const bytes = await readBytes(path, MAX_TEXT_BYTES);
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

/** Refuses data that is nested past the limit, before anything recurses into it. */
export function checkNesting(value: unknown, source: string, depth = 0): void {
  if (typeof value !== "object" || value === null) return;
  if (depth >= MAX_NESTING) {
    throw new InputError(`${source} is nested more than ${MAX_NESTING} deep`);
  }
  for (const inner of Object.values(value)) checkNesting(inner, source, depth + 1);
}

/** Checks a value against a schema. The error lists each fault with its key. */
export function validate<T>(schema: z.ZodType<T>, value: unknown, source: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const faults = result.error.issues.slice(0, 5).map(({ path, message }) =>
    path.length > 0 ? `${path.join(".")}: ${message}` : message
  );
  throw new InputError(`${source}: ${faults.join("; ")}`);
}

export function parseJson<T>(schema: z.ZodType<T>, text: string, source: string): T {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw new InputError(`${source} is not valid JSON: ${messageOf(error)}`);
  }
  checkNesting(value, source);
  return validate(schema, value, source);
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
