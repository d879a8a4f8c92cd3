/** One model's folder in the Hugging Face cache, laid out as `huggingface_hub` does, so both share it. */

import { rm } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join, relative, resolve } from "node:path";
import { InputError } from "../../util/errors.ts";
import { exists, readText } from "../../util/fs.ts";

export const COMMIT = /^[0-9a-f]{40}$/;

function pathFrom(variable: string): string | undefined {
  const value = Deno.env.get(variable);
  return value ? resolve(value.replace(/^~(?=$|[\\/])/, homedir())) : undefined;
}

function hubHome(): string {
  return pathFrom("HF_HOME") ??
    join(pathFrom("XDG_CACHE_HOME") ?? join(homedir(), ".cache"), "huggingface");
}

/** `HF_TOKEN`, or else the token that `hf auth login` saved. */
export async function readToken(): Promise<string | undefined> {
  const file = pathFrom("HF_TOKEN_PATH") ?? join(hubHome(), "token");
  const given = Deno.env.get("HF_TOKEN")?.trim();
  const token = given || (await exists(file) ? (await readText(file)).trim() : "");
  // `fetch` would quote a token that it refuses.
  if (/[^!-~]/.test(token)) {
    throw new InputError(`${given ? "HF_TOKEN" : file} holds more than a token`);
  }
  return token || undefined;
}

export class ModelCache {
  readonly root = pathFrom("HF_HUB_CACHE") ?? pathFrom("HUGGINGFACE_HUB_CACHE") ??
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

  /** The commit that a branch or tag named when it was last fetched. */
  async commitOf(revision: string): Promise<string | undefined> {
    const text = await Deno.readTextFile(this.#path("refs", revision)).catch(() => "");
    return COMMIT.exec(text.trim())?.[0];
  }

  async setCommit(revision: string, commit: string): Promise<void> {
    if (await this.commitOf(revision) === commit) return;
    await replace(this.#path("refs", revision), (draft) => Deno.writeTextFile(draft, commit));
  }

  isAbsent(commit: string, file: string): Promise<boolean> {
    return exists(this.#path(".no_exist", commit, file));
  }

  setAbsent(commit: string, file: string): Promise<void> {
    return replace(this.#path(".no_exist", commit, file), (draft) => Deno.writeTextFile(draft, ""));
  }

  link(commit: string, file: string, blob: string): Promise<void> {
    const path = this.snapshot(commit, file);
    // Windows allows symbolic links only in developer mode.
    return replace(
      path,
      (draft) =>
        Deno.symlink(relative(dirname(path), blob), draft, { type: "file" })
          .catch(() => Deno.link(blob, draft))
          .catch(() => Deno.copyFile(blob, draft)),
    );
  }
}

/** In one step, although another process may be doing the same. */
async function replace(path: string, make: (draft: string) => Promise<void>): Promise<void> {
  const draft = `${path}.${crypto.randomUUID()}`;
  await Deno.mkdir(dirname(path), { recursive: true });
  try {
    await make(draft);
    await Deno.rename(draft, path);
  } finally {
    await rm(draft, { force: true });
  }
}
