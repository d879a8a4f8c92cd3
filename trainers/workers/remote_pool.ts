/** A pool whose model is on a server. It plays rollouts, and cannot score tokens. */

import { playBatch, type Players } from "../rollout/batch.ts";
import type { OnPlayed, Task, TaskResult, WorkerPool } from "./tasks.ts";

export class RemotePool implements WorkerPool {
  constructor(private readonly players: Players) {}

  shardCount(): number {
    return 1;
  }

  async *run<T extends Task>(
    tasks: readonly T[],
    onPlayed?: OnPlayed,
  ): AsyncIterable<TaskResult<T>> {
    for (const task of tasks as readonly Task[]) {
      if (task.kind !== "rollOut") throw new Error("a model on a server cannot be trained");
      const result = await playBatch({ ...this.players, onPlayed }, task.specs, task.options);
      yield result as TaskResult as TaskResult<
        T
      >;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {}
}
