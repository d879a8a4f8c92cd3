/** One model's folder in the Hugging Face cache, laid out as `huggingface_hub` does, so both share it. */

import { homedir } from "node:os";
import { dirname, join, relative, resolve } from "node:path";
import { InputError } from "../../util/errors.ts";
import { createAtomically, exists, readUtf8, WriteError } from "../../util/fs.ts";

export const COMMIT = /^[0-9a-f]{40}$/;

function readPathVariable(variable: string): string | undefined {
  const value = Deno.env.get(variable);
  return value ? resolve(value.replace(/^~(?=$|[\\/])/, homedir())) : undefined;
}

function hubHome(): string {
  return readPathVariable("HF_HOME") ??
    join(readPathVariable("XDG_CACHE_HOME") ?? join(homedir(), ".cache"), "huggingface");
}

/** An access token, and the variable or the file that it came from. */
export interface Token {
  value: string;
  source: string;
}

/** Reads `HF_TOKEN`, or else the token that `hf auth login` saved. */
export async function readToken(): Promise<Token | undefined> {
  const file = readPathVariable("HF_TOKEN_PATH") ?? join(hubHome(), "token");
  const given = Deno.env.get("HF_TOKEN")?.trim(), source = given ? "HF_TOKEN" : file;
  const value = given || (await exists(file) ? (await readUtf8(file)).trim() : "");
  // `fetch` would quote a token that it refuses.
  if (/[^!-~]/.test(value)) throw new InputError(`${source} holds more than a token`);
  return value ? { value, source } : undefined;
}

export class ModelCache {
  readonly root = readPathVariable("HF_HUB_CACHE") ?? readPathVariable("HUGGINGFACE_HUB_CACHE") ??
    join(hubHome(), "hub");
  readonly #name: string;

  constructor(id: string) {
    this.#name = `models--${id.replace("/", "--")}`;
  }

  #path(...parts: string[]): string {
    return join(this.root, this.#name, ...parts);
  }

  snapshot(commit: string, file = ""): string {
    return this.#path("snapshots", commit, file);
  }

  blob(name: string): { path: string; lock: string } {
    const lock = join(this.root, ".locks", this.#name, `${name}.lock`);
    return { path: this.#path("blobs", name), lock };
  }

  /** Reads the commit that a branch or tag named when it was last fetched. */
  async readCommit(revision: string): Promise<string | undefined> {
    const text = await Deno.readTextFile(this.#path("refs", revision)).catch(() => "");
    return COMMIT.exec(text.trim())?.[0];
  }

  async recordCommit(revision: string, commit: string): Promise<void> {
    if (await this.readCommit(revision) === commit) return;
    await record(this.#path("refs", revision), commit);
  }

  isAbsent(commit: string, file: string): Promise<boolean> {
    return exists(this.#path(".no_exist", commit, file));
  }

  recordAbsent(commit: string, file: string): Promise<void> {
    return record(this.#path(".no_exist", commit, file), "");
  }

  link(commit: string, file: string, blob: string): Promise<void> {
    const path = this.snapshot(commit, file);
    // Windows allows symbolic links only in developer mode.
    return replace(
      path,
      (temporary) =>
        Deno.symlink(relative(dirname(path), blob), temporary, { type: "file" })
          .catch(() => Deno.link(blob, temporary))
          .catch(() => Deno.copyFile(blob, temporary)),
    );
  }
}

/** Creates an entry of the cache in one step, although another process may be doing the same. */
async function replace(path: string, create: (temporary: string) => Promise<void>): Promise<void> {
  try {
    await Deno.mkdir(dirname(path), { recursive: true });
    await createAtomically(path, create, { shared: true });
  } catch (error) {
    throw new WriteError(path, error);
  }
}

/** Saves an answer of the hub. A read-only cache goes without, and the hub is asked again. */
function record(path: string, text: string): Promise<void> {
  return replace(path, (temporary) => Deno.writeTextFile(temporary, text)).catch(() => {});
}
