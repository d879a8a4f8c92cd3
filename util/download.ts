/** Fetching a file: resumed after an interruption, checked, and never half there under its name. */

import { createHash } from "node:crypto";
import { rm } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError, messageOf } from "./errors.ts";
import { exists } from "./fs.ts";
import { waitForLock } from "./lock.ts";

const MAX_REDIRECTS = 10;
/** Tries in a row that bring no new byte. */
const MAX_TRIES = 4;

/** The server cannot be reached or has failed, so another try may succeed. */
export class NetworkError extends InputError {}

export interface RequestOptions {
  /** A bearer token. It goes only to the origin of the first address. */
  token?: string;
  signal?: AbortSignal;
  /** How long the server may send nothing. Default 30. */
  stallSeconds?: number;
  /** The pause before the second try, which then doubles. Default 0.5. */
  retrySeconds?: number;
}

export interface DownloadOptions extends RequestOptions {
  /** In hexadecimal: a SHA-256, or the SHA-1 that Git gives a blob. */
  checksum?: string;
  maxBytes: number;
  /** The file that other processes lock to fetch the same path. Default: PATH.lock. */
  lock?: string;
  /** In bytes. `total` is 0 while it is unknown. */
  onProgress?: (done: number, total: number) => void;
}

/** An address without the parts that may be secret. */
export function publicAddress(url: URL): string {
  return url.origin + url.pathname;
}

