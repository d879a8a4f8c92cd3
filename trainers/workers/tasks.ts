/**
 * The one interface through which a run uses its model. A task is plain data, and its result depends
 * only on the task and the weights. So it can run in this thread, in another, or on another machine.
 */

import type { Objective, Score, Target } from "../../models/loss.ts";
import type { Tensors } from "../../models/parameters.ts";
import type { TreeData } from "../../models/tree.ts";
import type { RolloutOptions, RolloutResult, RolloutSpec } from "../rollout/batch.ts";

/** Plays one shard of a batch of rollouts. */
export interface RolloutTask {
  kind: "rollOut";
  specs: readonly RolloutSpec[];
  options: RolloutOptions;
  /** The adapters of the league's snapshots that `specs` name as opponents. */
  snapshots: ReadonlyMap<string, Tensors>;
}

/** Computes the loss of one shard of a batch of tokens. */
export interface ScoreTask {
  kind: "score";
  tree: TreeData;
  targets: readonly Target[];
  objective: Objective;
  /** `reference` scores with the model that KL is measured from. `backward` also takes the gradient. */
  pass: "forward" | "reference" | "backward";
}

export type Task = RolloutTask | ScoreTask;

/** What each kind of task returns. */
export interface TaskResults {
  /** The rollouts in the order of `specs`, and the tree on whose nodes their decisions sit. */
  rollOut: { tree: TreeData; rollouts: RolloutResult[] };
  /** A score for each target and, after a backward pass, the gradient of their summed loss. */
  score: { scores: Score[]; gradient?: Float32Array };
}

export type TaskResult<T extends Task = Task> = TaskResults[T["kind"]];

/** How much work a batch is. `items` counts its rollouts, or the tokens of its tree. */
export interface BatchSize {
  kind: Task["kind"];
  groups: number;
  items: number;
}

/** Runs tasks at the learner's present weights: a `Replica`, a `ThreadPool` or a `NatsPool`. */
export interface WorkerPool extends AsyncDisposable {
  /** How many tasks to cut a batch into. It never depends on the number of workers, so results do not. */
  shardCount(size: BatchSize): number;
  /** Yields the results in the tasks' order. `onPlayed` may be told of rollouts as they advance. */
  run<T extends Task>(tasks: readonly T[], onPlayed?: OnPlayed): AsyncIterable<TaskResult<T>>;
}

/** Is told that so many more rollouts were played. One attempt counts as a fraction. */
export type OnPlayed = (rollouts: number) => void;
