/** A JSON Lines file that a command fills as it goes. */

import { Buffer } from "node:buffer";
import { InputError } from "../../util/errors.ts";
import { writeAll, WriteError } from "../../util/fs.ts";

export class JsonLinesFile implements AsyncDisposable {
  #isEmpty = true;

  private constructor(private readonly path: string, private readonly file: Deno.FsFile) {}

  /** Creates the file, and never replaces one. */
  static async create(path: string): Promise<JsonLinesFile> {
    try {
      return new JsonLinesFile(path, await Deno.open(path, { write: true, createNew: true }));
    } catch (error) {
      throw error instanceof Deno.errors.AlreadyExists
        ? new InputError(`${path} exists already: choose another file`)
        : new WriteError(path, error);
    }
  }

  async append(value: unknown): Promise<void> {
    this.#isEmpty = false;
    await writeAll(this.file, Buffer.from(`${JSON.stringify(value)}\n`)).catch((error) => {
      throw new WriteError(this.path, error);
    });
  }

  /** Removes the file if it is empty, so that a command that failed can be run again as it was. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.file.close();
    if (this.#isEmpty) await Deno.remove(this.path);
  }
}