/** An HTTP address that a user gave, as a base to which paths are added. */
export function baseAddress(text: string, source: string): URL {
  const url = URL.parse(text.trim().replace(/\/*$/, "/"));
  if (url && /^https?:$/.test(url.protocol)) return url;
  throw new InputError(`${source} must be an address that starts with https:// or http://`);
}

/** One exchange with a server, in which every wait is limited. */
class Exchange implements Disposable {
  readonly #controller = new AbortController();

  constructor(private readonly url: URL, private readonly options: RequestOptions) {}

  async wait<T>(step: Promise<T>): Promise<T> {
    const { stallSeconds = 30, signal } = this.options;
    const stall = (): void => this.#controller.abort(`nothing arrived for ${stallSeconds} s`);
    const timer = setTimeout(stall, stallSeconds * 1000);
    try {
      return await step;
    } catch (error) {
      signal?.throwIfAborted();
      const cause = messageOf(error instanceof Error && error.cause || error)
        .replace(/^error sending request.*? for url \(.*?\).*?: /, "")
        .replace(/https?:\/\/\S+/g, "the server");
      throw this.failure(
        /certificate/i.test(cause)
          ? `${cause}. Behind a proxy, set DENO_TLS_CA_STORE=system or DENO_CERT`
          : cause,
      );
    } finally {
      clearTimeout(timer);
    }
  }

  failure(cause: string): NetworkError {
    return new NetworkError(`cannot fetch ${publicAddress(this.url)}: ${cause}`);
  }

  /** Follows redirects itself, to decide who sees the token. */
  async open(
    method: string,
    wanted: Record<string, string>,
    suffices?: (headers: Headers) => boolean,
  ): Promise<Response> {
    const { token, signal: callers } = this.options;
    const signal = AbortSignal.any([this.#controller.signal, ...callers ? [callers] : []]);
    let url = this.url;
    for (let hop = 0; hop <= MAX_REDIRECTS; hop++) {
      // Ranges and lengths have to count the file's own bytes.
      const headers = new Headers({ ...wanted, "accept-encoding": "identity" });
      if (token && url.origin === this.url.origin) headers.set("authorization", `Bearer ${token}`);
      const response = await this.wait(fetch(url, { method, headers, signal, redirect: "manual" }));
      const { status } = response, location = response.headers.get("location");
      if (status >= 500 || status === 429 || status === 408) throw this.failure(`HTTP ${status}`);
      if (status < 300 || status >= 400 || !location || suffices?.(response.headers)) {
        return response;
      }
      await response.body?.cancel();
      const next = URL.parse(location, url);
      if (!next || (next.protocol !== "https:" && next.protocol !== url.protocol)) break;
      url = next;
    }
    throw new InputError(`${publicAddress(this.url)} redirects endlessly, or to an unsafe address`);
  }

  [Symbol.dispose](): void {
    this.#controller.abort();
  }
}

/** Repeats after a network error. Each time that `reached` sets a record, the count starts again. */
async function retrying<T>(
  attempt: () => Promise<T>,
  { retrySeconds = 0.5, signal }: RequestOptions,
  reached = (): Promise<number> => Promise.resolve(0),
): Promise<T> {
  for (let tries = 1, record = await reached();; tries++) {
    try {
      return await attempt();
    } catch (error) {
      const now = await reached();
      if (now > record) [record, tries] = [now, 1];
      if (!(error instanceof NetworkError) || tries >= MAX_TRIES) throw error;
    }
    await sleep(retrySeconds * 500 * 2 ** tries, null, { signal })
      .catch(() => signal?.throwIfAborted());
  }
}

/** A HEAD request. It stops at a redirect whose headers suffice. */
export function probe(
  url: URL,
  suffices: (headers: Headers) => boolean,
  options: RequestOptions & { once?: boolean },
): Promise<Pick<Response, "status" | "headers">> {
  const attempt = async (): Promise<Response> => {
    using exchange = new Exchange(url, options);
    return await exchange.open("HEAD", {}, suffices);
  };
  return options.once ? attempt() : retrying(attempt, options);
}

/** Fetches `url` to `path` unless that exists. What has arrived is kept in PATH.incomplete. */
export async function download(url: URL, path: string, options: DownloadOptions): Promise<void> {
  const { checksum, signal, lock = `${path}.lock` } = options, draft = `${path}.incomplete`;
  if (await exists(path)) return;
  try {
    using _lock = await waitForLock(lock, signal);
    if (await exists(path)) return;
    await Deno.mkdir(dirname(path), { recursive: true });
    // What an earlier process left may be damaged, so that gets a second round, from the start.
    for (let rounds = await exists(draft) ? 2 : 1;;) {
      await retrying(() => extend(url, draft, options), options, () => sizeOf(draft));
      await rm(`${draft}.version`, { force: true });
      if (!checksum || await digestOf(draft, checksum) === checksum) break;
      await Deno.remove(draft);
      if (--rounds === 0) {
        throw new InputError(`${publicAddress(url)} does not match its checksum, ${checksum}`);
      }
    }
    await Deno.rename(draft, path);
  } catch (error) {
    if (error instanceof InputError || signal?.aborted) throw error;
    throw new InputError(`cannot write ${path}: ${messageOf(error)}`, { cause: error });
  }
}

function sizeOf(path: string): Promise<number> {
  return Deno.stat(path).then(({ size }) => size, () => 0);
}

/** Adds the rest of the file to the draft. */
async function extend(url: URL, draft: string, options: DownloadOptions): Promise<void> {
  const { checksum, maxBytes, onProgress } = options, versionFile = `${draft}.version`;
  // Parts are joined only if a checksum, or else the server, vouches that they are of one file.
  const version = checksum ? "" : await Deno.readTextFile(versionFile).catch(() => "");
  const kept = checksum || version ? await sizeOf(draft) : 0;
  const range = { range: `bytes=${kept}-`, ...version && { "if-range": version } };

  using exchange = new Exchange(url, options);
  const { status, headers, body } = await exchange.open("GET", kept > 0 ? range : {});
  const [, start, whole] =
    /^bytes (\d+|\*)[-\d]*\/(\d+)$/.exec(headers.get("content-range") ?? "") ?? [];
  if (status === 416 && Number(whole) === kept) return;
  if (status === 416 || (status === 206 && Number(start) !== kept)) {
    await rm(draft, { force: true });
    throw exchange.failure("the server did not send the part that was asked for");
  }
  if (!body || (status !== 200 && status !== 206)) {
    throw new InputError(`cannot fetch ${publicAddress(url)}: HTTP ${status}`);
  }

  let done = status === 206 ? kept : 0;
  const total = Number(status === 206 ? whole : headers.get("content-length"));
  const checkSize = (bytes: number): void => {
    if (bytes <= maxBytes) return;
    throw new InputError(`${publicAddress(url)} is larger than the limit of ${maxBytes} bytes`);
  };
  checkSize(total);
  using file = await Deno.open(draft, { create: true, write: true, truncate: done === 0 });
  await file.seek(done, Deno.SeekMode.Start);
  if (done === 0 && !checksum) {
    const strongTag = headers.get("etag")?.match(/^".*"$/)?.[0];
    await Deno.writeTextFile(versionFile, strongTag ?? headers.get("last-modified") ?? "");
  }
  onProgress?.(done, total);
  for (const reader = body.getReader();;) {
    let { value: bytes } = await exchange.wait(reader.read());
    if (!bytes) break;
    checkSize(done += bytes.length);
    while (bytes.length > 0) bytes = bytes.subarray(await file.write(bytes));
    onProgress?.(done, total);
  }
  if (done < total) throw exchange.failure(`it ended after ${done} of ${total} bytes`);
  await file.syncData();
}

/** The file's checksum of the same kind as `like`. */
async function digestOf(path: string, like: string): Promise<string> {
  const hash = like.length === 40
    ? createHash("sha1").update(`blob ${await sizeOf(path)}\0`)
    : createHash("sha256");
  for await (const bytes of (await Deno.open(path)).readable) hash.update(bytes);
  return hash.digest("hex");
}
