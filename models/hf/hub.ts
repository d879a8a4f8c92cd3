/**
 * Fetches a model from the Hugging Face hub. It asks for each file by name, because mirrors often lack
 * the API that `@huggingface/hub` relies on, and that library cannot resume a download.
 */

import { createHash } from "node:crypto";
import {
  baseAddress,
  download,
  NetworkError,
  probe,
  publicAddress,
  type RequestOptions,
} from "../../util/download.ts";
import { InputError } from "../../util/errors.ts";
import { exists, WriteError } from "../../util/fs.ts";
import {
  CONFIG,
  OPTIONAL_FILES,
  readShardIndex,
  SHARD_INDEX,
  TOKENIZER,
  WEIGHTS,
} from "./files.ts";
import { COMMIT, ModelCache, readToken, type Token } from "./hub_cache.ts";

const MAX_FILE_BYTES = 2 ** 37;
const PROBE_SECONDS = 10;

export interface FetchOptions {
  /** A branch, a tag or a commit hash. Default `main`. */
  revision?: string;
  /** With `false`, only the config and the tokenizer are fetched. */
  weights?: boolean;
  /** A function that gets the folder before the weights are fetched, and throws to refuse it. */
  check?: (folder: string) => unknown;
  /** Receives counts of bytes, for each file that the cache lacks. */
  onProgress?: (progress: { file: string; done: number; total: number }) => void;
  /** Receives notice of a wait, of a refused token, and of a cache that cannot be updated. */
  onWarning?: (message: string) => void;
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
  const { revision = "main", onWarning } = options;
  if (!isModelId(id)) throw new InputError(`"${id}" is not a Hugging Face id, such as OWNER/NAME`);
  if (!/^\w[\w.+-]*(\/\w[\w.+-]*)*$/.test(revision)) {
    throw new InputError(`"${revision}" is not a branch, a tag or a commit hash`);
  }
  const source = new Source(id, await readToken(), options);
  try {
    return await fetchRevision(source, revision, options);
  } catch (error) {
    if (!(error instanceof WriteError)) throw error;
    // A cache that cannot be written may already hold the model, perhaps at an earlier commit.
    source.goOffline(error.message);
    const cached = await fetchRevision(source, revision, options).catch(() => {
      throw new InputError(`${error.message}. Set HF_HUB_CACHE to a folder that can take ${id}`);
    });
    onWarning?.(`${error.message}. Using ${id} as it is in the cache, at ${cached.revision}`);
    return cached;
  }
}

async function fetchRevision(
  source: Source,
  revision: string,
  { weights = true, check }: FetchOptions,
): Promise<FetchedModel> {
  const { cache } = source;
  const commit = COMMIT.test(revision) ? revision : await source.resolve(revision);
  const folder = cache.snapshot(commit);

  await source.require(commit, CONFIG);
  await source.require(commit, TOKENIZER);
  for (const file of OPTIONAL_FILES) await source.fetch(commit, file);
  await check?.(folder);
  if (weights) await fetchWeights(source, commit);
  // The commit is recorded last, so that a failed update leaves the earlier one usable offline.
  if (commit !== revision && (weights || !await cache.readCommit(revision))) {
    await cache.recordCommit(revision, commit);
  }
  return { folder, revision: commit };
}

async function fetchWeights(source: Source, commit: string): Promise<void> {
  const index = source.cache.snapshot(commit, SHARD_INDEX);
  if (!await exists(index) && await source.fetch(commit, WEIGHTS)) return;
  if (!await source.fetch(commit, SHARD_INDEX)) {
    throw source.lacks(`${WEIGHTS}: only weights in the safetensors format can be loaded`, WEIGHTS);
  }
  const shards = new Set((await readShardIndex(index)).values());
  for (const shard of shards) await source.require(commit, shard);
}

