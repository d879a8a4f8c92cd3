/**
 * One run's place on a server: a work queue for its jobs and their reports, and two buckets. None of
 * it is a record. The learner can put all of it back, and does when something is missing.
 */

import { hostname } from "node:os";
import { AckPolicy, type JsMsg, RetentionPolicy, StorageType } from "npm:@nats-io/jetstream@3.4.0";
import { nanos, type Subscription } from "npm:@nats-io/transport-node@3.4.0";
import { messageOf } from "../../../util/errors.ts";
import { BlobStore, LIFETIME } from "./blob_store.ts";
import type { Connection } from "./connection.ts";
import { type Content, encode, type Job, type Report } from "./messages.ts";

/** A job whose worker has been silent for this long goes to another. */
export const SILENCE_MILLISECONDS = 6000;
/** The shortest wait that JetStream's client allows. */
const PULL_MILLISECONDS = 1000;
const MAX_MESSAGE_BYTES = 2 ** 18;

const LANES = ["jobs", "reports"] as const;
type Lane = typeof LANES[number];

/** A run that a server holds. */
export interface RunListing {
  queue: Queue;
  /** As JSON, the content of the run's brief. */
  notice: string;
  /** When its learner came. */
  since: string;
}

export class Queue {
  /** The brief, the base model and the league's snapshots. */
  readonly runStore: BlobStore;
  /** One iteration's weights and results. */
  readonly iterationStore: BlobStore;
  readonly #stream: string;

  constructor(private readonly link: Connection, readonly id: string) {
    this.#stream = `rematch_${id}`;
    this.runStore = new BlobStore(link, `rematch_${id}_model`);
    this.iterationStore = new BlobStore(link, `rematch_${id}_work`);
  }

  static async listRuns(link: Connection): Promise<RunListing[]> {
    const listRuns: RunListing[] = [];
    for await (const { config, created } of link.manager.streams.list("rematch.*.jobs")) {
      const id = /^rematch_([0-9a-f]{16})$/.exec(config.name)?.[1];
      const notice = config.description ?? "";
      if (id) listRuns.push({ queue: new Queue(link, id), notice, since: created });
    }
    return listRuns;
  }

  #subject(kind: Lane | "pulse"): string {
    return `rematch.${this.id}.${kind}`;
  }

  /** Makes whatever does not exist, and returns how many jobs and reports are under way. */
  async create(brief: Content): Promise<number> {
    const { streams, consumers } = this.link.manager;
    for (const shelf of [this.runStore, this.iterationStore]) await shelf.create();
    await streams.add({
      name: this.#stream,
      description: JSON.stringify(brief),
      subjects: LANES.map((lane) => this.#subject(lane)),
      retention: RetentionPolicy.Workqueue,
      storage: StorageType.File,
      max_age: LIFETIME,
      max_msg_size: MAX_MESSAGE_BYTES,
    });
    for (const lane of LANES) {
      await consumers.info(this.#stream, lane).catch(() =>
        consumers.add(this.#stream, {
          durable_name: lane,
          filter_subject: this.#subject(lane),
          ack_policy: AckPolicy.Explicit,
          ack_wait: nanos(SILENCE_MILLISECONDS),
          max_ack_pending: -1,
        })
      );
    }
    return (await streams.info(this.#stream)).state.messages;
  }

  async send(...[lane, message]: ["jobs", Job] | ["reports", Report]): Promise<void> {
    await this.link.client.publish(this.#subject(lane), encode(message));
  }

  /** Null if nothing came in a second, or if the run ended meanwhile. */
  async next(lane: Lane): Promise<JsMsg | null> {
    const consumer = await this.link.client.consumers.get(this.#stream, lane);
    return await consumer.next({ expires: PULL_MILLISECONDS }).catch((error) =>
      /consumer deleted/i.test(messageOf(error)) ? null : Promise.reject(error)
    );
  }

  /** A job whose worker has died counts as taken, until another worker asks for one. */
  async backlog(): Promise<{ untaken: number; taken: number }> {
    // The learner may be making or removing its queue just now.
    const info = await this.link.manager.consumers.info(this.#stream, "jobs").catch(() => {});
    return { untaken: info?.num_pending ?? 0, taken: info?.num_ack_pending ?? 0 };
  }

  /** A pulse is not stored, so it arrives even when the server's store is full. */
  heartbeat(refusal?: string): void {
    const worker = `${hostname()}:${Deno.pid}`;
    this.link.connection.publish(this.#subject("pulse"), encode({ worker, refusal }));
  }

  onHeartbeat(hear: (data: Uint8Array) => void): Subscription {
    return this.link.connection.subscribe(this.#subject("pulse"), {
      callback: (error, message) => error ? undefined : hear(message.data),
    });
  }

  /** Drops the jobs and reports, if there are any. */
  async withdraw(): Promise<void> {
    const { streams } = this.link.manager;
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
