/** A bucket of the object store, from which nothing is taken on trust. */

import { createHash } from "node:crypto";
import { type ObjectStore, Objm } from "npm:@nats-io/obj@3.4.0";
import { nanos } from "npm:@nats-io/transport-node@3.4.0";
import { type Connection, unlessAborted } from "./connection.ts";
import type { Content } from "./messages.ts";

/** What a killed learner leaves on the server goes after this. A live one puts it back. */
export const LIFETIME = nanos(24 * 3600_000);

/** Each chunk waits for its acknowledgement, so they are large: half of a server's default limit. */
const CHUNK_BYTES = 2 ** 19;
const STALL_MILLISECONDS = 15_000;

/** The object is gone, or is not what it should be. Trying again will not help until it is put back. */
export class Missing extends Error {}

export class BlobStore {
  #store?: ObjectStore;

  constructor(private readonly link: Connection, private readonly bucket: string) {}

  async #open(): Promise<ObjectStore> {
    return this.#store ??= await new Objm(this.link.client).open(this.bucket);
  }

  /** Does nothing if the bucket exists. */
  async create(): Promise<void> {
    this.#store = await new Objm(this.link.client).create(this.bucket, { ttl: LIFETIME });
  }

  async has(name: string): Promise<boolean> {
    const info = await (await this.#open()).info(name);
    return !!info && !info.deleted;
  }

  async put(name: string, data: Uint8Array | ReadableStream<Uint8Array>): Promise<void> {
    const store = await this.#open(), limit = this.link.connection.info?.max_payload ?? CHUNK_BYTES;
    const meta = { name, options: { max_chunk_size: Math.min(CHUNK_BYTES, limit) } };
    await store.put(meta, data instanceof Uint8Array ? ReadableStream.from(chunksOf(data)) : data);
  }

  /** `take` gets each chunk in turn. They are good only if this then returns. */
  async stream(
    content: Content,
    take: (chunk: Uint8Array, offset: number) => void,
    name = content.hash,
  ): Promise<void> {
    const { breaks } = this.link, object = await (await this.#open()).get(name);
    if (!object) throw new Missing(`the server has no object ${name}`);
    // The same error comes through the stream.
    object.error.catch(() => {});
    const reader = object.data.getReader(), digest = createHash("sha256");
    let size = 0;
    try {
      for (let chunk; (chunk = await nextChunk(reader)); size += chunk.length) {
        if (size + chunk.length > content.size) break;
        take(chunk, size);
        digest.update(chunk);
      }
    } finally {
      await reader.cancel().catch(() => {});
    }
    if (size === content.size && digest.digest("hex") === content.hash) return;
    await this.link.connection.flush();
    if (this.link.breaks !== breaks) throw new Error("the connection broke during a download");
    // Its absence tells the learner to put it back.
    await this.delete(name);
    throw new Missing(`the object ${name} does not match its hash`);
  }

  async get(content: Content, name = content.hash): Promise<Uint8Array<ArrayBuffer>> {
    const bytes = new Uint8Array(content.size);
    await this.stream(content, (chunk, offset) => bytes.set(chunk, offset), name);
    return bytes;
  }

  async delete(name: string): Promise<void> {
    await (await this.#open()).delete(name);
  }

  /** Also drops the marks of deleted objects, and the chunks of uploads that never finished. */
  async empty(): Promise<void> {
    const { streamInfo } = await (await this.#open()).status();
    await this.link.manager.streams.purge(streamInfo.config.name);
  }

  async destroy(): Promise<void> {
    await (await this.#open()).destroy();
  }
}

/** The client copies what it has left after each chunk, so it is handed one at a time. */
function* chunksOf(bytes: Uint8Array): Iterable<Uint8Array> {
  for (let at = 0; at < bytes.length; at += CHUNK_BYTES) yield bytes.subarray(at, at + CHUNK_BYTES);
}

/** Undefined at the end, and also if the object is cut short or stalls. */
async function nextChunk(
  reader: ReadableStreamDefaultReader<Uint8Array>,
): Promise<Uint8Array | undefined> {
  const stall = new AbortController(), timer = setTimeout(() => stall.abort(), STALL_MILLISECONDS);
  try {
    return (await unlessAborted(reader.read(), stall.signal)).value;
  } catch {
    return undefined;
  } finally {
    clearTimeout(timer);
  }
}
