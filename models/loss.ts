/** The loss of decisions in a token tree, and its gradient. */

import { type DeviceArray, type PolicyLoss, VIEW_ALIGNMENT } from "../kernels/backend.ts";
import { Scope } from "../kernels/scope.ts";
import { widestRow } from "./decoder/architecture.ts";
import type { Decoder } from "./decoder/decoder.ts";
import { type Choice, headBatches, Logits } from "./decoder/head.ts";
import { type Parameters, roundUp } from "./parameters.ts";
import { cut, layOut, type TokenTree } from "./tree.ts";

/** A read waits for the device, which keeps its queue of uploads from growing with the batch. */
const SUBTREES_PER_READ = 32;

/** A token that was chosen. Many decisions may sit on one node. */
export interface Decision extends Choice {
  /** Its id in the model's tokenizer. */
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
  "objective" | "temperature" | "clip" | "clipHigh" | "dualClip"
>;

/** Next-token training: the negative log-probability, weighted by the advantage. */
export const LIKELIHOOD: Objective = {
  objective: "likelihood",
  temperature: 1,
  clip: 0,
  clipHigh: 0,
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

/** One target's loss, with the terms that it is made of. */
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
  /** If given, the gradient of the targets' summed loss, over `divisor`, is added to it. */
  gradients?: Parameters;
  /** Default: the number of targets. With 1, a batch's gradient can be summed over shards. */
  divisor?: number;
  /** Gradient checkpointing: holds only each layer's input, and computes the rest again. */
  recompute?: boolean;
}

/** One call of the output head: its targets, and where their results start in an array of all of them. */
interface HeadBatch {
  members: (Choice & { index: number })[];
  offset: number;
}

/** A subtree with its own targets. */
interface Pass {
  nodes: number[];
  /** The nodes that have targets. */
  deciding: number[];
  batches: HeadBatch[];
}

/** Scores each target, computing every distinct prefix once. */
export async function scoreTargets(
  decoder: Decoder,
  tree: TokenTree,
  targets: readonly Target[],
  options: LossOptions,
): Promise<Score[]> {
  const { backend, architecture } = decoder;
  const byNode = Map.groupBy(
    targets.map(({ node, allowed }, index) => ({ node, allowed, index })),
    ({ node }) => node,
  );
  const maxTokens = Math.min(options.maxTokens, backend.maxBindingWords / widestRow(architecture));
  const subtrees = cut(tree, tree.preorder(byNode.keys()), maxTokens);
  const scores = new Array<Score>(targets.length), rows = new Uint32Array(tree.size + 1);

  while (subtrees.length > 0) {
    let length = 0;
    const passes = subtrees.splice(0, SUBTREES_PER_READ).map(({ nodes, firstOwn }): Pass => {
      const deciding = nodes.slice(firstOwn).filter((node) => byNode.has(node));
      const own = deciding.flatMap((node) => byNode.get(node)!);
      const batches = headBatches(own, architecture, options.maxLogits).map((members) => {
        const offset = length;
        length += roundUp(members.length * 4, VIEW_ALIGNMENT);
        return { members, offset };
      });
      return { nodes, deciding, batches };
    });
    using scope = new Scope(backend);
    const stats = scope.allocate(length);
    for (const pass of passes) {
      await runPass(decoder, { tree, targets, rows, stats }, pass, options);
    }

    const values = new Float32Array((await backend.read([stats]))[0]);
    for (const { members, offset } of passes.flatMap(({ batches }) => batches)) {
      members.forEach(({ index }, row) => {
        const at = offset + row * 4;
        scores[index] = {
          loss: values[at],
          logProb: values[at + 1],
          entropy: values[at + 2],
          kl: values[at + 3],
        };
      });
    }
  }
  return scores;
}

/** What the passes of one call share. `rows` is scratch space, by node. */
interface Work {
  tree: TokenTree;
  targets: readonly Target[];
  rows: Uint32Array;
  stats: DeviceArray;
}

async function runPass(
  decoder: Decoder,
  { tree, targets, rows, stats }: Work,
  { nodes, deciding, batches }: Pass,
  options: LossOptions,
): Promise<void> {
  const { backend } = decoder;
  const { objective, temperature, clip, clipHigh, dualClip, gradients, divisor = targets.length } =
    options;
  using stack = new DisposableStack();
  nodes.forEach((node, row) => rows[node] = row);
  const { hidden, backward } = await decoder.forward(stack, layOut(tree, nodes, rows), {
    wanted: deciding.map((node) => rows[node]),
    keep: !gradients ? "nothing" : options.recompute ? "inputs" : "all",
  });
  const dHidden = stack.use(new Scope(backend)).zeros(gradients ? hidden.length : 0);
  deciding.forEach((node, row) => rows[node] = row);

  for (const { members, offset } of batches) {
    using temporaries = new Scope(backend);
    const slots = members.map(({ node }) => rows[node]);
    const logits = new Logits(temporaries, decoder, hidden, slots, members);
    const own = members.map(({ index }) => targets[index]);
    backend.policyLoss({
      ...logits.policies,
      objective,
      temperature,
      clip,
      clipHigh,
      dualClip,
      chosen: temporaries.indices(own.map(({ token }) => logits.columnOf(token))),
      targets: temporaries.upload(packTargets(own)),
      stats: backend.view(stats, offset, own.length * 4),
      scale: 1 / divisor,
    });
    if (gradients) logits.backward(dHidden, gradients);
  }
  if (gradients) await backward(dHidden, gradients);
}

function packTargets(targets: readonly Target[]): Float32Array {
  const packed = new Float32Array(targets.length * 5);
  targets.forEach(({ advantage, logProb, referenceLogProb, entropyWeight, klWeight }, row) => {
    packed.set([advantage, logProb, referenceLogProb, entropyWeight, klWeight], row * 5);
  });
  return packed;
}
