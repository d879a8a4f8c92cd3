/**
 * Gets jobs done, whatever happens to the workers or the server. One rule covers every loss: when no
 * report comes, make sure that the server has all it should, and if its queue is empty, send again
 * the jobs that are still owed.
 */

import { setTimeout as sleep } from "node:timers/promises";
import { unlessAborted } from "../../../util/abort.ts";
import { InputError, messageOf } from "../../../util/errors.ts";
import type { Watchers } from "../../progress.ts";
import { type BlobStore, Missing } from "./blob_store.ts";
import { type Connection, RETRY_MILLISECONDS, WARN_AFTER_MILLISECONDS } from "./connection.ts";
import {
  type Content,
  decode,
  encode,
  hashContent,
  heartbeatSchema,
  type Job,
  type Report,
  reportSchema,
} from "./messages.ts";
import type { Queue } from "./queue.ts";

const MAX_REMEMBERED_WARNINGS = 1000;

/** Objects by their hash. Each is made only if the server lacks it. */
export type Blobs = Map<
  string,
  () => Uint8Array | Promise<Uint8Array | ReadableStream<Uint8Array>>
>;

/** The jobs of one batch. */
export interface JobBatch {
  jobs: Job[];
  /** What the queue's two blob stores must hold for them. */
  runBlobs: Blobs;
  iterationBlobs: Blobs;
  maxResultBytes: number;
}

export class Dispatcher implements AsyncDisposable {
  readonly #warned = new Set<string>();
  readonly #heartbeats;
  #heardAt = 0;
  #hasNoWorkers = false;
  /** The iteration of the last batch. */
  #iteration?: number;
  #storedRunBlobs: string[] = [];

