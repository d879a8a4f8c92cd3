/** The learner's side of a cluster: a pool that sends each task to some worker as a job. */

import { hostname } from "node:os";
import type { Parameters } from "../../../models/parameters.ts";
import { InputError, messageOf } from "../../../util/errors.ts";
import type { WeightedOpponent } from "../../algorithm/population.ts";
import type { Plan } from "../../config/resolve.ts";
import type { Watchers } from "../../progress.ts";
import type { BaseModel } from "../../run/base_model.ts";
import type { BatchSize, Task, TaskResult, WorkerPool } from "../tasks.ts";
import { Connection } from "./connection.ts";
import { type Blobs, Dispatcher } from "./dispatcher.ts";
import { createManifest, listModelFiles } from "./manifest.ts";
import { type Content, encode, hashContent, type Job, MAX_JSON_BYTES } from "./messages.ts";
import { decodeResult, encodeSnapshot, encodeTask } from "./payloads.ts";
import { Queue } from "./queue.ts";

export class Cluster implements AsyncDisposable {
  private constructor(
    private readonly connection: Connection,
    private readonly watchers: Watchers,
  ) {}

  static async join(url: string, watchers: Watchers): Promise<Cluster> {
    const warn = (message: string): void => watchers.onProgress?.({ phase: "warning", message });
    return new Cluster(await Connection.open(url, warn), watchers);
  }

  /** Offers a run to the workers until the pool is disposed of. */
  async openPool(
    plan: Plan,
    base: BaseModel,
    population: readonly WeightedOpponent[],
    { weights, iteration }: { weights: Parameters; iteration: number },
  ): Promise<WorkerPool> {
    const paths = await listModelFiles(plan, base);
    const manifest = await createManifest(plan, base, population, paths, this.watchers.signal),
      blobs: Blobs = new Map();
    const manifestRef = addBlob(blobs, encode(manifest));
    manifest.files.forEach(({ content }, index) =>
      blobs.set(content.hash, () => openFile(paths[index]))
    );
    // A resumed run takes the place of its killed self, and no other run does.
    const { path } = plan.folder, { birthtime } = await Deno.stat(path);
    const id = hashContent(encode([hostname(), path, birthtime])).hash.slice(0, 16);
    const queue = new Queue(this.connection, id), { groupsPerJob } = plan.config;
    return new NatsPool(
      new Dispatcher(this.connection, queue, manifestRef, this.watchers),
      weights,
      {
        manifest: manifestRef.hash,
        blobs,
        groupsPerJob,
        opponents: population.map(({ name }) => name),
      },
      iteration,
    );
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.connection[Symbol.asyncDispose]();
  }
}

/** What is the same for all of a run's jobs. */
interface ClusterRun {
  manifest: string;
  /** The manifest and the base model's files. */
  blobs: Blobs;
  groupsPerJob: number;
  /** The names of the manifest's opponents on this machine. */
  opponents: readonly string[];
}

class NatsPool implements WorkerPool {
  #batch = 0;

  constructor(
    private readonly dispatcher: Dispatcher,
    private readonly weights: Parameters,
    private readonly cluster: ClusterRun,
    private iteration: number,
  ) {}

  shardCount({ groups }: BatchSize): number {
    return Math.ceil(groups / this.cluster.groupsPerJob);
  }

  async *run<T extends Task>(tasks: readonly T[]): AsyncIterable<TaskResult<T>> {
    if (tasks.length === 0) return;
    // Each iteration starts with its rollouts.
    if (tasks[0].kind === "rollOut") [this.iteration, this.#batch] = [this.iteration + 1, 0];
    const place = { iteration: this.iteration, batch: this.#batch++ };
    const { manifest, blobs, opponents } = this.cluster, { length } = this.weights.flat;
    const runBlobs = new Map(blobs), iterationBlobs: Blobs = new Map();
    const weights = addBlob(iterationBlobs, new Uint8Array((await this.weights.values()).buffer));
    const jobs = tasks.map((task: Task, shard): Job => ({
      manifest,
      ...place,
      shard,
      weights,
      task: addBlob(iterationBlobs, encodeTask(task, opponents)),
      snapshots: Array.from(task.kind === "rollOut" ? task.snapshots : [], ([name, tensors]) => (
        { name, adapter: addBlob(runBlobs, encodeSnapshot(tensors, this.weights.shapes)) }
      )),
    }));
    const batch = { jobs, runBlobs, iterationBlobs, maxResultBytes: 4 * length + MAX_JSON_BYTES };
    yield* this.dispatcher.dispatch(
      batch,
      (bytes, { shard }) => decodeResult(tasks[shard], bytes, length),
    );
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispatcher[Symbol.asyncDispose]();
  }
}

function addBlob(blobs: Blobs, bytes: Uint8Array): Content {
  const content = hashContent(bytes);
  blobs.set(content.hash, () => bytes);
  return content;
}

async function openFile(path: string): Promise<ReadableStream<Uint8Array>> {
  try {
    return (await Deno.open(path)).readable;
  } catch (error) {
    throw new InputError(`cannot read ${path}: ${messageOf(error)}`);
  }
}
