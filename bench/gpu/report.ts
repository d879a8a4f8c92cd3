/** The file that `bench:gpu` writes, which a user can publish. */

import { redact } from "../../util/secrets.ts";

/** A URL or an absolute path. A path may hold spaces, so it is taken to run to the end of its line. */
const PATH = /(?<![\w./])(?:\w+:\/\/|[A-Za-z]:[\\/]|\\\\|~?\/(?=\S)).*/g;

/** Removes paths and secrets, which the messages of errors may hold. */
export function anonymize(text: string): string {
  return redact(text).replace(PATH, "<path>");
}

export class Report {
  constructor(private readonly path: string) {
    Deno.writeTextFileSync(path, "");
  }

  /** Prints a line whole, and appends it to the file at once, so that a crash loses nothing. */
  add(line: string): void {
    console.log(line);
    Deno.writeTextFileSync(this.path, `${anonymize(line)}\n`, { append: true });
  }
}
