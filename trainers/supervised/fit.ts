/** Next-token training of the chosen tokens, for the warm start and for demonstrations. */

import { type Decision, imitate, LIKELIHOOD } from "../../models/loss.ts";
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
  /** The next step's tokens, and how many units they count as. */
  nextBatch(): Promise<{ tree: TokenTree; decisions: Decision[]; units: number }>;
}

export async function fit(
  workers: WorkerPool,
  weights: Parameters,
  { phase, total, learningRate: peak, nextBatch }: SupervisedPhase,
  { onProgress }: Watchers = {},
): Promise<void> {
  using optimizer = new Optimizer(weights);
  for (let done = 0; done < total;) {
    const { tree, decisions, units } = await nextBatch();
    const batch = { tree, targets: decisions.map(imitate), objective: LIKELIHOOD, groups: 1 };
    const { scores, gradient } = await score(workers, batch, "backward");
    const learningRate = peak * warmUpAndDecay(done, total, units);
    if (gradient) {
      await optimizer.step(gradient, { learningRate, weightDecay: 0.01, maxGradNorm: 1 });
    }
    done = Math.min(done + units, total);
    onProgress?.({ phase, done, total, loss: mean(scores.map(({ loss }) => loss)) });
  }
}
