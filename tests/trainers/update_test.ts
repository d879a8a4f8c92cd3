import assert from "node:assert/strict";
import type { Environment } from "../../envs/environment.ts";
import { kuhn } from "../../envs/kuhn/mod.ts";
import type { Backend } from "../../kernels/backend.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";
import type { Tensors } from "../../models/parameters.ts";
import type { Settings } from "../../trainers/config/schema.ts";
import type { Reply } from "../../trainers/rollout/player.ts";
import { testOnBackends, testOnWebGpu } from "../support/backends.ts";
import { assertClose, assertTensorsClose, largest } from "../support/close.ts";
import { adapter, freshLogProbs } from "../support/models.ts";
import { bandit, doors, duel, MISS } from "../support/toys.ts";
import {
  movesOf,
  type Recording,
  reflectionsOf,
  rollOut,
  testOnCpu,
  trainerFor,
} from "../support/training.ts";

/** One update of a new trainer. The optimizer's mean is its gradient, which rounding barely moves. */
async function learn(
  backend: Backend,
  env: Environment,
  batch: Recording,
  settings: Settings = {},
) {
  const trainer = await trainerFor(backend, env, settings);
  const metrics = await trainer.learn(batch);
  const { adapter, optimizer } = await trainer.checkpoint();
  return { metrics, adapter, gradient: optimizer.mean };
}

const decisionsOf = (replies: Reply[]) => replies.flatMap(({ decisions }) => decisions);

/** While B is zero, A has no gradient. */
const onlyB = (tensors: Tensors) =>
  new Map([...tensors].filter(([name]) => name.includes("lora_B")));

const VARIATIONS: Settings[] = [
  ...(["both", "history", "reflection", "none"] as const).map((memory) => ({ memory })),
  ...(["lamer", "gigpo", "grpo", "final"] as const).map((method) => ({ method })),
];

testOnBackends("a bandit is learned with every method and memory mode", async (backend) => {
  const shape = {
    iterations: 6,
    groups: 1,
    groupSize: 32,
    attempts: 2,
    reflection: { maxTokens: 1 },
  };
  for (const variation of VARIATIONS) {
    const trainer = await trainerFor(backend, bandit, {
      ...shape,
      update: { learningRate: 0.05 },
      ...variation,
    });
    const rewards = [];
    while (trainer.iteration < shape.iterations) {
      rewards.push((await trainer.iterate()).metrics.reward.at(-1)!);
    }
    assert.ok(
      rewards[0] < 0.5 && rewards.at(-1)! > 0.8,
      `${JSON.stringify(variation)}: ${rewards}`,
    );
  }
});

testOnBackends("after an update, rollouts are sampled from the new weights", async (backend) => {
  const temperature = 1.3, trainer = await trainerFor(backend, duel, { temperature, attempts: 2 });
  await trainer.iterate();
  const batch = await trainer.rollOut(), { tree, rollouts } = batch, { decoder } = trainer.agent;
  const decisions = decisionsOf([...movesOf(rollouts), ...reflectionsOf(rollouts)]);
  const sampled = decisions.map(({ logProb }) => logProb);
  assertClose(sampled, await freshLogProbs(decoder, tree, decisions, temperature));
  const before = await freshLogProbs(decoder.withAdapter(), tree, decisions, temperature);
  assert.ok(largest(before.map((logProb, i) => logProb - sampled[i])) > 0.1);

  const { approxKl, clipFraction } = await trainer.learn(batch);
  assert.ok(approxKl < 1e-9 && clipFraction === 0, `the ratios are not 1: KL ${approxKl}`);
});

testOnCpu("KL is measured from the base model, and holds the agent near it", async (backend) => {
  const drift = async (kl: number) => {
    const trainer = await trainerFor(backend, bandit, { iterations: 12, update: { kl } });
    const history = [];
    while (trainer.iteration < 12) history.push((await trainer.iterate()).metrics.kl!);
    return history;
  };
  const loose = await drift(1e-6), tight = await drift(10);
  assert.ok(loose[0] < 1e-6 && loose.at(-1)! > 0.1, `${loose}`);
  assert.ok(tight.at(-1)! < loose.at(-1)! / 4, `${tight}`);
});

testOnCpu("moves and reflections each have their own entropy and KL weight", async (backend) => {
  const batch = await rollOut(doors);
  for (const { attempts } of batch.rollouts) for (const attempt of attempts) attempt.reward = 0;
  const moves = decisionsOf(movesOf(batch.rollouts)).length;
  const notes = decisionsOf(reflectionsOf(batch.rollouts)).length;
  const measure = async (settings: Settings) => {
    const trainer = await trainerFor(backend, doors, settings);
    trainer.agent.decoder.adapter!.weights.write(adapter.tensors);
    return await trainer.learn(batch);
  };

  for (const [part, tokens] of [["update", moves], ["reflection", notes]] as const) {
    const { loss, kl } = await measure({ [part]: { kl: 2 } });
    assertClose([loss], [2 * kl! * tokens / (moves + notes)], part);
  }
  const onMoves = await measure({ update: { entropy: 1 } });
  const onNotes = await measure({ reflection: { entropy: 1 } });
  assert.ok(onMoves.loss < 0 && onNotes.loss < 0 && onMoves.kl === null);
  assertClose([onMoves.loss + onNotes.loss], [-onMoves.entropy]);
  assertClose([onMoves.loss], [-onMoves.moveEntropy! * moves / (moves + notes)]);
});

