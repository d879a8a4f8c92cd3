/** Rematch's side of `decode` and `trl-grpo`, which start from token ids and not from a game. */

import { Scope } from "../../kernels/scope.ts";
import { type Decision, imitate } from "../../models/loss.ts";
import { Optimizer } from "../../models/optimizer.ts";
import { Sampler } from "../../models/sampler.ts";
import { ROOT, type TokenTree } from "../../models/tree.ts";
import { PRETRAINED_TRAINING } from "../../trainers/config/defaults.ts";
import { mean } from "../../trainers/metrics/statistics.ts";
import { Replica } from "../../trainers/workers/replica.ts";
import { score } from "../../trainers/workers/shards.ts";
import type { Recorded } from "./race.ts";
import { randomPrompts, stopwatch, type Subject } from "./subject.ts";

export const DECODE = { prompt: 2, reply: 16 };
export const GRPO = { groups: 1, groupSize: 8, prompt: 256, reply: 32 };
const GRPO_TRIAL = { groups: 1, groupSize: 4, prompt: 96, reply: 2 };
/** How many replies the peer of `decode` scores. */
const CHECKED = 4;

const tokensOf = (reply: readonly Decision[]): number[] => reply.map(({ token }) => token);

/** No token ends a reply early. */
async function sample(
  { model }: Subject,
  prompts: readonly number[][],
  maxTokens: number,
): Promise<{ tree: TokenTree; replies: Decision[][] }> {
  using sampler = new Sampler(model.decoder, { temperature: 1, topK: 0, topP: 1 });
  const { tree } = sampler;
  const requests = prompts.map((prompt, key) => (
    { node: tree.extend(ROOT, prompt), key, counter: 0, maxTokens }
  ));
  return { tree, replies: await sampler.sample(requests) };
}

/** Every prompt differs, so that the token tree saves next to nothing. */
export async function decode(subject: Subject, batch: number, isTrial: boolean): Promise<Recorded> {
  const prompts = randomPrompts(subject, batch, DECODE.prompt), elapsed = stopwatch();
  const { replies } = await sample(subject, prompts, isTrial ? 3 : DECODE.reply);
  return {
    seconds: { whole: elapsed() },
    values: { logProb: mean(replies.slice(0, CHECKED).flat().map(({ logProb }) => logProb)) },
    work: { prompts, replies: replies.map(tokensOf), checked: CHECKED },
  };
}

/** Each reward less its group's mean, over the group's deviation. */
async function standardize(
  { model: { decoder: { backend } } }: Subject,
  rewards: readonly number[],
  groupSize: number,
): Promise<number[]> {
  using scope = new Scope(backend);
  const groups = rewards.length / groupSize, out = scope.allocate(3 * rewards.length);
  backend.advantages({
    values: scope.upload(new Float32Array(rewards.flatMap((reward) => [reward, 0]))),
    keys: scope.zeros(2 * rewards.length),
    groupStarts: scope.indices(Array.from({ length: groups + 1 }, (_, group) => group * groupSize)),
    out,
    groups,
    stepWeight: 0,
    standardize: true,
  });
  const terms = new Float32Array((await backend.read([out]))[0]);
  return rewards.map((_, row) => terms[3 * row + 2]);
}

/** With TRL's default objective: no KL term, and the mean over all sampled tokens. */
export async function grpoStep(subject: Subject, isTrial: boolean): Promise<Recorded> {
  const { groups, groupSize, prompt, reply } = isTrial ? GRPO_TRIAL : GRPO;
  const { decoder } = subject.model, { weights } = decoder.adapter!;
  const { learningRate } = PRETRAINED_TRAINING.update;
  const prompts = randomPrompts(subject, groups, prompt)
    .flatMap((tokens) => new Array<number[]>(groupSize).fill(tokens));
  const rewards = prompts.map((_, index) => index * index % 5);
  using optimizer = new Optimizer(weights);

  const elapsed = stopwatch();
  const { tree, replies } = await sample(subject, prompts, reply), sampled = elapsed();
  const advantages = await standardize(subject, rewards, groupSize);
  const targets = replies.flatMap((decisions, row) =>
    decisions.map((decision) => ({ ...imitate(decision), advantage: advantages[row] }))
  );
  const objective = {
    objective: "clipped",
    temperature: 1,
    clip: 0.2,
    clipHigh: 0.2,
    dualClip: 3,
  } as const;
  const replica = new Replica({ agent: subject.model });
  const { scores, gradient } = await score(
    replica,
    { tree, targets, objective, groups },
    "backward",
  );
  const gradNorm = await optimizer.step(gradient!, {
    learningRate,
    weightDecay: 0,
    maxGradNorm: 1,
  });
  const whole = elapsed();
  weights.write(subject.adapter.tensors);

  const [loss, entropy] = (["loss", "entropy"] as const).map((key) =>
    mean(scores.map((s) => s[key]))
  );
  const rollouts = prompts.map((prompt, row) => (
    { prompt, reply: tokensOf(replies[row]), reward: rewards[row] }
  ));
  return {
    seconds: { whole, update: whole - sampled },
    values: { loss, gradNorm, entropy },
    tokens: tree.preorder(targets.map(({ node }) => node)).length,
    work: { rollouts, groupSize },
  };
}
