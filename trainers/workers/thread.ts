/** A `Replica` in a thread of its own: one of a `ThreadPool`, or that of a cluster's worker. */

import type { Shapes } from "../../models/parameters.ts";
import { unlessAborted } from "../../util/abort.ts";
import { InputError } from "../../util/errors.ts";
import { listHeldSecrets } from "../../util/secrets.ts";
import { watchForHang } from "../../util/watchdog.ts";
import type { BuiltinReplicaSpec } from "./builtin_replica.ts";
import type { ClusterReplicaSpec } from "./nats/replica.ts";
import type { Task, TaskResult } from "./tasks.ts";

/** How long a thread in the middle of a task has to close, as its environment may be stuck. */
const BUSY_MILLISECONDS = 3000;

export type Request =
  | { kind: "open"; spec: BuiltinReplicaSpec | ClusterReplicaSpec; secrets: [string, string][] }
  | { kind: "run"; weights: Float32Array; tasks: readonly Task[] }
  | { kind: "close" };

/** An error's class cannot be posted, and its cause may be anything, so only its text is. */
export type Reply = { value: unknown } | { warning: string } | {
  message: string;
  isInputError: boolean;
  stack?: string;
};

export interface ReplicaInfo {
  device: string;
  /** The length of the trained weights. */
  weights: number;
  shapes: Shapes;
  /** Shows which step of the environment the thread is in. */
  currentStep: Uint32Array;
}

export class ReplicaThread implements AsyncDisposable {
  readonly #worker = new Worker(new URL("./thread_main.ts", import.meta.url), { type: "module" });
  /** The thread replies in the order of the requests. */
  readonly #pending: PromiseWithResolvers<unknown>[] = [];
  #failure?: Error;
  #watch?: Disposable;

  constructor(warn?: (message: string) => void) {
    this.#worker.onmessage = ({ data }: MessageEvent<Reply>): void => {
      if ("warning" in data) return warn?.(data.warning);
      const request = this.#pending.shift();
      if ("value" in data) return request?.resolve(data.value);
      const { message, isInputError, stack } = data;
      request?.reject(Object.assign(new (isInputError ? InputError : Error)(message), { stack }));
    };
    this.#worker.onerror = (event): void => {
      event.preventDefault();
      this.#fail(new Error(`a training thread failed: ${event.message}`));
    };
  }

  async open(spec: BuiltinReplicaSpec | ClusterReplicaSpec): Promise<ReplicaInfo> {
    const info = await this.#send<ReplicaInfo>({ kind: "open", spec, secrets: listHeldSecrets() });
    this.#watch = watchForHang(info.currentStep, (message) => this.#fail(new InputError(message)));
    return info;
  }

  runAt(weights: Float32Array, tasks: readonly Task[]): Promise<TaskResult[]> {
    return this.#send({ kind: "run", weights, tasks });
  }

  #send<T>(request: Request): Promise<T> {
    if (this.#failure) return Promise.reject(this.#failure);
    this.#worker.postMessage(request);
    this.#pending.push(Promise.withResolvers());
    return this.#pending.at(-1)!.promise as Promise<T>;
  }

  #fail(error: Error): void {
    this.#failure ??= error;
    for (const { reject } of this.#pending.splice(0)) reject(error);
  }

  /** Stops any task, and waits until the replica has closed its environment and its backend. */
  async [Symbol.asyncDispose](): Promise<void> {
    const patience = this.#pending.length > 0 ? AbortSignal.timeout(BUSY_MILLISECONDS) : undefined;
    await unlessAborted(this.#send({ kind: "close" }), patience).catch(() => {});
    this.#watch?.[Symbol.dispose]();
    this.#worker.terminate();
  }
}
