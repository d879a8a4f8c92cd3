/** From advantages to the gradient of a minibatch, whose loss is the mean over its sampled tokens. */

import { LIKELIHOOD, type Score, type Target } from "../../models/loss.ts";
import type { TokenTree } from "../../models/tree.ts";
import type { Config } from "../config/schema.ts";
import { listReplies, type Rollout } from "../rollout/batch.ts";
import { score, type TrainBatch } from "../workers/shards.ts";
import type { WorkerPool } from "../workers/tasks.ts";
import type { Advantages } from "./credit.ts";
import { checkList, checkNumber, type Loss, type ScoredReply } from "./hooks.ts";

/** A reply with its advantage, and a target for each of its tokens that is trained. */
export interface CreditedReply extends Pick<ScoredReply, "reply" | "rollout" | "advantage"> {
  targets: Target[];
}

/** Some groups' replies, with the tree on whose nodes their targets sit. */
export interface AdvantageBatch {
  tree: TokenTree;
  groups: readonly (readonly CreditedReply[])[];
}

/** A minibatch's gradient, with the loss and the scores behind it. */
export interface MinibatchGradient {
  /** Absent if the minibatch has no token to train. */
  gradient?: Float32Array;
  replies: readonly CreditedReply[];
  /** One for each of the replies' targets. */
  scores: readonly Score[];
  /** The sum over the targets. */
  loss: number;
}

/** Checks a credit rule's result, and gives each reply its advantage and its tokens their targets. */
export function creditReplies(
  groups: readonly (readonly Rollout[])[],
  advantages: Advantages,
  config: Config,
  iteration: number,
): CreditedReply[][] {
  const { update, reflection, iterations } = config;
  const anneal = 1 - (1 - update.entropyDecay) * iteration / iterations;
  const credit = (
    rollout: Rollout,
    reply: ScoredReply["reply"],
    advantage: number,
  ): CreditedReply => {
    const isMove = "turn" in reply, { entropy, kl: klWeight } = isMove ? update : reflection;
    const entropyWeight = anneal * entropy;
    const targets = (isMove || reflection.train ? reply.decisions : []).map((
      { node, allowed, token, logProb },
    ) => ({
      node,
      allowed,
      token,
      logProb,
      referenceLogProb: logProb,
      advantage,
      entropyWeight,
      klWeight,
    }));
    return { rollout, reply, advantage, targets };
  };
  const broadcast = (value: unknown, length: number, place: string): readonly unknown[] =>
    typeof value === "number" ? new Array(length).fill(value) : checkList(value, length, place);

  const root = "the credit rule's result", byGroup = checkList(advantages, groups.length, root);
  return groups.map((group, g) =>
    checkList(byGroup[g], group.length, `${root}[${g}]`).flatMap((byAttempt, r) => {
      const rollout = group[r], place = `${root}[${g}][${r}]`;
      return broadcast(byAttempt, rollout.attempts.length, place).flatMap((byReply, n) => {
        const replies = listReplies({ attempts: [rollout.attempts[n]] });
        return broadcast(byReply, replies.length, `${place}[${n}]`).map((advantage, index) =>
          credit(rollout, replies[index], checkNumber(advantage, `an advantage in ${place}`))
        );
      });
    })
  );
}

function toTrainBatch(
  { tree, groups }: AdvantageBatch,
  { update, temperature }: Config,
): TrainBatch {
  const { clip, clipHigh = clip, dualClip } = update;
  const targets = groups.flat().flatMap(({ targets }) => targets);
  const objective = { objective: "clipped", temperature, clip, clipHigh, dualClip } as const;
  return { tree, targets, objective, groups: groups.length };
}

/** Gives the targets that have a KL term their log-probabilities under the base model. */
export async function scoreReference(
  workers: WorkerPool,
  credited: AdvantageBatch,
  config: Config,
): Promise<void> {
  const batch = toTrainBatch(credited, config);
  const targets = batch.targets.filter(({ klWeight }) => klWeight > 0);
  const { scores } = await score(workers, { ...batch, targets }, "reference");
  targets.forEach((target, index) => target.referenceLogProb = scores[index].logProb);
}

/** The gradient of a minibatch at the present weights, under PPO's loss or else the user's. */
export async function computeGradient(
  workers: WorkerPool,
  minibatch: AdvantageBatch,
  config: Config,
  userLoss?: Loss,
): Promise<MinibatchGradient> {
  const batch = toTrainBatch(minibatch, config);
  const replies = minibatch.groups.flat().filter(({ targets }) => targets.length > 0);
  const surrogate = userLoss && replies.length > 0
    ? await linearize(workers, batch, replies, (scored) => userLoss(scored, config))
    : { batch, offset: 0 };
  const { scores, gradient } = await score(workers, surrogate.batch, "backward");
  const loss = scores.reduce((sum, { loss }) => sum + loss, surrogate.offset);
  return { gradient, replies, scores, loss };
}

/**
 * Restates a user's loss L for the kernels. The likelihood objective −A · log p has L's gradient
 * where A is −∂L/∂log p. Adding `offset` to its value gives L's.
 */
async function linearize(
  workers: WorkerPool,
  batch: TrainBatch,
  replies: readonly CreditedReply[],
  evaluate: (replies: ScoredReply[]) => ReturnType<Loss>,
): Promise<{ batch: TrainBatch; offset: number }> {
  const { scores } = await score(workers, batch, "forward"), remaining = scores.values();
  const result = await evaluate(replies.map(({ targets, ...reply }) => ({
    ...reply,
    logProbs: targets.map(() => remaining.next().value!.logProb),
    sampledLogProbs: targets.map(({ logProb }) => logProb),
  })));
  const derivatives = checkList(result?.gradients, replies.length, "the loss's gradients")
    .flatMap((own, index) =>
      checkList(own, replies[index].targets.length, `the loss's gradients[${index}]`)
    );
  // The kernels' loss is divided by the number of targets, and the user's is whole already.
  const { length } = batch.targets;
  const targets = batch.targets.map((target, index) => (
    {
      ...target,
      advantage: -length * checkNumber(derivatives[index], "each of the loss's gradients"),
    }
  ));
  const offset = targets.reduce(
    (sum, { advantage }, index) => sum + advantage * scores[index].logProb,
    length * checkNumber(result.loss, "the loss"),
  );
  const objective = { ...LIKELIHOOD, temperature: batch.objective.temperature };
  return { batch: { ...batch, targets, objective }, offset };
}
