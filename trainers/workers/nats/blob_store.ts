/**
 * Named blobs in a JetStream stream, one message per chunk. Chunks move in batches that fit the
 * network's speed, and a transfer resumes where a connection broke. NATS's own object store does
 * neither: it pushes until the server drops a slow reader, who must then start again.
 */

import { Buffer } from "node:buffer";
import { TimeoutError } from "npm:@nats-io/transport-node@3.4.0";
import { type Connection, isStreamMissing, MAX_MESSAGE_BYTES } from "./connection.ts";
import { type Content, hashContent } from "./messages.ts";

/** The other half of a message's limit leaves room for its headers. */
export const CHUNK_BYTES = MAX_MESSAGE_BYTES / 2;
/** The most chunks that are in flight at once: 4 MiB. */
const MAX_BATCH_CHUNKS = 32;
/** The time that a batch should take. Heartbeats wait behind it, and a request times out in 5 s. */
const BATCH_MILLISECONDS = 1000;
/** How long reads avoid replicas after a timeout. NATS keeps routing to a silent node for minutes. */
const LEADER_ONLY_MILLISECONDS = 300_000;

/** A blob is absent or damaged. Trying again will not help until the learner uploads it again. */
export class Missing extends Error {}

export class BlobStore {
  readonly #stream: string;

  /** Chunks have the subjects `PREFIX.NAME.INDEX`, and `PREFIX.NAME.end` marks a complete blob. */
  constructor(private readonly connection: Connection, private readonly prefix: string) {
    this.#stream = prefix.replaceAll(".", "_");
  }

  #subject(name: string, index: number | "end" | "*"): string {
    return `${this.prefix}.${name}.${index}`;
  }

  /** Does nothing if the store exists. */
  async create(): Promise<void> {
    await this.connection.ensureStream({
      name: this.#stream,
      subjects: [`${this.prefix}.>`],
      max_msgs_per_subject: 1,
      allow_direct: true,
    });
  }

  async has(name: string): Promise<boolean> {
    return !!await this.#retry(() => this.#readFromLeader(this.#subject(name, "end")));
  }

  async put(name: string, data: Uint8Array | ReadableStream<Uint8Array>): Promise<void> {
    const { client } = this.connection;
    await Array.fromAsync(this.#inBatches(
      splitIntoChunks(data instanceof Uint8Array ? [data] : data),
      ([index, chunk]) => client.publish(this.#subject(name, index), chunk),
    ));
    await this.#retry(() => client.publish(this.#subject(name, "end")));
  }

  /** Downloads a blob into memory, and checks its hash. */
  async get(content: Content, name = content.hash): Promise<Uint8Array<ArrayBuffer>> {
    const bytes = new Uint8Array(content.size);
    let offset = 0;
    for await (const chunk of this.readUnchecked(name, 0, content.size)) {
      bytes.set(chunk, offset);
      offset += chunk.length;
    }
    return hashContent(bytes).hash === content.hash ? bytes : await this.rejectDamaged(name);
  }

  /** Yields the bytes from `start` on of a blob of `size` bytes. The caller must check the hash. */
  async *readUnchecked(name: string, start: number, size: number): AsyncGenerator<Uint8Array> {
    if (!await this.has(name)) throw new Missing(`the server has no object ${name}`);
    const offsets: number[] = [];
    for (let at = start - start % CHUNK_BYTES; at < size; at += CHUNK_BYTES) offsets.push(at);
    yield* this.#inBatches(offsets, async (at) => {
      const chunk = await this.#read(this.#subject(name, at / CHUNK_BYTES));
      if (chunk?.length !== Math.min(CHUNK_BYTES, size - at)) return this.rejectDamaged(name);
      return chunk.subarray(Math.max(0, start - at));
    });
  }

  /** Deletes a damaged blob, so that the learner uploads it again, and throws `Missing`. */
  async rejectDamaged(name: string): Promise<never> {
    await this.delete(name);
    throw new Missing(`the object ${name} does not match its hash`);
  }

  async delete(name: string): Promise<void> {
    const filter = this.#subject(name, "*");
    await this.#retry(() => this.connection.manager.streams.purge(this.#stream, { filter }));
  }

  /** Deletes every blob, and the chunks of uploads that never finished. */
  async empty(): Promise<void> {
    await this.connection.manager.streams.purge(this.#stream);
  }

  async destroy(): Promise<void> {
    await this.connection.manager.streams.delete(this.#stream);
  }

  /** Reads from any replica, which is fast. A replica may lag, so only the leader can say "absent". */
  async #read(subject: string): Promise<Uint8Array | undefined> {
    const { manager, lastTimeoutAt } = this.connection;
    const message = performance.now() - lastTimeoutAt < LEADER_ONLY_MILLISECONDS
      ? null
      : await manager.direct.getMessage(this.#stream, { last_by_subj: subject })
        .catch((error) => error instanceof TimeoutError ? Promise.reject(error) : null);
    return message?.data ?? await this.#readFromLeader(subject);
  }

  async #readFromLeader(subject: string): Promise<Uint8Array | undefined> {
    const { streams } = this.connection.manager;
    return (await streams.getMessage(this.#stream, { last_by_subj: subject }))?.data;
  }

  #retry<T>(request: (isRetry: boolean) => Promise<T>): Promise<T> {
    return this.connection.retry(this.#stream, request).catch((error) => {
      throw isStreamMissing(error) ? new Missing("the run's store is gone") : error;
    });
  }

  /** Maps `transfer` over the items in order. Batches double while they are quick, as in TCP. */
  async *#inBatches<Item, Result>(
    items: Iterable<Item> | AsyncIterable<Item>,
    transfer: (item: Item) => Promise<Result>,
  ): AsyncGenerator<Result> {
    const waiting: Item[] = [];
    let batchSize = 1;
    const transferBatch = async (): Promise<Result[]> => {
      const started = performance.now();
      const results = await this.#retry((isRetry) =>
        Promise.all(waiting.slice(0, isRetry ? 1 : batchSize).map(transfer))
      );
      waiting.splice(0, results.length);
      const growth = Math.min(2, BATCH_MILLISECONDS / (performance.now() - started));
      batchSize = Math.min(MAX_BATCH_CHUNKS, Math.ceil(results.length * growth));
      return results;
    };
    for await (const item of items) {
      waiting.push(item);
      while (waiting.length >= batchSize) yield* await transferBatch();
    }
    while (waiting.length > 0) yield* await transferBatch();
  }
}

/** Cuts bytes into numbered chunks, all of full size but the last. */
async function* splitIntoChunks(
  parts: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
): AsyncGenerator<[number, Uint8Array]> {
  let rest: Uint8Array = new Uint8Array(), index = 0;
  for await (const part of parts) {
    rest = rest.length > 0 ? Buffer.concat([rest, part]) : part;
    for (; rest.length >= CHUNK_BYTES; rest = rest.subarray(CHUNK_BYTES)) {
      yield [index++, rest.subarray(0, CHUNK_BYTES)];
    }
  }
  if (rest.length > 0) yield [index, rest];
}
