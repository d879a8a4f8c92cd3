/** Reading outside files with errors that name them, and writing files that are never half there. */

import { Buffer } from "node:buffer";
import { rm } from "node:fs/promises";
import retry from "npm:p-retry@9.0.0";
import type { z } from "npm:zod@4.6.7";
import { InputError, messageOf } from "./errors.ts";
import { parseJson } from "./schema.ts";

export const MAX_TEXT_BYTES = 16 * 2 ** 20;

/** The encodings in which people's editors and shells save text. */
const ENCODINGS = ["ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252"];

/** The error codes with which Windows refuses to rename a file that another program has open. */
const IN_USE = ["EPERM", "EACCES", "EBUSY"];

/** A file or a folder that cannot be written, as on a full or read-only disk. */
export class WriteError extends InputError {
  constructor(path: string, cause: unknown) {
    // The rest of the system's message names a temporary file, which is gone.
    super(`cannot write ${path}: ${messageOf(cause).replace(/ \(os error.*/s, "")}`, { cause });
  }
}

/** Whether an error comes from the operating system or from Deno's permissions, and is no bug. */
export function isSystemError(error: unknown): boolean {
  return error instanceof Error && !(error instanceof InputError) &&
    (error instanceof Deno.errors.NotCapable || "syscall" in error ||
      error.message.includes("(os error "));
}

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

/** Reads a pipe or a device, which does not tell its size and may have no end. */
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

/** Reads a file that a person may have saved: in UTF-8, UTF-16 or Windows-1252. */
export async function readText(path: string, maxBytes = MAX_TEXT_BYTES): Promise<string> {
  const bytes = await readBytes(path, maxBytes);
  const { chardet } = await import("npm:jschardet@4.0.0");
  const { default: iconv } = await import("npm:iconv-lite@0.7.3");
  const { encoding } = chardet.detect(bytes, { includeEncodings: ENCODINGS, maxBytes });
  return iconv.decode(Buffer.from(bytes), encoding ?? "utf-8");
}

/** Reads a file that a program wrote in UTF-8. It saves the time that `readText` takes to load. */
export async function readUtf8(path: string, maxBytes = MAX_TEXT_BYTES): Promise<string> {
  const bytes = await readBytes(path, maxBytes);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new InputError(`${path} is not UTF-8 text: save it as UTF-8`);
  }
}

export async function readJson<T>(schema: z.ZodType<T>, path: string): Promise<T> {
  return parseJson(schema, await readUtf8(path), path);
}

/** Renames a file or a folder. It tries for 8 seconds while another program has either one open. */
export function rename(from: string, to: string): Promise<void> {
  return retry(() => Deno.rename(from, to), {
    retries: 13,
    minTimeout: 10,
    maxTimeout: 1000,
    shouldRetry: ({ error }) => "code" in error && IN_USE.includes(String(error.code)),
  });
}

export interface AtomicOptions {
  /** Whether other processes may write the path at the same time. Each then gets its own temporary. */
  shared?: boolean;
}

/**
 * Has `create` make a file, a link or a folder at a temporary path, and renames that to `path`. A
 * crash leaves the old contents or the new, and a failure removes the temporary.
 */
export async function createAtomically(
  path: string,
  create: (temporary: string) => Promise<void>,
  { shared }: AtomicOptions = {},
): Promise<void> {
  // With a fixed name, the next write takes over the temporary of a process that was killed.
  const temporary = `${path}${shared ? `.${crypto.randomUUID()}` : ""}.partial`;
  try {
    await create(temporary);
    await rename(temporary, path);
  } catch (error) {
    await rm(temporary, { recursive: true, force: true }).catch(() => {});
    throw error;
  }
}

/** Replaces a file in one step, with `contents` or with what that function writes to the file. */
export function writeAtomically(
  path: string,
  contents: Uint8Array | string | ((file: Deno.FsFile) => Promise<void>),
  options?: AtomicOptions,
): Promise<void> {
  return createAtomically(path, async (temporary) => {
    using file = await Deno.create(temporary);
    if (typeof contents === "function") await contents(file);
    else await writeAll(file, typeof contents === "string" ? Buffer.from(contents) : contents);
    await file.syncData();
  }, options);
}

/** Writes every byte, as one call of `write` may take only some. */
export async function writeAll(file: Deno.FsFile, bytes: Uint8Array): Promise<void> {
  while (bytes.length > 0) bytes = bytes.subarray(await file.write(bytes));
}

export function writeJson(path: string, value: unknown, options?: AtomicOptions): Promise<void> {
  return writeAtomically(path, `${JSON.stringify(value, null, 2)}\n`, options);
}
