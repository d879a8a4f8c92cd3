/** Downloads that resume after an interruption, and get their final name only once checked. */

import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { rm } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError, messageOf } from "./errors.ts";
import { exists, MAX_TEXT_BYTES, rename, writeAll, WriteError } from "./fs.ts";
import { waitForLock } from "./lock.ts";

const MAX_REDIRECTS = 10;
/** The most tries in a row that bring no new byte. */
const MAX_TRIES = 4;
/** The longest wait that a server may ask for. Hugging Face counts requests over five minutes. */
const MAX_WAIT_SECONDS = 600;
/** How many times the usual pause to wait at a rate limit whose end the server does not give. */
const RATE_LIMIT_FACTOR = 20;

/** The server cannot be reached or has failed, so another try may succeed. */
export class NetworkError extends InputError {}

/** The server is busy or limits our rate, and may have said how many seconds to wait. */
class BusyError extends NetworkError {
  constructor(message: string, readonly seconds?: number) {
    super(message);
  }
}

export interface RequestOptions {
  /** A bearer token. It goes only to the origin of the first address. */
  token?: string;
  signal?: AbortSignal;
  /** How long the server may send nothing. Default 30. */
  stallSeconds?: number;
  /** The pause before the second try, which then doubles. Default 0.5. */
  retrySeconds?: number;
  /** Receives the reason for each wait that a server asks for. */
  onWarning?: (message: string) => void;
}

export interface DownloadOptions extends RequestOptions {
  /** The file's SHA-256, or the SHA-1 that Git gives a blob, in hexadecimal. */
  checksum?: string;
  maxBytes: number;
  /** The file that other processes lock to fetch the same path. Default: PATH.lock. */
  lock?: string;
  /** Receives counts of bytes. `total` is 0 while it is unknown. */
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

/** Parses the wait in `Retry-After`, as seconds or a date, or else in Hugging Face's `RateLimit`. */
function parseWait(headers: Headers): number | undefined {
  const text = headers.get("retry-after") ?? /\bt=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1];
  if (!text) return undefined;
  // The server's own clock is the one that its dates go by.
  const now = Date.parse(headers.get("date") ?? "") || Date.now();
  const seconds = /^[\d.]+$/.test(text) ? Number(text) : (Date.parse(text) - now) / 1000;
  return Number.isNaN(seconds) ? undefined : Math.max(0, Math.ceil(seconds));
}