  constructor(
    private readonly connection: Connection,
    private readonly queue: Queue,
    private readonly manifestRef: Content,
    private readonly watchers: Watchers,
  ) {
    this.#heartbeats = queue.onHeartbeat((data) =>
      this.#attempt(() => {
        const { worker, refusal } = decode(heartbeatSchema, data, "a worker's heartbeat");
        if (refusal === undefined) this.#noteWorker();
        else this.#warnOnce(`the worker ${worker} cannot serve this run: ${refusal}`);
      })
    );
  }

  /** Yields the jobs' results in order. `decodeResult` may refuse one with an `InputError`. */
  async *dispatch<T>(
    batch: JobBatch,
    decodeResult: (bytes: Uint8Array<ArrayBuffer>, job: Job) => T,
  ): AsyncIterable<T> {
    // The results wait on the server until their turn, so only one at a time is in memory.
    const owed = new Map(batch.jobs.map((job) => [hashContent(encode(job)).hash, job]));
    const ready = new Map<string, Report>();
    const unanswered = (): Job[] => [...owed].flatMap(([id, job]) => ready.has(id) ? [] : job);

    await this.#persist(async () => {
      if (batch.jobs[0].iteration !== this.#iteration) await this.#tidy(batch);
      await this.#supply(batch, batch.jobs, true);
    });
    this.#heardAt = performance.now();
    while (owed.size > 0) {
      const [[id, job]] = owed, result = ready.get(id);
      if (result) {
        const bytes = await this.#persist(() => this.#fetch(result, batch.maxResultBytes));
        const decoded = bytes && this.#attempt(() => decodeResult(bytes, job));
        ready.delete(id);
        if (!decoded) continue;
        owed.delete(id);
        yield decoded;
        continue;
      }
      const report = await this.#persist(async (isRetry) => {
        const report = isRetry ? undefined : await this.#nextReport();
        if (!report) await this.#supply(batch, unanswered(), false);
        return report;
      });
      if (!report) this.#warnIfNoWorkers();
      else if (owed.has(report.job) && !ready.has(report.job)) ready.set(report.job, report);
    }
  }

  /** Clears away what the iteration before has left on the server. */
  async #tidy({ jobs, runBlobs }: JobBatch): Promise<void> {
    // The jobs of a learner that was killed in this folder are of no use.
    if (this.#iteration === undefined) await this.queue.withdraw();
    await this.queue.iterationStore.create();
    await this.queue.iterationStore.empty();
    await this.queue.runStore.create();
    for (const hash of this.#storedRunBlobs) {
      if (!runBlobs.has(hash)) await this.queue.runStore.delete(hash);
    }
    this.#storedRunBlobs = [...runBlobs.keys()];
    this.#iteration = jobs[0].iteration;
  }

  async #supply(
    { runBlobs, iterationBlobs }: JobBatch,
    jobs: readonly Job[],
    areNew: boolean,
  ): Promise<void> {
    const underWay = await this.queue.create(this.manifestRef);
    await uploadMissing(this.queue.runStore, runBlobs);
    await uploadMissing(this.queue.iterationStore, iterationBlobs);
    if (areNew || underWay === 0) {
      await Promise.all(jobs.map((job) => this.queue.send("jobs", job)));
    }
  }

  async #nextReport(): Promise<Report | undefined> {
    const message = await this.queue.next("reports");
    if (!message) return undefined;
    await message.ackAck();
    const report = this.#attempt(() => decode(reportSchema, message.data, "a report"));
    if (report) this.#noteWorker();
    return report;
  }

  /** Undefined if the result is lost or damaged, so that its job is owed again. */
  async #fetch(
    { name, result }: Report,
    maxBytes: number,
  ): Promise<Uint8Array<ArrayBuffer> | undefined> {
    if (result.size > maxBytes) {
      return void this.#warnOnce("dropped a worker's result, which has the wrong size");
    }
    await this.queue.iterationStore.create();
    try {
      const bytes = await this.queue.iterationStore.get(result, name);
      await this.queue.iterationStore.delete(name);
      return bytes;
    } catch (error) {
      if (!(error instanceof Missing)) throw error;
      this.#warnOnce("a result was lost or damaged on the server, so its job is done again");
    }
  }

  /** Undefined, with a warning, if `read` refuses what a worker sent. */
  #attempt<T>(read: () => T): T | undefined {
    try {
      return read();
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      this.#warnOnce(`dropped ${error.message}`);
    }
  }

  /** Tries until the server does it, the connection is closed for good, or the run is stopped. */
  async #persist<T>(work: (isRetry: boolean) => Promise<T>): Promise<T> {
    const { signal } = this.watchers, started = performance.now();
    for (let tries = 0;; tries++) {
      signal?.throwIfAborted();
      try {
        return await unlessAborted(work(tries > 0), signal);
      } catch (error) {
        signal?.throwIfAborted();
        if (error instanceof InputError) throw error;
        await this.connection.checkOpen();
        if (performance.now() - started > WARN_AFTER_MILLISECONDS) {
          this.#warnOnce(
            `still trying ${this.connection.address}, which fails with: ${messageOf(error)}`,
          );
        }
        await sleep(RETRY_MILLISECONDS);
        this.#heardAt = performance.now();
      }
    }
  }

  #noteWorker(): void {
    this.#heardAt = performance.now();
    this.#hasNoWorkers = false;
  }

  #warnIfNoWorkers(): void {
    if (this.#hasNoWorkers || performance.now() - this.#heardAt < WARN_AFTER_MILLISECONDS) return;
    this.#hasNoWorkers = true;
    const message = "no worker is taking this run's jobs. Start one on any machine: " +
      `deno task worker --server ${this.connection.address}`;
    this.watchers.onProgress?.({ phase: "warning", message });
  }

  #warnOnce(message: string): void {
    if (this.#warned.has(message) || this.#warned.size >= MAX_REMEMBERED_WARNINGS) return;
    this.#warned.add(message);
    this.watchers.onProgress?.({ phase: "warning", message });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#heartbeats.unsubscribe();
    await this.queue.destroy();
  }
}

async function uploadMissing(store: BlobStore, blobs: Blobs): Promise<void> {
  for (const [hash, make] of blobs) if (!await store.has(hash)) await store.put(hash, await make());
}
