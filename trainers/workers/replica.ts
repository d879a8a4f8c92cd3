/** A replica is a copy of the model on one backend. Every task, wherever it is sent, ends up at one. */

import type { Environment } from "../../envs/environment.ts";
import { scoreTargets } from "../../models/loss.ts";
import { adapterToDevice, trainedWeights } from "../../models/model.ts";
import { Parameters } from "../../models/parameters.ts";
import { TokenTree } from "../../models/tree.ts";
import type { Learner } from "../algorithm/learner.ts";
import type { LoadedOpponent } from "../algorithm/population.ts";
import type { Retry } from "../backend.ts";
import { playBatch } from "../rollout/batch.ts";
import type { OnPlayed, RolloutTask, ScoreTask, Task, TaskResult, WorkerPool } from "./tasks.ts";

/** The tokens in one pass of a model that has no memory plan. */
const MAX_TOKENS = 4096;

export interface ReplicaOptions extends Learner {
  /** The environment, which only rollouts need. */
  env?: Environment;
  /** The opponents that rollouts may name, besides the league's snapshots. */
  opponents?: readonly LoadedOpponent[];
  /** Repeats the tasks of `runAt` if a GPU runs out of memory. */
  retry?: Retry;
  /** What was opened for this replica, and is closed with it. */
  resources?: AsyncDisposable;
}

/** The same models, whose passes throw once `signal` aborts. */
export function withSignal({ agent, reference }: Learner, signal?: AbortSignal): Learner {
  const decoder = agent.decoder.withSignal(signal);
  return { agent: { ...agent, decoder }, reference: reference?.withSignal(signal) };
}

/** On its own it is a pool of one worker, in this thread, which takes each batch whole. */
export class Replica implements WorkerPool {
  constructor(private readonly options: ReplicaOptions) {}

  get weights(): Parameters {
    return trainedWeights(this.options.agent);
  }

  shardCount(): number {
    return 1;
  }

  async *run<T extends Task>(
    tasks: readonly T[],
    onPlayed?: OnPlayed,
  ): AsyncIterable<TaskResult<T>> {
    for (const task of tasks as readonly Task[]) {
      const result = task.kind === "rollOut" ? this.#rollOut(task, onPlayed) : this.#score(task);
      yield await result as TaskResult<T>;
    }
  }

  /** Runs tasks for a learner elsewhere, whose trained weights are these. */
  runAt(weights: Float32Array, tasks: readonly Task[], onPlayed?: OnPlayed): Promise<TaskResult[]> {
    const work = (): Promise<TaskResult[]> => {
      this.weights.backend.write(this.weights.flat, weights);
      return Array.fromAsync(this.run(tasks, onPlayed));
    };
    return this.options.retry?.(work) ?? work();
  }

  async #rollOut(task: RolloutTask, onPlayed?: OnPlayed): Promise<TaskResult<RolloutTask>> {
    const { env, agent, opponents: fixed = [] } = this.options, { decoder } = agent;
    using stack = new DisposableStack();
    const snapshots = Array.from(task.snapshots, ([name, tensors]): LoadedOpponent => {
      const saved = { ...decoder.adapter!, tensors };
      const adapter = adapterToDevice(decoder.backend, decoder.architecture, saved);
      stack.use(adapter.weights);
      return { name, model: { ...agent, decoder: decoder.withAdapter(adapter) } };
    });
    const opponents = [...fixed, ...snapshots];
    return await playBatch({ env: env!, agent, opponents, onPlayed }, task.specs, task.options);
  }

  async #score({ tree, targets, objective, pass }: ScoreTask): Promise<TaskResult<ScoreTask>> {
    const { agent: { decoder, limits }, reference } = this.options;
    using gradients = pass === "backward"
      ? new Parameters(decoder.backend, this.weights.shapes)
      : undefined;
    const scores = await scoreTargets(
      pass === "reference" ? reference! : decoder,
      TokenTree.from(tree),
      targets,
      { maxTokens: MAX_TOKENS, ...limits, ...objective, gradients, divisor: 1 },
    );
    return { scores, gradient: await gradients?.values() };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.options.resources?.[Symbol.asyncDispose]();
  }
}
