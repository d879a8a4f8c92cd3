/** From advantages to the gradient of a minibatch, whose loss is the mean over its sampled tokens. */

import { LIKELIHOOD, type Score, type Target } from "../../models/loss.ts";
import type { TokenTree } from "../../models/tree.ts";
import { InputError } from "../../util/errors.ts";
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
  /** The gradient of the targets' mean loss. Absent if the minibatch has no token to train. */
  gradient?: Float32Array;
  replies: readonly CreditedReply[];
  /** One for each of the replies' targets. */
  scores: readonly Score[];
  summedLoss: number;
}

/**
 * Checks a credit rule's result, and gives each reply its advantage and its tokens their targets.
 * The entropy bonus in those is its setting times `entropyFactor`.
 */
export function creditReplies(
  groups: readonly (readonly Rollout[])[],
  advantages: Advantages,
  config: Config,
  entropyFactor: number,
): CreditedReply[][] {
  const { update, reflection } = config;
  const credit = (
    rollout: Rollout,
    reply: ScoredReply["reply"],
    advantage: number,
  ): CreditedReply => {
    const isMove = "turn" in reply, { entropy, kl: klWeight } = isMove ? update : reflection;
    const entropyWeight = entropyFactor * entropy;
    const targets = (isMove || reflection.train ? reply.decisions : []).map((
      { node, allowed, token, logProb },
    ) => ({
      node,
      allowed,
      token,
      logProb,
      // This makes the KL term 0, until `fillReferenceLogProbs` replaces it.
      referenceLogProb: logProb,
      advantage,
      entropyWeight,
      klWeight,
    }));
    return { rollout, reply, advantage, targets };
  };
  const broadcast = (value: unknown, length: number, place: number[], each: string): unknown[] =>
    typeof value === "number"
      ? new Array(length).fill(value)
      : checkList(value, length, at(place), each);
  const at = (place: number[]): string =>
    `the credit rule's result${place.map((i) => `[${i}]`).join("")}`;

  const byGroup = checkList(advantages, groups.length, at([]), "group");
  return groups.map((group, g) =>
    checkList(byGroup[g], group.length, at([g]), "rollout of the group").flatMap((byAttempt, r) => {
      const rollout = group[r], { attempts } = rollout;
      return broadcast(byAttempt, attempts.length, [g, r], "attempt").flatMap((byReply, n) => {
        const replies = listReplies({ attempts: [attempts[n]] });
        return broadcast(
          byReply,
          replies.length,
          [g, r, n],
          "reply: any reflection, then the moves",
        )
          .map((value, i) => credit(rollout, replies[i], checkNumber(value, () => at([g, r, n]))));
      });
    })
  );
}

function toTrainBatch(
  { tree, groups }: AdvantageBatch,
  { update, temperature }: Config,
): TrainBatch {
  const { clip, clipHigh = clip, dualClip } = update;
  const targets: Target[] = [];
  for (const group of groups) for (const reply of group) targets.push(...reply.targets);
  const objective = { objective: "clipped", temperature, clip, clipHigh, dualClip } as const;
  return { tree, targets, objective, groups: groups.length };
}

/** Gives the targets that have a KL term their log-probabilities under the base model. */
export async function fillReferenceLogProbs(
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
  const summedLoss = scores.reduce((sum, { loss }) => sum + loss, surrogate.offset);
  return { gradient, replies, scores, summedLoss };
}

/**
 * Restates a user's loss L for the kernels, which differentiate the mean of −A · log p over N targets.
 * Setting A = −N · ∂L/∂log p gives L's gradient. `offset` corrects the loss that is logged.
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
  if (typeof result !== "object" || result === null) {
    throw new InputError(`the loss must return { loss, gradients }, but returned ${result}`);
  }
  const derivatives = checkList(result.gradients, replies.length, "the loss's gradients", "reply")
    .flatMap((own, i) =>
      checkList(own, replies[i].targets.length, `the loss's gradients[${i}]`, "token")
        .map((value, j) => checkNumber(value, () => `the loss's gradients[${i}][${j}]`))
    );
  const { length } = batch.targets;
  const targets = batch.targets.map((target, i) => ({
    ...target,
    advantage: -length * derivatives[i],
  }));
  const offset = targets.reduce(
    (sum, { advantage }, index) => sum + advantage * scores[index].logProb,
    length * checkNumber(result.loss, () => "the loss"),
  );
  const objective = { ...LIKELIHOOD, temperature: batch.objective.temperature };
  return { batch: { ...batch, targets, objective }, offset };
}