/** One request and its response, with a time limit on every wait for the server. */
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

  /** Sends the request. Redirects are followed here, so that no other origin gets the token. */
  async open(
    method: string,
    wanted: Record<string, string>,
    suffices?: (headers: Headers) => boolean,
    body?: string,
  ): Promise<Response> {
    const { token, signal: stop } = this.options;
    const signal = AbortSignal.any([this.#controller.signal, ...stop ? [stop] : []]);
    let url = this.url;
    for (let hop = 0; hop <= MAX_REDIRECTS; hop++) {
      // Ranges and lengths have to count the file's own bytes.
      const headers = new Headers({ ...wanted, "accept-encoding": "identity" });
      if (token && url.origin === this.url.origin) headers.set("authorization", `Bearer ${token}`);
      const response = await this.wait(
        fetch(url, { method, headers, body, signal, redirect: "manual" }),
      );
      const { status } = response, location = response.headers.get("location");
      // What a server says of a POST that it failed on is for the caller to read.
      if (status > 500 || (status === 500 && !body) || status === 429 || status === 408) {
        const failure = this.failure(
          `HTTP ${status}${status === 429 ? ", too many requests" : ""}`,
        );
        const seconds = parseWait(response.headers);
        const isBusy = status === 429 || (status === 503 && response.headers.has("retry-after"));
        throw isBusy ? new BusyError(failure.message, seconds) : failure;
      }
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

/** Repeats `attempt` after a network error. The count of tries restarts when `countBytes` grows. */
async function retrying<T>(
  attempt: () => Promise<T>,
  { retrySeconds = 0.5, signal, onWarning }: RequestOptions,
  countBytes = (): Promise<number> => Promise.resolve(0),
): Promise<T> {
  for (let tries = 1, mostBytes = await countBytes();; tries++) {
    try {
      return await attempt();
    } catch (error) {
      const bytes = await countBytes();
      if (bytes > mostBytes) [mostBytes, tries] = [bytes, 1];
      if (!(error instanceof NetworkError) || tries >= MAX_TRIES) throw error;
      let seconds = retrySeconds * 2 ** (tries - 1);
      if (error instanceof BusyError) {
        seconds = Math.max(seconds, error.seconds ?? RATE_LIMIT_FACTOR * seconds);
        if (seconds > MAX_WAIT_SECONDS) {
          throw new NetworkError(
            `${error.message}. Try again in ${Math.ceil(seconds / 60)} minutes`,
          );
        }
        onWarning?.(`${error.message}. Trying again in ${seconds} s`);
      }
      await sleep(1000 * seconds, null, { signal }).catch(() => signal?.throwIfAborted());
    }
  }
}

/** Sends a HEAD request, and follows redirects until one has headers that suffice. */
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

/**
 * Posts `json`, or sends a GET request if there is none. `read` gets an answer of at most 16 MiB, and
 * may throw a `NetworkError` to have the request repeated.
 */
export function fetchText<T>(
  url: URL,
  json: object | undefined,
  read: (status: number, text: string) => T,
  options: RequestOptions,
): Promise<T> {
  return retrying(async () => {
    using exchange = new Exchange(url, options);
    const headers = { "content-type": "application/json" }, chunks: Uint8Array[] = [];
    const { status, body } = json
      ? await exchange.open("POST", headers, undefined, JSON.stringify(json))
      : await exchange.open("GET", {});
    for (let reader = body?.getReader(), size = 0; reader;) {
      const { value } = await exchange.wait(reader.read());
      if (!value) break;
      chunks.push(value);
      if ((size += value.length) <= MAX_TEXT_BYTES) continue;
      throw new InputError(
        `${publicAddress(url)} sent more than the limit of ${MAX_TEXT_BYTES} bytes`,
      );
    }
    return read(status, Buffer.concat(chunks).toString());
  }, options);
}

/** Fetches `url` to `path` unless that exists. What has arrived is kept in PATH.incomplete. */
export async function download(url: URL, path: string, options: DownloadOptions): Promise<void> {
  const { checksum, signal, lock = `${path}.lock` } = options, incomplete = `${path}.incomplete`;
  if (await exists(path)) return;
  try {
    using _lock = await waitForLock(lock, signal);
    if (await exists(path)) return;
    await Deno.mkdir(dirname(path), { recursive: true });
    // An earlier process's bytes may be damaged, so after a wrong checksum the download starts over.
    for (let rounds = await exists(incomplete) ? 2 : 1;;) {
      await retrying(
        () => fetchRest(url, incomplete, options),
        options,
        () => readSize(incomplete),
      );
      await rm(`${incomplete}.version`, { force: true });
      if (!checksum || await hashFile(incomplete, checksum) === checksum) break;
      await Deno.remove(incomplete);
      if (--rounds === 0) {
        throw new InputError(`${publicAddress(url)} does not match its checksum, ${checksum}`);
      }
    }
    await rename(incomplete, path);
  } catch (error) {
    if (error instanceof InputError || signal?.aborted) throw error;
    throw new WriteError(path, error);
  }
}

function readSize(path: string): Promise<number> {
  return Deno.stat(path).then(({ size }) => size, () => 0);
}

/** Downloads the bytes that the incomplete file lacks. */
async function fetchRest(url: URL, incomplete: string, options: DownloadOptions): Promise<void> {
  const { checksum, maxBytes, onProgress } = options, versionFile = `${incomplete}.version`;
  // Parts are joined only if a checksum, or else the server, vouches that they are of one file.
  const version = checksum ? "" : await Deno.readTextFile(versionFile).catch(() => "");
  const kept = checksum || version ? await readSize(incomplete) : 0;
  const range = { range: `bytes=${kept}-`, ...version && { "if-range": version } };

  using exchange = new Exchange(url, options);
  const { status, headers, body } = await exchange.open("GET", kept > 0 ? range : {});
  const [, start, whole] =
    /^bytes (\d+|\*)[-\d]*\/(\d+)$/.exec(headers.get("content-range") ?? "") ?? [];
  if (status === 416 && Number(whole) === kept) return;
  if (status === 416 || (status === 206 && Number(start) !== kept)) {
    await rm(incomplete, { force: true });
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
  using file = await Deno.open(incomplete, { create: true, write: true, truncate: done === 0 });
  await file.seek(done, Deno.SeekMode.Start);
  if (done === 0 && !checksum) {
    const strongTag = headers.get("etag")?.match(/^".*"$/)?.[0];
    await Deno.writeTextFile(versionFile, strongTag ?? headers.get("last-modified") ?? "");
  }
  onProgress?.(done, total);
  for (const reader = body.getReader();;) {
    const { value: bytes } = await exchange.wait(reader.read());
    if (!bytes) break;
    checkSize(done += bytes.length);
    await writeAll(file, bytes);
    onProgress?.(done, total);
  }
  if (done < total) throw exchange.failure(`it ended after ${done} of ${total} bytes`);
  await file.syncData();
}

/** Computes a file's checksum, of the same kind as `like`. */
async function hashFile(path: string, like: string): Promise<string> {
  const hash = like.length === 40
    ? createHash("sha1").update(`blob ${await readSize(path)}\0`)
    : createHash("sha256");
  for await (const bytes of (await Deno.open(path)).readable) hash.update(bytes);
  return hash.digest("hex");
}