testOnCpu("reflections are trained on, unless reflection.train is false", async (backend) => {
  // With a single legal action, the reflections are the only decisions.
  const forced: Environment = {
    ...bandit,
    *play() {
      yield { observation: "pick", actions: ["a"] };
      return MISS;
    },
  };
  const batch = await rollOut(forced);
  batch.rollouts[0].attempts[1].reward = 1;
  const { decisions } = batch.rollouts[0].attempts[1].reflection!;
  const gainWith = async (train: boolean) => {
    const trainer = await trainerFor(backend, forced, {
      reflection: { train },
      update: { learningRate: 1e-3 },
    });
    const total = async () =>
      (await freshLogProbs(trainer.agent.decoder, batch.tree, decisions, 1)).reduce((a, b) =>
        a + b
      );
    const before = await total(), metrics = await trainer.learn(batch);
    return { tokens: metrics.decisions, gain: await total() - before };
  };
  const { tokens, gain } = await gainWith(true);
  assert.equal(tokens, decisionsOf(reflectionsOf(batch.rollouts)).length);
  assert.ok(gain > 0.01, `the rewarded reflection gained ${gain}`);
  assert.deepEqual(await gainWith(false), { tokens: 0, gain: 0 });
});

testOnCpu("tokens that are not trained on leave the loss's denominator too", async (backend) => {
  const batch = await rollOut(doors);
  const masked = await learn(backend, doors, batch, { reflection: { train: false } });
  for (const reflection of reflectionsOf(batch.rollouts)) reflection.decisions = [];
  assert.deepEqual(masked, await learn(backend, doors, batch));
  assert.equal(masked.metrics.decisions, movesOf(batch.rollouts).length);
});

testOnCpu("there are never more minibatches than groups", async (backend) => {
  const trainer = await trainerFor(backend, duel, { groups: 2, update: { minibatches: 5 } });
  await trainer.iterate();
  assert.equal((await trainer.checkpoint()).optimizer.steps, 2);
});

testOnCpu("minibatches take one step each, and train on every decision once", async (backend) => {
  const trainer = await trainerFor(backend, duel, { groups: 5, update: { minibatches: 3 } });
  const batch = await trainer.rollOut(), { decisions, approxKl } = await trainer.learn(batch);
  const replies = [...movesOf(batch.rollouts), ...reflectionsOf(batch.rollouts)];
  assert.equal(decisions, decisionsOf(replies).length);
  assert.equal((await trainer.checkpoint()).optimizer.steps, 3);
  assert.ok(approxKl > 1e-4);
});

testOnCpu("the memory budget does not change an update", async (backend) => {
  const settings = { stopOnWin: true }, batch = await rollOut(duel, settings);
  const { gradient } = await learn(backend, duel, batch, settings);
  for (const parts of [2, 5]) {
    const update = { maxTokens: Math.ceil(batch.tree.size / parts) };
    const split = await learn(backend, duel, batch, { ...settings, update });
    assertTensorsClose(onlyB(split.gradient), onlyB(gradient));
  }
});

testOnWebGpu("the update on recorded rollouts agrees with cpu", async (device) => {
  using gpu = await openWebGpu(device), cpu = await openCpu();
  const settings = {
    opponents: { conservative: 1, aggressive: 1 },
    credit: { invalidPenalty: 0.1 },
    update: { learningRate: 1e-3, minibatches: 2, entropy: 0.1, kl: 0.1, weightDecay: 0.01 },
  };
  const batch = await (await trainerFor(gpu, kuhn, settings)).rollOut();
  const ours = await learn(gpu, kuhn, batch, settings),
    theirs = await learn(cpu, kuhn, batch, settings);
  assertTensorsClose(ours.gradient, theirs.gradient);
  const summary = ({ metrics }: typeof ours) => [metrics.loss, metrics.gradNorm, metrics.entropy];
  assertClose(summary(ours), summary(theirs));

  const decisions = decisionsOf(movesOf(batch.rollouts));
  const policyOf = async ({ adapter }: typeof ours) => {
    const { decoder } = (await trainerFor(cpu, kuhn, settings)).agent;
    decoder.adapter!.weights.write(adapter);
    return await freshLogProbs(decoder, batch.tree, decisions, 1);
  };
  assertClose(await policyOf(ours), await policyOf(theirs));
});
