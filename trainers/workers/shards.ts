/** Cuts a batch into shards for a pool of workers, and puts their results together in a fixed order. */

import type { Objective, Score, Target } from "../../models/loss.ts";
import type { Tensors } from "../../models/parameters.ts";
import { TokenTree } from "../../models/tree.ts";
import {
  listReplies,
  type Rollout,
  type RolloutOptions,
  type RolloutSpec,
} from "../rollout/batch.ts";
import type { OnPlayed, RolloutTask, ScoreTask, WorkerPool } from "./tasks.ts";

/** The work of scoring one target, as a share of the work of computing one token. */
const TARGET_COST = 0.2;

/** Groups of rollouts, and the one tree on whose nodes all their decisions sit. */
export interface RolloutBatch {
  tree: TokenTree;
  groups: Rollout[][];
}

/** Tokens with what they are trained towards. */
export interface TrainBatch {
  tree: TokenTree;
  targets: readonly Target[];
  objective: Objective;
  /** How many groups the targets come from. */
  groups: number;
}

/** Plays groups of rollouts. They are dealt to the shards in turn, so that those take about as long. */
export async function rollOut(
  workers: WorkerPool,
  specs: readonly (readonly RolloutSpec[])[],
  options: RolloutOptions,
  { snapshots, onPlayed }: { snapshots?: ReadonlyMap<string, Tensors>; onPlayed?: OnPlayed } = {},
): Promise<RolloutBatch> {
  const size = { kind: "rollOut", groups: specs.length, items: specs.flat().length } as const;
  const count = workers.shardCount(size);
  const bySeat = [...Map.groupBy(specs.keys(), (group) => specs[group][0].seat).values()].flat();
  const shards = [...Map.groupBy(bySeat, (_, index) => index % count).values()];
  const tasks = shards.map((shard): RolloutTask => {
    const own = shard.flatMap((group) => specs[group]);
    const met = [...snapshots ?? []].filter(([name]) =>
      own.some(({ opponent }) => opponent === name)
    );
    return { kind: "rollOut", specs: own, options, snapshots: new Map(met) };
  });

  const tree = new TokenTree(), groups: Rollout[][] = [];
  for await (const result of workers.run(tasks, onPlayed)) {
    const nodes = tree.merge(result.tree), rollouts = result.rollouts.values();
    for (const rollout of result.rollouts) {
      for (const { decisions } of listReplies(rollout)) {
        for (const decision of decisions) decision.node = nodes[decision.node];
      }
    }
    for (const group of shards.shift()!) {
      groups[group] = specs[group].map((spec) => ({ ...spec, ...rollouts.next().value! }));
    }
  }
  return { tree, groups };
}

/** Scores each target. A backward pass also returns the gradient of their mean loss. */
export async function score(
  workers: WorkerPool,
  batch: TrainBatch,
  pass: ScoreTask["pass"],
): Promise<{ scores: Score[]; gradient?: Float32Array }> {
  const { tree, targets, objective } = batch, shards = splitEvenly(workers, batch);
  const tasks = shards.map((shard): ScoreTask => (
    { kind: "score", tree, targets: shard.map((index) => targets[index]), objective, pass }
  ));

  const scores = new Array<Score>(targets.length);
  let gradient: Float32Array | undefined;
  for await (const result of workers.run(tasks)) {
    shards.shift()!.forEach((target, index) => scores[target] = result.scores[index]);
    if (gradient) addTo(gradient, result.gradient!);
    else gradient = result.gradient;
  }
  if (gradient) scale(gradient, 1 / targets.length);
  return { scores, gradient };
}

/** The targets' indices by shard. Shards are equal stretches of the tree's preorder, so they share little. */
function splitEvenly(workers: WorkerPool, { tree, targets, groups }: TrainBatch): number[][] {
  const targetsAt = new Uint32Array(tree.size + 1), shardAt = new Uint32Array(tree.size + 1);
  for (const { node } of targets) targetsAt[node]++;
  // Every shard computes the prompt, so the tokens before the first target are not shared out.
  const preorder = tree.preorder(targets.map(({ node }) => node));
  const order = preorder.slice(preorder.findIndex((node) => targetsAt[node] > 0));
  const count = workers.shardCount({ kind: "score", groups, items: order.length });
  const costPerShard = (order.length + TARGET_COST * targets.length) / count;
  let cost = 0;
  for (const node of order) {
    shardAt[node] = cost / costPerShard;
    cost += 1 + TARGET_COST * targetsAt[node];
  }
  return [...Map.groupBy(targets.keys(), (index) => shardAt[targets[index].node]).values()];
}

function addTo(sum: Float32Array, values: Float32Array): void {
  for (let i = 0; i < sum.length; i++) sum[i] += values[i];
}

function scale(values: Float32Array, factor: number): void {
  for (let i = 0; i < values.length; i++) values[i] *= factor;
}
