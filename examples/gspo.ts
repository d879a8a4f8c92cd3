/**
 * A loss with a sequence-level ratio, as in GSPO. A rollout is one sequence, and its ratio is the
 * geometric mean of its tokens' ratios. Replies keep their own advantages, as in GSPO-token.
 *
 *     deno task train --env kuhn --loss examples/gspo.ts
 */

import type { Loss } from "../mod.ts";

const gspo: Loss = (replies, { update: { clip, clipHigh = clip } }) => {
  const sequences = Map.groupBy(replies, ({ rollout }) => rollout);
  let loss = 0;
  const gradients = replies.map(({ rollout, advantage, logProbs }) => {
    const logRatios = sequences.get(rollout)!.flatMap(({ logProbs, sampledLogProbs }) =>
      logProbs.map((logProb, token) => logProb - sampledLogProbs[token])
    );
    const ratio = Math.exp(logRatios.reduce((a, b) => a + b) / logRatios.length);
    const clipped = advantage > 0 ? Math.min(ratio, 1 + clipHigh) : Math.max(ratio, 1 - clip);
    // The loss is a mean over each sequence's tokens, and then over the sequences.
    const tokenLoss = -advantage * clipped / logRatios.length / sequences.size;
    loss += tokenLoss * logProbs.length;
    // A ratio is its own derivative by the log-probability. A clipped one is constant.
    return logProbs.map(() => clipped === ratio ? tokenLoss : 0);
  });
  return { loss, gradients };
};

export default gspo;
