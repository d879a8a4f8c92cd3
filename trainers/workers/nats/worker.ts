/** A worker: it takes jobs from the runs on a server, one run loaded at a time, until it is stopped. */

import { setTimeout as sleep } from "node:timers/promises";
import type { JsMsg } from "npm:@nats-io/jetstream@3.4.0";
import type { z } from "npm:zod@4.6.7";
import { InputError, messageOf } from "../../../util/errors.ts";
import { parseJson } from "../../../util/schema.ts";
import { Missing } from "./blob_store.ts";
import { Connection, unlessAborted } from "./connection.ts";
import type { WorkerOptions } from "./lookup.ts";
import {
  decode,
  hashContent,
  type Job,
  jobSchemaFor,
  manifestRefSchema,
  manifestSchema,
  MAX_REASON_LENGTH,
} from "./messages.ts";
import { cacheModel } from "./model_cache.ts";
import { Queue, type RunListing, SILENCE_MILLISECONDS } from "./queue.ts";
import { StationThread } from "./thread.ts";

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
  await using link = await Connection.open(server, say);
  await using worker = new ClusterWorker(link, own, say, signal);
  say(`connected to ${link.address}, and waiting for jobs`);
  let lastFault = "";
  while (!signal.aborted) {
    try {
      await unlessAborted(worker.step(), signal);
    } catch (error) {
      if (signal.aborted) break;
      await link.checkOpen();
      if (messageOf(error) !== lastFault) say(`will try again: ${lastFault = messageOf(error)}`);
      await sleep(IDLE_MILLISECONDS);
    }
  }
}

interface Loaded {
  /** The run that it served last. Runs with the same notice need the same things loaded. */
  id: string;
  notice: string;
  jobSchema: z.ZodType<Job>;
  turnEndsAt: number;
  usedAt: number;
}

class ClusterWorker implements AsyncDisposable {
  /** Until when each run is left alone. A learner that comes anew is tried anew. */
  readonly #refused = new Map<string, number>();
  #thread?: StationThread;
  #loaded?: Loaded;
  #job?: JsMsg;
  #wasIdle = true;

  constructor(
    private readonly link: Connection,
    private readonly own: WorkerOptions,
    private readonly say: (message: string) => void,
    private readonly signal: AbortSignal,
  ) {}

