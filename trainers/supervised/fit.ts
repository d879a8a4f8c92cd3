/** Next-token training of the chosen tokens, for the warm start and for demonstrations. */

import { PartOptimizer } from "../../models/composed_embeddings.ts";
import { LIKELIHOOD, type Target } from "../../models/loss.ts";
import { Muon } from "../../models/muon.ts";
import { Optimizer, warmUpAndDecay } from "../../models/optimizer.ts";
import type { Parameters } from "../../models/parameters.ts";
import type { WordTokenizer } from "../../models/tokenizers/word.ts";
import type { TokenTree } from "../../models/tree.ts";
import { mean } from "../metrics/statistics.ts";
import type { Watchers } from "../progress.ts";
import { score } from "../workers/shards.ts";
import type { WorkerPool } from "../workers/tasks.ts";

/** Composed embeddings get this share of AdamW's rate, or each would drift away from its parts. */
const COMPOSED_SHARE = 0.1;

/** A supervised phase. Its length is counted in units of its own, such as tokens or steps. */
export interface SupervisedPhase {
  phase: "warm-start" | "demonstrations" | "format";
  total: number;
  /** The peak of the schedule. */
  learningRate: number;
  /** With this, the matrices take Muon's steps at this peak rate, and only the rest AdamW's. */
  matrixRate?: number;
  /** The tokenizer of a model with composed embeddings, whose parts are trained at `matrixRate`. */
  composed?: WordTokenizer;
  /** The next step's tokens, and how many units they count as. */
  nextBatch(): Promise<{ tree: TokenTree; targets: Target[]; units: number }>;
}

export async function fit(
  workers: WorkerPool,
  weights: Parameters,
  { phase, total, learningRate, matrixRate = 0, composed, nextBatch }: SupervisedPhase,
  { onProgress }: Watchers = {},
): Promise<void> {
  using optimizer = matrixRate > 0 ? new Muon(weights) : new Optimizer(weights);
  using parts = composed && new PartOptimizer(weights, composed);
  const ownRate = composed ? COMPOSED_SHARE * learningRate : learningRate;
  for (let done = 0; done < total;) {
    const { tree, targets, units } = await nextBatch();
    const batch = { tree, targets, objective: LIKELIHOOD, groups: 1 };
    const { scores, gradient } = await score(workers, batch, "backward");
    const factor = warmUpAndDecay(done, total, units);
    const rates = { learningRate: factor * ownRate, matrixRate: factor * matrixRate };
    if (gradient) {
      await parts?.step(gradient, rates.matrixRate);
      await optimizer.step(gradient, { ...rates, weightDecay: 0.01, maxGradNorm: 1 });
    }
    done = Math.min(done + units, total);
    onProgress?.({ phase, done, total, loss: mean(scores.map(({ loss }) => loss)) });
  }
}
