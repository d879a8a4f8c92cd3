/** A worker: it takes jobs from the runs on a server, one run loaded at a time, until it is stopped. */

import { setTimeout as sleep } from "node:timers/promises";
import type { JsMsg } from "npm:@nats-io/jetstream@3.4.0";
import type { z } from "npm:zod@4.6.7";
import type { Shapes, Tensors } from "../../../models/parameters.ts";
import { unlessAborted } from "../../../util/abort.ts";
import { InputError, messageOf } from "../../../util/errors.ts";
import { parseJson } from "../../../util/schema.ts";
import { redact } from "../../../util/secrets.ts";
import type { Task } from "../tasks.ts";
import { ReplicaThread } from "../thread.ts";
import { type BlobStore, Missing } from "./blob_store.ts";
import { Connection } from "./connection.ts";
import type { WorkerOptions } from "./lookup.ts";
import {
  type Content,
  decode,
  hashContent,
  type Job,
  jobSchemaFor,
  manifestRefSchema,
  manifestSchema,
  MAX_REASON_LENGTH,
} from "./messages.ts";
import { cacheModel } from "./model_cache.ts";
import { decodeSnapshot, decodeTask, encodeResult } from "./payloads.ts";
import { Queue, type RunListing, SILENCE_MILLISECONDS } from "./queue.ts";

const IDLE_MILLISECONDS = 500;
/** How long a refused run is left alone, and a finished one stays in memory. */
const GRACE_MILLISECONDS = 60_000;
/** Where runs compete, each keeps a worker for this many times as long as it took to load. */
const TURN_PER_LOAD = 10;

export interface ServeOptions extends WorkerOptions {
  server: string;
  signal: AbortSignal;
  say(message: string): void;
}

/** Returns when the signal aborts, after handing back the job at hand. */
export async function work({ server, signal, say, ...own }: ServeOptions): Promise<void> {
  await using connection = await Connection.open(server, say);
  await using worker = new ClusterWorker(connection, own, say, signal);
  say(`connected to ${connection.address}, and waiting for jobs`);
  let lastFault = "";
  while (!signal.aborted) {
    try {
      await unlessAborted(worker.step(), signal);
    } catch (error) {
      if (signal.aborted) break;
      await connection.checkOpen();
      if (messageOf(error) !== lastFault) say(`will try again: ${lastFault = messageOf(error)}`);
      await sleep(IDLE_MILLISECONDS);
    }
  }
}

interface Loaded {
  /** The run that it served last. Runs with the same manifest need the same things loaded. */
  id: string;
  manifestRef: string;
  jobSchema: z.ZodType<Job>;
  /** The shapes of the trained weights. */
  shapes: Shapes;
  turnEndsAt: number;
  usedAt: number;
}

class ClusterWorker implements AsyncDisposable {
  /** Until when each run is left alone. A learner that comes anew is tried anew. */
  readonly #refused = new Map<string, number>();
  /** The replica has a thread of its own, so that this one stays free to send heartbeats. */
  #thread?: ReplicaThread;
  #loaded?: Loaded;
  /** The weights that the last job named, by hash, as the next most likely names them too. */
  #held = new Map<string, Uint8Array<ArrayBuffer>>();
  #job?: JsMsg;
  #wasIdle = true;

  constructor(
    private readonly connection: Connection,
    private readonly own: WorkerOptions,
    private readonly say: (message: string) => void,
    private readonly signal: AbortSignal,
  ) {}

