/** The loss of decisions in a token tree, and its gradient. */

import type { DeviceArray, PolicyLoss } from "../kernels/backend.ts";
import { Scope } from "../kernels/scope.ts";
import type { Decoder } from "./decoder.ts";
import { type Choice, headBatches, Logits } from "./head.ts";
import type { Parameters } from "./parameters.ts";
import { cut, layOut, type TokenTree } from "./tree.ts";

/** A token that was chosen. Many decisions may sit on one node. */
export interface Decision extends Choice {
  token: number;
  /** Its log-probability when it was sampled. */
  logProb: number;
}

/** A decision with what it is trained towards. */
export interface Target extends Decision {
  advantage: number;
  /** Its log-probability under the model that KL is measured from. */
  referenceLogProb: number;
  entropyWeight: number;
  klWeight: number;
}

export type Objective = Pick<
  PolicyLoss,
  "objective" | "temperature" | "clip" | "dualClip"
>;

/** Next-token training: the negative log-probability, weighted by the advantage. */
export const LIKELIHOOD: Objective = {
  objective: "likelihood",
  temperature: 1,
  clip: 0,
  dualClip: 0,
};

/** A decision as a target of plain next-token training. */
export function imitate({ node, allowed, token, logProb }: Decision): Target {
  return {
    node,
    allowed,
    token,
    logProb,
    advantage: 1,
    referenceLogProb: 0,
    entropyWeight: 0,
    klWeight: 0,
  };
}

/** What the model makes of one target. */
export interface Score {
  loss: number;
  logProb: number;
  entropy: number;
  kl: number;
}

export interface LossOptions extends Objective {
  /** The most tokens whose activations are held at once. It changes nothing but rounding. */
  maxTokens: number;
  /** The most logits held at once. */
  maxLogits?: number;
  /** If given, the gradient of the mean loss over all targets is added to it. */
  gradients?: Parameters;
}

/** Scores each target, computing every distinct prefix once. */
export async function scoreTargets(
  decoder: Decoder,
  tree: TokenTree,
  targets: readonly Target[],
  options: LossOptions,
): Promise<Score[]> {
  const { backend, architecture } = decoder;
  const { maxTokens, maxLogits, gradients, ...objective } = options;
  const byNode = Map.groupBy(targets.map((_, index) => index), (index) => targets[index].node);
  const scores = new Array<Score>(targets.length);
  const rows = new Uint32Array(tree.size + 1);

  for (const { nodes, firstOwn } of cut(tree, tree.preorder(byNode.keys()), maxTokens)) {
    using scope = new Scope(backend);
    nodes.forEach((node, row) => rows[node] = row);
    const { hidden, backward } = decoder.forward(scope, layOut(tree, nodes, rows));
    const dHidden = scope.zeros(gradients ? hidden.length : 0);

    const own = nodes.slice(firstOwn).flatMap((node) => byNode.get(node) ?? [])
      .map((index) => ({ node: targets[index].node, allowed: targets[index].allowed, index }));
    const batches = headBatches(own, architecture.vocabulary, maxLogits);
    const stats = batches.map((batch): DeviceArray => {
      const stats = scope.allocate(batch.length * 4);
      using temporaries = new Scope(backend);
      const logits = new Logits(
        temporaries,
        decoder,
        hidden,
        batch.map(({ node }) => rows[node]),
        batch,
      );
      const members = batch.map(({ index }) => targets[index]);
      backend.policyLoss({
        ...logits.policies,
        ...objective,
        chosen: temporaries.indices(members.map(({ token }) => logits.columnOf(token))),
        targets: temporaries.upload(packTargets(members)),
        stats,
        scale: 1 / targets.length,
      });
      if (gradients) logits.backward(dHidden, gradients);
      return stats;
    });
    if (gradients) backward(dHidden, gradients);

    (await backend.read(stats)).forEach((buffer, b) => {
      const values = new Float32Array(buffer);
      batches[b].forEach(({ index }, row) => {
        const at = row * 4;
        scores[index] = {
          loss: values[at],
          logProb: values[at + 1],
          entropy: values[at + 2],
          kl: values[at + 3],
        };
      });
    });
  }
  return scores;
}

function packTargets(targets: readonly Target[]): Float32Array {
  const packed = new Float32Array(targets.length * 5);
  targets.forEach(({ advantage, logProb, referenceLogProb, entropyWeight, klWeight }, row) => {
    packed.set([advantage, logProb, referenceLogProb, entropyWeight, klWeight], row * 5);
  });
  return packed;
}