  /** Does one job, or waits a little for one. */
  async step(): Promise<void> {
    const offer = await this.#choose();
    if (!offer) {
      if (this.#loaded && performance.now() - this.#loaded.usedAt > GRACE_MILLISECONDS) {
        await this.#unload();
      }
      return await sleep(IDLE_MILLISECONDS);
    }
    const { queue } = offer, beat = setInterval(() => this.#beat(queue), SILENCE_MILLISECONDS / 4);
    try {
      const loaded = await this.#load(offer);
      this.#job = await queue.next("jobs") ?? undefined;
      this.#wasIdle = !this.#job;
      if (this.#job) await this.#serve(queue, loaded, this.#job);
      loaded.usedAt = performance.now();
    } catch (error) {
      if (this.signal.aborted) throw error;
      this.#job?.nak();
      if (!(error instanceof InputError)) throw error;
      await this.#refuse(offer, error.message);
    } finally {
      this.#job = undefined;
      clearInterval(beat);
    }
  }

  #beat(queue: Queue): void {
    if (this.link.connection.isClosed()) return;
    this.#job?.working();
    queue.heartbeat();
  }

  /** Stays with a run for its turn, unless it has nothing to do there while another has. */
  async #choose(): Promise<RunListing | undefined> {
    const now = performance.now(), loaded = this.#loaded;
    for (const [key, until] of this.#refused) if (until < now) this.#refused.delete(key);
    const offers = (await Queue.listRuns(this.link)).filter((offer) =>
      !this.#refused.has(keyOf(offer))
    );
    const current = offers.find(({ queue, notice }) =>
      queue.id === loaded?.id && notice === loaded.notice
    );
    const isTurnOver = !current || now > loaded!.turnEndsAt;
    if (!isTurnOver && !this.#wasIdle) return current;
    const others: RunListing[] = [];
    for (const offer of offers.filter((offer) => offer !== current)) {
      const { untaken, taken } = await offer.queue.backlog();
      if (untaken > 0 || (taken > 0 && isTurnOver)) others.push(offer);
    }
    // At random, so that workers spread over the runs with no word between them.
    return others.at(Math.random() * others.length) ?? current;
  }

  async #load({ queue, notice }: RunListing): Promise<Loaded> {
    if (this.#loaded?.notice === notice) return Object.assign(this.#loaded, { id: queue.id });
    await this.#unload();
    const content = parseJson(manifestRefSchema, notice, "the run's notice");
    const brief = decode(manifestSchema, await queue.runStore.get(content), "the run's brief");
    const model = await cacheModel(brief, queue.runStore, this.signal), started = performance.now();
    this.signal.throwIfAborted();
    this.#thread = new StationThread();
    const { device, weightsBytes } = await this.#thread.open(brief, model, this.own);
    this.say(`run ${queue.id}: loaded ${brief.config.env.name} on ${device}`);
    const usedAt = performance.now(), turnEndsAt = usedAt + TURN_PER_LOAD * (usedAt - started);
    const jobSchema = jobSchemaFor(brief, content.hash, weightsBytes);
    return this.#loaded = { id: queue.id, notice, jobSchema, turnEndsAt, usedAt };
  }

  /** A job that cannot be done is dropped. If the learner still wants it, it sends it again. */
  async #serve(queue: Queue, { jobSchema }: Loaded, message: JsMsg): Promise<void> {
    const drop = (cause: string): void => {
      this.say(`run ${queue.id}: dropped a job: ${cause}`);
      message.ack();
    };
    let job: Job;
    try {
      job = decode(jobSchema, message.data, "its message");
    } catch (error) {
      return drop(messageOf(error));
    }
    try {
      const { result, seconds } = await this.#thread!.work(job, (content) => {
        const isPassing = content === job.sampling || content === job.current;
        return (isPassing ? queue.iterationStore : queue.runStore).get(content);
      });
      // Equal results may come from different jobs, so a hash cannot be the name.
      const name = crypto.randomUUID();
      await queue.iterationStore.put(name, result);
      await queue.send("reports", {
        job: hashContent(message.data).hash,
        name,
        result: hashContent(result),
      });
      message.ack();
      const what = `iteration ${job.done + 1}, group ${job.groups.join(" ")}`;
      this.say(`run ${queue.id}: ${what} took ${seconds.toFixed(3)} s`);
    } catch (error) {
      if (error instanceof Missing) return drop(error.message);
      if (!/insufficient (storage )?resources|resource limits/i.test(messageOf(error))) throw error;
      // Only a refusal reaches the learner, whose user can make room.
      throw new InputError(`the server has no room for its result: ${messageOf(error)}`);
    }
  }

  async #refuse(offer: RunListing, cause: string): Promise<void> {
    this.#refused.set(keyOf(offer), performance.now() + GRACE_MILLISECONDS);
    this.say(`run ${offer.queue.id}: this worker cannot serve it: ${cause}`);
    offer.queue.heartbeat(cause.slice(0, MAX_REASON_LENGTH));
    await this.#unload();
  }

  async #unload(): Promise<void> {
    const thread = this.#thread;
    this.#thread = this.#loaded = undefined;
    await thread?.[Symbol.asyncDispose]();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#job && !this.link.connection.isClosed()) {
      this.#job.nak();
      await Promise.race([this.link.connection.flush().catch(() => {}), sleep(IDLE_MILLISECONDS)]);
    }
    await this.#unload();
  }
}

function keyOf({ queue, since }: RunListing): string {
  return `${queue.id} ${since}`;
}
