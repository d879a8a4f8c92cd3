/**
 * One run's streams: a work queue for its jobs and their reports, and two blob stores. The learner
 * can restore all that they hold, and does when something is missing.
 */

import { hostname } from "node:os";
import {
  AckPolicy,
  type ConsumerInfo,
  JetStreamApiCodes,
  type JsMsg,
  RetentionPolicy,
} from "npm:@nats-io/jetstream@3.4.0";
import { nanos, type Subscription } from "npm:@nats-io/transport-node@3.4.0";
import { messageOf } from "../../../util/errors.ts";
import { BlobStore } from "./blob_store.ts";
import type { Connection } from "./connection.ts";
import { type Content, encode, type Job, type Report } from "./messages.ts";

/** A job whose worker has been silent for this long goes to another. */
export const SILENCE_MILLISECONDS = 6000;
/** The shortest wait that JetStream's client allows. */
const PULL_MILLISECONDS = 1000;

/** The kinds of message in the queue. Each has its own subject and consumer. */
const TOPICS = ["jobs", "reports"] as const;
type Topic = typeof TOPICS[number];

/** A run that a server holds. */
export interface RunListing {
  queue: Queue;
  /** The hash and size of the run's manifest, as JSON. */
  manifestRef: string;
  /** The time at which the learner created the queue. */
  created: string;
}

export class Queue {
  /** The manifest, the base model and the league's snapshots. */
  readonly runStore: BlobStore;
  /** One iteration's weights and results. */
  readonly iterationStore: BlobStore;
  readonly #stream: string;

  constructor(private readonly connection: Connection, readonly id: string) {
    this.#stream = `rematch_${id}`;
    this.runStore = new BlobStore(connection, `rematch.${id}.model`);
    this.iterationStore = new BlobStore(connection, `rematch.${id}.work`);
  }

  static async listRuns(connection: Connection): Promise<RunListing[]> {
    const runs: RunListing[] = [];
    for await (const { config, created } of connection.manager.streams.list("rematch.*.jobs")) {
      const id = /^rematch_([0-9a-f]{16})$/.exec(config.name)?.[1];
      const manifestRef = config.description ?? "";
      if (id) runs.push({ queue: new Queue(connection, id), manifestRef, created });
    }
    return runs;
  }

  #subject(kind: Topic | "heartbeat"): string {
    return `rematch.${this.id}.${kind}`;
  }

  /** Creates whatever does not exist, and returns how many jobs and reports are under way. */
  async create(manifestRef: Content): Promise<number> {
    for (const store of [this.runStore, this.iterationStore]) await store.create();
    const { state } = await this.connection.ensureStream({
      name: this.#stream,
      description: JSON.stringify(manifestRef),
      subjects: TOPICS.map((topic) => this.#subject(topic)),
      retention: RetentionPolicy.Workqueue,
    });
    let unacknowledged = 0;
    for (const topic of TOPICS) {
      const { num_pending, num_ack_pending } = await this.#ensureConsumer(topic);
      unacknowledged += num_pending + num_ack_pending;
    }
    // The counts may disagree after a change of leader. Too low a count only repeats a job.
    return Math.min(state.messages, unacknowledged);
  }

  #ensureConsumer(topic: Topic): Promise<ConsumerInfo> {
    const { consumers } = this.connection.manager;
    return consumers.info(this.#stream, topic).catch((error) => {
      if (error?.code !== JetStreamApiCodes.ConsumerNotFound) throw error;
      return consumers.add(this.#stream, {
        durable_name: topic,
        filter_subject: this.#subject(topic),
        ack_policy: AckPolicy.Explicit,
        ack_wait: nanos(SILENCE_MILLISECONDS),
        max_ack_pending: -1,
      });
    });
  }

  /** A message may arrive twice. */
  async send(...[topic, message]: ["jobs", Job] | ["reports", Report]): Promise<void> {
    const { connection } = this, subject = this.#subject(topic);
    await connection.retry(this.#stream, () => connection.client.publish(subject, encode(message)));
  }

  /** Takes a message, or returns null if nothing came in a second, or if the run ended meanwhile. */
  async next(topic: Topic): Promise<JsMsg | null> {
    const consumer = await this.connection.client.consumers.get(this.#stream, topic);
    return await consumer.next({ expires: PULL_MILLISECONDS }).catch((error) =>
      /consumer deleted/i.test(messageOf(error)) ? null : Promise.reject(error)
    );
  }

  /** A job whose worker has died counts as taken, until another worker asks for one. */
  async backlog(): Promise<{ untaken: number; taken: number }> {
    // The learner may be making or removing its queue just now.
    const info = await this.connection.manager.consumers.info(this.#stream, "jobs").catch(() => {});
    return { untaken: info?.num_pending ?? 0, taken: info?.num_ack_pending ?? 0 };
  }

  /** A heartbeat is not stored, so it arrives even when the server's store is full. */
  heartbeat(refusal?: string): void {
    const worker = `${hostname()}:${Deno.pid}`;
    this.connection.connection.publish(this.#subject("heartbeat"), encode({ worker, refusal }));
  }

  onHeartbeat(listener: (data: Uint8Array) => void): Subscription {
    return this.connection.connection.subscribe(this.#subject("heartbeat"), {
      callback: (error, message) => error ? undefined : listener(message.data),
    });
  }

  /** Drops the jobs and reports, if there are any. */
  async withdraw(): Promise<void> {
    const { streams } = this.connection.manager;
    if ((await streams.names(this.#subject("jobs")).next()).length > 0) {
      await streams.delete(this.#stream);
    }
  }

  /** Removes as much as the server can be reached for. The rest expires. */
  async destroy(): Promise<void> {
    await Promise.allSettled([
      this.withdraw(),
      this.runStore.destroy(),
      this.iterationStore.destroy(),
    ]);
  }
}