  /** Does one job, or waits a little for one. */
  async step(): Promise<void> {
    const run = await this.#choose();
    if (!run) {
      if (this.#loaded && performance.now() - this.#loaded.usedAt > GRACE_MILLISECONDS) {
        await this.#unload();
      }
      return await sleep(IDLE_MILLISECONDS);
    }
    const { queue } = run,
      heartbeats = setInterval(() => this.#heartbeat(queue), SILENCE_MILLISECONDS / 4);
    try {
      const loaded = await this.#load(run);
      this.#job = await queue.next("jobs") ?? undefined;
      this.#wasIdle = !this.#job;
      if (this.#job) await this.#serve(queue, loaded, this.#job);
      loaded.usedAt = performance.now();
    } catch (error) {
      if (this.signal.aborted) throw error;
      this.#job?.nak();
      if (!(error instanceof InputError)) throw error;
      await this.#refuse(run, redact(error.message));
    } finally {
      this.#job = undefined;
      clearInterval(heartbeats);
    }
  }

  #heartbeat(queue: Queue): void {
    if (this.connection.connection.isClosed()) return;
    this.#job?.working();
    queue.heartbeat();
  }

  /** Stays with a run for its turn, unless it has nothing to do there while another has. */
  async #choose(): Promise<RunListing | undefined> {
    const now = performance.now(), loaded = this.#loaded;
    for (const [key, until] of this.#refused) if (until < now) this.#refused.delete(key);
    const runs = (await Queue.listRuns(this.connection)).filter((run) =>
      !this.#refused.has(runKey(run))
    );
    const current = runs.find(({ queue, manifestRef }) =>
      queue.id === loaded?.id && manifestRef === loaded.manifestRef
    );
    const isTurnOver = !current || now > loaded!.turnEndsAt;
    if (!isTurnOver && !this.#wasIdle) return current;
    const others: RunListing[] = [];
    for (const run of runs.filter((run) => run !== current)) {
      const { untaken, taken } = await run.queue.backlog();
      if (untaken > 0 || (taken > 0 && isTurnOver)) others.push(run);
    }
    // At random, so that workers spread over the runs with no word between them.
    return others.at(Math.random() * others.length) ?? current;
  }

  async #load({ queue, manifestRef }: RunListing): Promise<Loaded> {
    if (this.#loaded?.manifestRef === manifestRef) {
      return Object.assign(this.#loaded, { id: queue.id });
    }
    await this.#unload();
    const content = parseJson(manifestRefSchema, manifestRef, "the run's manifest reference");
    const manifest = decode(
      manifestSchema,
      await queue.runStore.get(content),
      "the run's manifest",
    );
    const model = await cacheModel(manifest, queue.runStore, this.signal),
      started = performance.now();
    this.signal.throwIfAborted();
    this.#thread = new ReplicaThread((message) => this.say(`warning: ${message}`));
    const { device, weights, shapes } = await this.#thread.open({ manifest, model, own: this.own })
      .catch(asRefusal);
    this.say(`run ${queue.id}: loaded ${manifest.config.env.name} on ${device}`);
    const usedAt = performance.now(), turnEndsAt = usedAt + TURN_PER_LOAD * (usedAt - started);
    const jobSchema = jobSchemaFor(content.hash, 4 * weights);
    return this.#loaded = { id: queue.id, manifestRef, jobSchema, shapes, turnEndsAt, usedAt };
  }

  /** A job that cannot be done is dropped. If the learner still wants it, it sends it again. */
  async #serve(queue: Queue, { jobSchema, shapes }: Loaded, message: JsMsg): Promise<void> {
    let job: Job, input: { weights: Float32Array; task: Task };
    try {
      job = decode(jobSchema, message.data, "its message");
      input = await this.#fetch(queue, job, shapes);
    } catch (error) {
      if (!(error instanceof InputError || error instanceof Missing)) throw error;
      this.say(`run ${queue.id}: dropped a job: ${error.message}`);
      return message.ack();
    }
    const { weights, task } = input, started = performance.now();
    const result = encodeResult((await this.#thread!.runAt(weights, [task]).catch(asRefusal))[0]);
    const seconds = (performance.now() - started) / 1000;
    try {
      // Equal results may come from different jobs, so a hash cannot be the name.
      const name = crypto.randomUUID();
      await queue.iterationStore.put(name, result);
      await queue.send("reports", {
        job: hashContent(message.data).hash,
        name,
        result: hashContent(result),
      });
      message.ack();
      const what = `iteration ${job.iteration}, ${
        task.kind === "score" ? task.pass : "rollout"
      } shard ${job.shard}`;
      this.say(`run ${queue.id}: ${what} took ${seconds.toFixed(3)} s`);
    } catch (error) {
      if (!/insufficient (storage )?resources|resource limits/i.test(messageOf(error))) throw error;
      // Only a refusal reaches the learner, whose user can make room.
      throw new InputError(`the server has no room for its result: ${messageOf(error)}`);
    }
  }

  async #fetch(
    queue: Queue,
    job: Job,
    shapes: Shapes,
  ): Promise<{ weights: Float32Array; task: Task }> {
    const held = new Map<string, Uint8Array<ArrayBuffer>>();
    const fetch = async (store: BlobStore, content: Content): Promise<Uint8Array<ArrayBuffer>> => {
      held.set(content.hash, this.#held.get(content.hash) ?? await store.get(content));
      return held.get(content.hash)!;
    };
    const weights = new Float32Array((await fetch(queue.iterationStore, job.weights)).buffer);
    const snapshots = new Map<string, Tensors>();
    for (const { name, adapter } of job.snapshots) {
      snapshots.set(name, decodeSnapshot(await fetch(queue.runStore, adapter), shapes));
    }
    this.#held = held;
    return { weights, task: decodeTask(await queue.iterationStore.get(job.task), snapshots) };
  }

  async #refuse(run: RunListing, cause: string): Promise<void> {
    this.#refused.set(runKey(run), performance.now() + GRACE_MILLISECONDS);
    this.say(`run ${run.queue.id}: this worker cannot serve it: ${cause}`);
    run.queue.heartbeat(cause.slice(0, MAX_REASON_LENGTH));
    await this.#unload();
  }

  async #unload(): Promise<void> {
    const thread = this.#thread;
    this.#thread = this.#loaded = undefined;
    this.#held.clear();
    await thread?.[Symbol.asyncDispose]();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#job && !this.connection.connection.isClosed()) {
      this.#job.nak();
      await Promise.race([
        this.connection.connection.flush().catch(() => {}),
        sleep(IDLE_MILLISECONDS),
      ]);
    }
    await this.#unload();
  }
}

/** Whatever fails inside the replica would fail again, so the worker refuses the run. */
function asRefusal(error: unknown): never {
  throw new InputError(messageOf(error));
}

function runKey({ queue, created }: RunListing): string {
  return `${queue.id} ${created}`;
}
