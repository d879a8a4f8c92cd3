/**
 * Data parallelism for the built-in model. Its kernel calls are too short for threads to share, and
 * its games take as long as they do, so each thread has a replica and takes whole shards.
 */

import { isModule } from "../../envs/modules.ts";
import { threadCount } from "../../kernels/cpu/backend.ts";
import { baseShapes } from "../../models/decoder/architecture.ts";
import type { BuiltinModel } from "../../models/hf/builtin.ts";
import { trainedWeights } from "../../models/model.ts";
import { flatLength, type Parameters } from "../../models/parameters.ts";
import { unlessAborted } from "../../util/abort.ts";
import { messageOf } from "../../util/errors.ts";
import { memoryBudget } from "../config/memory.ts";
import type { Watchers } from "../progress.ts";
import type { BaseModel } from "../run/base_model.ts";
import { isCopyable } from "../run/environment.ts";
import type { SavedConfig } from "../run/folder.ts";
import { type BuiltinReplicaSpec, openBuiltinReplica } from "./builtin_replica.ts";
import { Replica, type ReplicaOptions, withSignal } from "./replica.ts";
import type { BatchSize, OnPlayed, Task, TaskResult, WorkerPool } from "./tasks.ts";
import { ReplicaThread } from "./thread.ts";

/** A model with more weights has kernel calls that are long enough for threads to share. */
const MAX_WEIGHTS = 2 ** 21;
/** A shard with fewer rollouts or tokens would not repay its messages. */
const MIN_SHARD = { rollOut: 16, score: 128 };

/** The workers of this machine: a `ThreadPool` for a small model on `cpu`, and else one replica. */
export async function openWorkers(
  run: SavedConfig,
  base: BaseModel,
  options: ReplicaOptions,
  watchers: Watchers = {},
): Promise<WorkerPool> {
  const isSmall = base.kind === "builtin" &&
    flatLength(baseShapes(base.architecture)) <= MAX_WEIGHTS;
  if (isSmall && options.agent.decoder.backend.isOnHost) {
    return await ThreadPool.open(run, base, options, watchers);
  }
  return new Replica({ ...options, ...withSignal(options, watchers.signal) });
}

class ThreadPool implements WorkerPool {
  readonly #threads: ReplicaThread[] = [];

  /** `replicas` counts `local`, the one in this thread. */
  private constructor(
    private readonly weights: Parameters,
    private readonly local: Replica,
    private readonly spec: BuiltinReplicaSpec,
    private readonly maxShards: number,
    private replicas: number,
    private readonly watchers: Watchers,
  ) {}

  static async open(
    run: SavedConfig,
    { tokenizer, ...base }: BuiltinModel,
    { agent, env, opponents = [] }: ReplicaOptions,
    watchers: Watchers,
  ): Promise<ThreadPool> {
    const { config } = run, { limits, decoder: { adapter } } = agent;
    const threads = threadCount(config.threads);
    const fitting = Math.floor(memoryBudget(config) / (limits?.bytes ?? 1));
    const replicas = Math.max(1, Math.min(threads, config.shards, fitting));
    const spec = {
      base: { ...base, tokens: tokenizer.model },
      lora: adapter && { rank: adapter.rank, alpha: adapter.alpha },
      limits,
      variants: agent.decoder.backend.variants,
      threads: Math.floor(threads / replicas),
    };
    const local = await openBuiltinReplica(spec, watchers.signal, { env, opponents });
    // An opponent that is a module never says that it is safe to load twice.
    const canCopy = env && isCopyable(env, run) &&
      opponents.every((opponent) => "script" in opponent && !isModule(opponent.name));
    const copy = canCopy
      ? { env: config.env, opponents: opponents.map(({ name }) => name) }
      : undefined;
    const weights = trainedWeights(agent);
    return new ThreadPool(weights, local, { ...spec, copy }, config.shards, replicas, watchers);
  }

  /** A power of two unless the setting is not, so that most numbers of cores divide it. */
  shardCount({ kind, items }: BatchSize): number {
    if (kind === "rollOut" && !this.spec.copy) return 1;
    return Math.min(
      this.maxShards,
      2 ** Math.floor(Math.log2(Math.max(1, items / MIN_SHARD[kind]))),
    );
  }

  async *run<T extends Task>(
    tasks: readonly T[],
    onPlayed?: OnPlayed,
  ): AsyncIterable<TaskResult<T>> {
    await this.#startThreads(Math.min(tasks.length, this.replicas) - 1);
    const weights = await this.weights.values(), count = 1 + this.#threads.length;
    const [own = [], ...others] = Map.groupBy(tasks, (_, index) => index % count).values();
    const pending = Promise.all(others.map((share, i) => this.#threads[i].runAt(weights, share)));
    // If this thread's share fails first, nothing else would handle their failure.
    pending.catch(() => {});
    const results = [
      await this.local.runAt(weights, own, onPlayed),
      ...await unlessAborted(pending, this.watchers.signal),
    ];
    onPlayed?.(
      others.flat().reduce(
        (sum, task) => sum + (task.kind === "rollOut" ? task.specs.length : 0),
        0,
      ),
    );
    for (const index of tasks.keys()) yield results[index % count].shift() as TaskResult<T>;
  }

  /** Threads start when they are first needed, so a small run starts none. */
  async #startThreads(count: number): Promise<void> {
    const start = async (): Promise<void> => {
      let thread: ReplicaThread | undefined;
      try {
        await (thread = new ReplicaThread()).open(this.spec);
        this.#threads.push(thread);
      } catch (error) {
        // Deno may lack the permission to read a module again, or a second copy may not load.
        this.replicas--;
        const message = `a thread could not start, so training is slower: ${messageOf(error)}`;
        this.watchers.onProgress?.({ phase: "warning", message });
        await thread?.[Symbol.asyncDispose]();
      }
    };
    await Promise.all(Array.from({ length: count - this.#threads.length }, start));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([this.local, ...this.#threads].map((own) => own[Symbol.asyncDispose]()));
  }
}
