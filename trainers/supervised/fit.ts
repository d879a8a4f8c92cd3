/** Next-token training of the chosen tokens, for the warm start and for demonstrations. */

import { LIKELIHOOD, type Target } from "../../models/loss.ts";
import { Muon } from "../../models/muon.ts";
import { Optimizer, warmUpAndDecay } from "../../models/optimizer.ts";
import type { Parameters } from "../../models/parameters.ts";
import type { TokenTree } from "../../models/tree.ts";
import { mean } from "../metrics/statistics.ts";
import type { Watchers } from "../progress.ts";
import { score } from "../workers/shards.ts";
import type { WorkerPool } from "../workers/tasks.ts";

/** A supervised phase. Its length is counted in units of its own, such as tokens or steps. */
export interface SupervisedPhase {
  phase: "warm-start" | "demonstrations" | "format";
  total: number;
  /** The peak of the schedule. */
  learningRate: number;
  /** With this, the matrices take Muon's steps at this peak rate, and only the rest AdamW's. */
  matrixRate?: number;
  /** The next step's tokens, and how many units they count as. */
  nextBatch(): Promise<{ tree: TokenTree; targets: Target[]; units: number }>;
}

export async function fit(
  workers: WorkerPool,
  weights: Parameters,
  { phase, total, learningRate, matrixRate = 0, nextBatch }: SupervisedPhase,
  { onProgress }: Watchers = {},
): Promise<void> {
  using optimizer = matrixRate > 0 ? new Muon(weights) : new Optimizer(weights);
  for (let done = 0; done < total;) {
    const { tree, targets, units } = await nextBatch();
    const batch = { tree, targets, objective: LIKELIHOOD, groups: 1 };
    const { scores, gradient } = await score(workers, batch, "backward");
    const factor = warmUpAndDecay(done, total, units);
    const rates = { learningRate: factor * learningRate, matrixRate: factor * matrixRate };
    if (gradient) await optimizer.step(gradient, { ...rates, weightDecay: 0.01, maxGradNorm: 1 });
    done = Math.min(done + units, total);
    onProgress?.({ phase, done, total, loss: mean(scores.map(({ loss }) => loss)) });
  }
}
