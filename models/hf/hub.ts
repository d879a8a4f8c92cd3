/**
 * Fetches a model from the Hugging Face hub. It asks for each file by name, because mirrors often lack
 * the API that `@huggingface/hub` relies on, and that library cannot resume a download.
 */

import { createHash } from "node:crypto";
import { z } from "npm:zod@4.6.7";
import { baseAddress, download, NetworkError, probe, publicAddress } from "../../util/download.ts";
import { InputError } from "../../util/errors.ts";
import { exists, readJson } from "../../util/fs.ts";
import { COMMIT, ModelCache, readToken } from "./hub_cache.ts";

const MAX_FILE_BYTES = 2 ** 37;
const PROBE_SECONDS = 10;

const CONFIG = "config.json";
const WEIGHTS = "model.safetensors";
const INDEX = "model.safetensors.index.json";
const OPTIONAL = [
  "generation_config.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "chat_template.jinja",
];

const indexSchema = z.object({
  weight_map: z.record(
    z.string(),
    z.string().regex(/^\w[\w.-]*\.safetensors$/, "expected the name of a safetensors file"),
  ),
});

export interface FetchOptions {
  /** A branch, a tag or a commit hash. Default `main`. */
  revision?: string;
  /** With `false`, only the config and the tokenizer are fetched. */
  weights?: boolean;
  /** Sees the folder once it has all but the weights, and throws to refuse the model. */
  check?: (folder: string) => unknown;
  /** In bytes, for each file that the cache lacks. */
  onProgress?: (progress: { file: string; done: number; total: number }) => void;
  signal?: AbortSignal;
}

export interface FetchedModel {
  /** An ordinary model folder, inside the cache. */
  folder: string;
  /** The commit hash. */
  revision: string;
}

/** Whether text has the form of a model's id: `NAME` or `OWNER/NAME`. */
export function isModelId(text: string): boolean {
  return /^(\w[\w.-]{0,95}\/)?\w[\w.-]{0,95}$/.test(text) && !/--|\.\./.test(text);
}

/** Finds a model in the standard cache, after fetching whatever that lacks. */
export async function fetchModel(id: string, options: FetchOptions = {}): Promise<FetchedModel> {
  const { revision = "main", weights = true, check } = options;
  if (!isModelId(id)) throw new InputError(`"${id}" is not a Hugging Face id, such as OWNER/NAME`);
  if (!/^\w[\w.+-]*(\/\w[\w.+-]*)*$/.test(revision)) {
    throw new InputError(`"${revision}" is not a branch, a tag or a commit hash`);
  }
  const source = new Source(id, await readToken(), options), { cache } = source;
  const commit = COMMIT.test(revision) ? revision : await source.resolve(revision);
  const folder = cache.snapshot(commit);

  await source.require(commit, CONFIG);
  await source.require(commit, "tokenizer.json");
  for (const file of OPTIONAL) await source.fetch(commit, file);
  await check?.(folder);
  if (weights) await fetchWeights(source, commit);
  // Only now, so that a failed update leaves the earlier commit usable offline.
  if (commit !== revision && (weights || !await cache.commitOf(revision))) {
    await cache.setCommit(revision, commit);
  }
  return { folder, revision: commit };
}

async function fetchWeights(source: Source, commit: string): Promise<void> {
  const index = source.cache.snapshot(commit, INDEX);
  if (!await exists(index) && await source.fetch(commit, WEIGHTS)) return;
  if (!await source.fetch(commit, INDEX)) {
    throw source.lacks(`${WEIGHTS}: only weights in the safetensors format can be loaded`, WEIGHTS);
  }
  const { weight_map: shards } = await readJson(indexSchema, index);
  for (const shard of new Set(Object.values(shards))) await source.require(commit, shard);
}

