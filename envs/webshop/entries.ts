/** Reads the entries of one large JSON array or object, holding only one of them at a time. */

import { JSONParser, TokenType } from "npm:@streamparser/json@0.0.26";
import { InputError, messageOf } from "../../util/errors.ts";
import { MAX_TEXT_BYTES, readText } from "../../util/fs.ts";
import { MAX_NESTING } from "../../util/schema.ts";

export const MAX_FILE_BYTES = 16 * 2 ** 30;
export const MAX_ENTRY_BYTES = 4 * 2 ** 20;
export const MAX_ENTRIES = 2_000_000;
const CHUNK_BYTES = 2 ** 16;

const SHAPES = {
  array: { opening: TokenType.LEFT_BRACKET, ending: /[[}]\s*\]\s*$/ },
  object: { opening: TokenType.LEFT_BRACE, ending: /[{}\]]\s*\}\s*$/ },
};
type Shape = keyof typeof SHAPES;

/** Calls `visit` with each entry and its index or key. */
export async function readEntries(
  path: string,
  shape: Shape,
  visit: (value: unknown, key: string | number) => void,
): Promise<void> {
  const parser = new JSONParser({ paths: ["$.*"], keepStack: false });
  let depth = 0, entries = 0, bytesOfEntry = 0;
  parser.onToken = ({ token }): void => {
    if (depth === 0 && token !== SHAPES[shape].opening) {
      throw new InputError(`${path} must hold one JSON ${shape}`);
    }
    if (token === TokenType.RIGHT_BRACE || token === TokenType.RIGHT_BRACKET) depth--;
    if (token === TokenType.LEFT_BRACE || token === TokenType.LEFT_BRACKET) depth++;
    if (depth > MAX_NESTING) {
      throw new InputError(`${path} is nested more than ${MAX_NESTING} deep`);
    }
  };
  parser.onValue = ({ value, key }): void => {
    if (++entries > MAX_ENTRIES) {
      throw new InputError(`${path} has more than the limit of ${MAX_ENTRIES} entries`);
    }
    bytesOfEntry = 0;
    visit(value, key!);
  };
  try {
    for await (const chunk of chunksOf(path, shape)) {
      if (bytesOfEntry > MAX_ENTRY_BYTES) {
        throw new InputError(
          `${path}: entry ${entries + 1} is larger than the limit of ${MAX_ENTRY_BYTES} bytes`,
        );
      }
      bytesOfEntry += chunk.length;
      parser.write(chunk);
    }
  } catch (error) {
    if (error instanceof InputError) throw error;
    if (error instanceof Deno.errors.PermissionDenied) {
      throw new InputError(`cannot read ${path}: ${error.message}`);
    }
    throw new InputError(`${path} is not valid JSON at entry ${entries + 1}: ${messageOf(error)}`);
  }
  if (!parser.isEnded) throw cutShort(path, shape);
}

function cutShort(path: string, shape: Shape): InputError {
  return new InputError(`${path} is cut short: it does not end as a JSON ${shape} of records does`);
}

/** Reads a file as UTF-8 chunks. A small file may have been saved in another encoding by an editor. */
async function* chunksOf(path: string, shape: Shape): AsyncGenerator<Uint8Array> {
  const size = await Deno.stat(path).then(({ size }) => size, () => 0);
  if (size <= MAX_TEXT_BYTES) {
    const bytes = new TextEncoder().encode(await readText(path));
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
      yield bytes.subarray(at, at + CHUNK_BYTES);
    }
    return;
  }
  if (size > MAX_FILE_BYTES) {
    throw new InputError(`${path} has ${size} bytes, and the limit is ${MAX_FILE_BYTES}`);
  }
  using file = await Deno.open(path);
  const buffer = new Uint8Array(CHUNK_BYTES);
  // A broken download shows at the end, which parsing would take minutes to reach.
  await file.seek(-CHUNK_BYTES, Deno.SeekMode.End);
  const tail = new TextDecoder().decode(buffer.subarray(0, await file.read(buffer) ?? 0));
  if (!SHAPES[shape].ending.test(tail)) throw cutShort(path, shape);
  await file.seek(0, Deno.SeekMode.Start);
  for (let count; (count = await file.read(buffer)) !== null;) yield buffer.slice(0, count);
}
