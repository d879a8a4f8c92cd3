/** SHA-256 hashes of values, of samples of large files, and of a module's code. */

import { createHash } from "node:crypto";

const WINDOW_BYTES = 4096;
const WINDOWS = 16;

/** A string or a comment in JavaScript. Strings are matched so that the `//` of a URL is kept. */
const STRING_OR_COMMENT =
  /("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`(?:\\[^]|[^`\\])*`)|\/\/.*|\/\*[^]*?\*\//g;
/** The quoted path of an import that starts with `./` or `../`. */
export const RELATIVE_IMPORT = /(?<=\b(?:from|import)\s*\(?\s*)["'](\.\.?\/[^"']*)["']/g;
const PYTHON_IMPORT = /(?<=^[ \t]*(?:from|import) +)\w[\w.]*/gm;

/** The hash of some bytes and texts, end to end, in hexadecimal. */
export function sha256(parts: Iterable<string | NodeJS.ArrayBufferView>): string {
  const digest = createHash("sha256");
  for (const part of parts) digest.update(part);
  return digest.digest("hex");
}

export function hashJson(value: unknown): string {
  return sha256([JSON.stringify(value)]);
}

/** Hashes a range of a file: all of it up to 64 KiB, and else 16 evenly spaced windows of 4 KiB. */
export function hashSample(path: string, start: number, length: number): string {
  using file = Deno.openSync(path);
  const size = length <= WINDOWS * WINDOW_BYTES ? length : WINDOW_BYTES;
  return sha256(Array.from({ length: size === length ? 1 : WINDOWS }, (_, index) => {
    const bytes = new Uint8Array(size);
    file.seekSync(start + Math.floor(index * (length - size) / (WINDOWS - 1)), Deno.SeekMode.Start);
    for (let done = 0; done < size;) done += file.readSync(bytes.subarray(done)) ?? size;
    return bytes;
  }));
}

/** Code without its comments, and without the spaces and last commas that a formatter moves. */
export function stripCode(code: string): string {
  return code.replace(STRING_OR_COMMENT, "$1").replace(/\s+/g, "").replace(/,(?=[)\]}])/g, "");
}

/** Hashes a Python file and those beside it that it imports, without blank lines and lines of comment. */
async function hashPython(url: string): Promise<string> {
  const files = new Set([url]), parts: string[][] = [];
  for (const file of files) {
    const text = await Deno.readTextFile(new URL(file)).catch(() => "");
    for (const [name] of text.matchAll(PYTHON_IMPORT)) {
      files.add(new URL(`${name.replaceAll(".", "/")}.py`, url).href);
    }
    if (text) parts.push(text.match(/^[ \t]*[^#\s](.*\S)?/gm) ?? []);
  }
  return hashJson(parts);
}

/**
 * Hashes a local module and the files that it imports by relative path, except those that `skip`
 * picks. Comments, layout and the files' own paths do not count.
 */
export async function hashModule(url: string, skip: (url: string) => boolean): Promise<string> {
  if (url.endsWith(".py")) return await hashPython(url);
  const files = new Set([url]), parts: string[] = [];
  for (const file of files) {
    // What only looks like an import may name no file.
    const text = await Deno.readTextFile(new URL(file)).catch(() => "");
    const code = text.replace(STRING_OR_COMMENT, "$1").replace(RELATIVE_IMPORT, (_, path) => {
      const { href } = new URL(path, file);
      if (!skip(href)) files.add(href);
      return '""';
    });
    parts.push(stripCode(code));
  }
  return hashJson(parts);
}