/** One model's files: from the cache, or else from the hub while that can be reached. */
class Source {
  readonly cache: ModelCache;
  readonly #endpoint = baseAddress(
    Deno.env.get("HF_ENDPOINT") || "https://huggingface.co",
    "HF_ENDPOINT",
  );
  /** The reason why the hub is not asked, if there is one. */
  #offline = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
    .filter((name) => /^(1|on|yes|true)$/i.test(Deno.env.get(name) ?? ""))
    .map((name) => `${name} is set`).at(0);
  /** Whether the hub has refused the token, which is then no longer sent. */
  #isTokenRefused = false;

  constructor(
    private readonly id: string,
    private readonly token: Token | undefined,
    private readonly options: FetchOptions,
  ) {
    this.cache = new ModelCache(id);
  }

  goOffline(reason: string): void {
    this.#offline = reason;
  }

  /** Finds the commit that a branch or a tag names. */
  async resolve(revision: string): Promise<string> {
    const known = await this.cache.readCommit(revision);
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

  /** Puts a file in the cache. Returns false if the model lacks it, or the hub cannot be asked. */
  async fetch(commit: string, file: string): Promise<boolean> {
    const { cache, options: { onProgress } } = this;
    const has = (name: string): Promise<boolean> => exists(cache.snapshot(commit, name));
    if (await has(file)) return true;
    if (await cache.isAbsent(commit, file)) return false;
    const canDoWithout = OPTIONAL_FILES.includes(file) &&
      (await has(WEIGHTS) || await has(SHARD_INDEX));
    const headers = await this.#ask(commit, file, canDoWithout);
    // To go on would risk a folder that looks whole and lacks, say, its chat template.
    if (
      this.#offline && OPTIONAL_FILES.includes(file) && !canDoWithout &&
      this.options.weights !== false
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
      ...this.#requestOptions(),
      checksum,
      lock,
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
    const path = [revision, file].map(encodeURIComponent).join("/");
    return new URL(`${this.id}/resolve/${path}`, this.#endpoint);
  }

  #requestOptions(): RequestOptions {
    const { signal, onWarning } = this.options;
    return { token: this.#isTokenRefused ? undefined : this.token?.value, signal, onWarning };
  }

  /** Fetches a file's headers. With a cached fallback, a hub that fails or refuses is left alone. */
  async #ask(revision: string, file: string, hasFallback: boolean): Promise<Headers | undefined> {
    if (this.#offline) return undefined;
    const describesFile = (headers: Headers): boolean =>
      headers.has("x-linked-etag") && headers.has("x-repo-commit");
    const options = { ...this.#requestOptions(), stallSeconds: PROBE_SECONDS, once: hasFallback };
    const reply = await probe(this.#url(revision, file), describesFile, options).catch((error) => {
      if (!(error instanceof NetworkError)) throw error;
      this.#offline = `we ${error.message}`;
    });
    if (!reply) return undefined;
    const { status, headers } = reply, code = headers.get("x-error-code");
    if (status < 400) return headers;
    if (status === 401 && options.token) {
      // The hub refuses an expired token even for a public model, which needs none.
      this.#isTokenRefused = true;
      this.options.onWarning?.(`${this.#describeRefusedToken()}. Going on without it`);
      return await this.#ask(revision, file, hasFallback);
    }
    if (status === 404 && file !== CONFIG) {
      // A mirror's bare 404 may mean only that it has no copy.
      if (code === "EntryNotFound") await this.cache.recordAbsent(revision, file);
      return undefined;
    }
    if (!hasFallback) throw new InputError(this.#describeRefusal(status, code, revision));
    this.#offline = this.#describeRefusal(status, code, revision);
    return undefined;
  }

  #describeRefusedToken(): string {
    return `the hub refused the token in ${this.token?.source}, which may have expired`;
  }

  #describeRefusal(status: number, code: string | null, revision: string): string {
    const { id, token } = this, page = publicAddress(new URL(id, this.#endpoint));
    if (this.#isTokenRefused && (status === 401 || status === 403)) {
      return `${this.#describeRefusedToken()}, and ${id} cannot be read without one: ` +
        `make a new token at ${publicAddress(new URL("settings/tokens", this.#endpoint))}`;
    }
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
