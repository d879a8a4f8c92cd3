/** Everything that is printed passes through here, so no outside text can steer the terminal. */

import { redact } from "../../util/secrets.ts";
import { CONTROLS, withoutControls } from "../../util/text.ts";

export const EXIT = { failure: 1, badInput: 2, SIGINT: 130, SIGTERM: 143 } as const;

/** The width in columns that tables and notes fit. */
export const WIDTH = 100;

let closeBar: (() => void) | undefined;

/** Registers how to close a progress bar, so that the next line is not printed on the bar's own. */
export function beforeNextLine(close: () => void): void {
  closeBar = close;
}

/** Writes a line, and returns false if the reader has closed the pipe. */
function writeLine(stream: Pick<Deno.FsFile, "writeSync">, line: string): boolean {
  closeBar?.();
  closeBar = undefined;
  let bytes = new TextEncoder().encode(`${line}\n`);
  try {
    while (bytes.length > 0) bytes = bytes.subarray(stream.writeSync(bytes));
    return true;
  } catch (error) {
    if (error instanceof Deno.errors.BrokenPipe) return false;
    throw error;
  }
}

/** Prints a result. If its reader has gone, as `head` does, the command ends quietly. */
export function print(text: string): void {
  if (!writeLine(Deno.stdout, withoutControls(text))) Deno.exit();
}

/** Prints one line of JSON, in which control characters are kept, as escapes. */
export function printJson(value: unknown): void {
  const escape = (character: string): string =>
    `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  print(JSON.stringify(value).replace(CONTROLS, escape));
}

/** Prints progress, a warning or an error. */
export function inform(text: string): void {
  writeLine(Deno.stderr, withoutControls(redact(text)));
}

/** Breaks long lines at spaces if they have any, and starts each continuation with `indent`. */
export function wrap(text: string, indent = "  "): string {
  const tooLong = new RegExp(`^(?=.{${WIDTH + 1}})(.{0,${WIDTH - 1}}\\S(?= )|.{${WIDTH}}) *`, "u");
  return text.split("\n").flatMap((line) => {
    const parts: string[] = [];
    for (let match; (match = tooLong.exec(line));) {
      parts.push(match[1]);
      line = indent + line.slice(match[0].length);
    }
    return [...parts, line];
  }).join("\n");
}