/** One model's files: from the cache, or else from the hub while that can be reached. */
class Source {
  readonly cache: ModelCache;
  readonly #endpoint = baseAddress(
    Deno.env.get("HF_ENDPOINT") || "https://huggingface.co",
    "HF_ENDPOINT",
  );
  /** Why the hub is not asked. */
  #offline = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
    .filter((name) => /^(1|on|yes|true)$/i.test(Deno.env.get(name) ?? ""))
    .map((name) => `${name} is set`).at(0);

  constructor(
    private readonly id: string,
    private readonly token: string | undefined,
    private readonly options: FetchOptions,
  ) {
    this.cache = new ModelCache(id);
  }

  async resolve(revision: string): Promise<string> {
    const known = await this.cache.commitOf(revision);
    const headers = await this.#ask(revision, CONFIG, known !== undefined);
    if (!headers && known) return known;
    if (!headers) throw this.lacks(CONFIG);
    const commit = COMMIT.exec(headers.get("x-repo-commit") ?? "")?.[0];
    if (commit) return commit;
    throw new InputError(
      `${publicAddress(this.#endpoint)} names no commit for ${this.id}: check HF_ENDPOINT`,
    );
  }

  async require(commit: string, file: string): Promise<void> {
    if (!await this.fetch(commit, file)) throw this.lacks(file);
  }

  /** False if the model has no such file, or if only the hub could tell and it is out of reach. */
  async fetch(commit: string, file: string): Promise<boolean> {
    const { cache, token, options: { signal, onProgress } } = this;
    const has = (name: string): Promise<boolean> => exists(cache.snapshot(commit, name));
    if (await has(file)) return true;
    if (await cache.isAbsent(commit, file)) return false;
    const canDoWithout = OPTIONAL.includes(file) && (await has(WEIGHTS) || await has(INDEX));
    const headers = await this.#ask(commit, file, canDoWithout);
    // To go on would risk a folder that looks whole and lacks, say, its chat template.
    if (
      this.#offline && OPTIONAL.includes(file) && !canDoWithout && this.options.weights !== false
    ) {
      throw this.lacks(WEIGHTS);
    }
    if (!headers) return false;

    const tag = (headers.get("x-linked-etag") ?? headers.get("etag"))?.replace(/^W\/|"/g, "");
    const checksum = tag?.match(/^[0-9a-f]{40}([0-9a-f]{24})?$/)?.[0];
    const { path, lock } = cache.blob(
      checksum ?? createHash("sha256").update(`${commit}/${file}`).digest("hex"),
    );
    await download(this.#url(commit, file), path, {
      checksum,
      lock,
      token,
      signal,
      maxBytes: MAX_FILE_BYTES,
      onProgress: (done, total) => onProgress?.({ file, done, total }),
    });
    await cache.link(commit, file, path);
    return true;
  }

  lacks(what: string, file = what): InputError {
    return new InputError(
      this.#offline
        ? `${this.id} needs ${file}, which is not in ${this.cache.root}, and ${this.#offline}`
        : `${this.id} has no ${what}`,
    );
  }

  #url(revision: string, file: string): URL {
    return new URL(`${this.id}/resolve/${encodeURIComponent(revision)}/${file}`, this.#endpoint);
  }

  /** The file's headers. With a fallback, a hub that fails or refuses us counts as out of reach. */
  async #ask(revision: string, file: string, hasFallback: boolean): Promise<Headers | undefined> {
    if (this.#offline) return undefined;
    const describesFile = (headers: Headers): boolean =>
      headers.has("x-linked-etag") && headers.has("x-repo-commit");
    const { token, options: { signal } } = this;
    const options = { token, signal, stallSeconds: PROBE_SECONDS, once: hasFallback };
    const reply = await probe(this.#url(revision, file), describesFile, options).catch((error) => {
      if (!(error instanceof NetworkError)) throw error;
      this.#offline = `we ${error.message}`;
    });
    if (!reply) return undefined;
    const { status, headers } = reply, code = headers.get("x-error-code");
    if (status < 400) return headers;
    if (status === 404 && file !== CONFIG) {
      // A mirror's bare 404 may mean only that it has no copy.
      if (code === "EntryNotFound") await this.cache.setAbsent(revision, file);
      return undefined;
    }
    if (!hasFallback) throw new InputError(this.#refusal(status, code, revision));
    this.#offline = this.#refusal(status, code, revision);
    return undefined;
  }

  #refusal(status: number, code: string | null, revision: string): string {
    const { id, token } = this, page = publicAddress(new URL(id, this.#endpoint));
    const access = token ? "check that your token may read it" : "set HF_TOKEN";
    if (code === "GatedRepo") return `${id} is gated: accept its terms at ${page}, and ${access}`;
    if (code === "RevisionNotFound") return `${id} has no revision "${revision}"`;
    if (code === "EntryNotFound") {
      return `${id} has no ${CONFIG}, so it is not a transformers model`;
    }
    return `there is no folder ${id}, and no model at ${page} (HTTP ${status}): ` +
      `check the name, and if the model is private, ${access}`;
  }
}
