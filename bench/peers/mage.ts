/** Rematch's side of `mage-rows` and `mage-merged`: the trainer's own iteration, on one group. */

import { loadEnvironment } from "../../envs/registry.ts";
import type { TokenTree } from "../../models/tree.ts";
import { type CreditedRow, normalize, returnsOf } from "../../trainers/algorithm/credit.ts";
import { loadPopulation } from "../../trainers/algorithm/population.ts";
import { planRunMemory } from "../../trainers/config/memory.ts";
import { type Config, type PartialConfig, resolveConfig } from "../../trainers/config/schema.ts";
import { mean } from "../../trainers/metrics/statistics.ts";
import type { RolloutBatch } from "../../trainers/rollout/batch.ts";
import { Trainer } from "../../trainers/trainer.ts";
import { Relay } from "../../trainers/workers/relay.ts";
import type { Recorded } from "./race.ts";
import { stopwatch, type Subject } from "./subject.ts";

const TRIAL = { groupSize: 2, attempts: 2, maxTurns: 1, reflection: { maxTokens: 4 } };

/** A move or a reflection as iteration.py takes it. */
function turnOf(
  tree: TokenTree,
  { reply, anchor, advantage }: CreditedRow,
  config: Config,
): unknown {
  const { entropy: entropyWeight, kl: klWeight } = anchor === null
    ? config.reflection
    : config.update;
  return {
    tokens: tree.path(reply.decisions.at(-1)!.node).map((node) => tree.tokens[node]),
    decisions: reply.decisions.map(({ node, allowed, token, logProb }) => (
      { position: tree.depths[node], allowed, token, logProb, advantage, entropyWeight, klWeight }
    )),
  };
}

/** Every setting but the number of groups is the default of a run with a pretrained model. */
export async function mageIteration(
  { base, adapter, model }: Subject,
  isTrial: boolean,
  settings: PartialConfig = isTrial ? TRIAL : {},
): Promise<Recorded> {
  const { backend } = model.decoder, { weights } = model.decoder.adapter!;
  const env = await loadEnvironment({ name: "tictactoe" });
  const config = resolveConfig(env, { groups: 1, ...settings }, true);
  const agent = { ...model, limits: await planRunMemory(env, base, config, backend) };
  const learner = { agent, weights, reference: model.decoder.withAdapter() };
  const population = await loadPopulation(env, config.opponents, backend, "full");
  const trainer = new Trainer(backend, env, config, learner, population);

  let batch: RolloutBatch | undefined, played = 0;
  const note = (own: RolloutBatch): RolloutBatch => {
    played = elapsed();
    // A trial's games are cut short, and with equal rewards every advantage would be 0.
    if (isTrial) own.rollouts.forEach(({ attempts }, index) => attempts[0].reward = index);
    return batch = own;
  };
  const relay = Relay.ifPlanned({ env, config, learner }, note), elapsed = stopwatch();
  const { loss, gradNorm, entropy, kl } = relay
    ? (await trainer.iterate(relay)).metrics
    : await trainer.learn(note(await trainer.rollOut()));
  const whole = elapsed(), { tree, rollouts } = batch!;
  weights.write(adapter.tensors);

  const returns = rollouts.map(({ attempts, opponent }) =>
    returnsOf(attempts, opponent!.name, config)
  );
  const [rows] = await normalize(backend, [returns.flat()], config);
  const decisions = rows.flatMap(({ reply }) => reply.decisions);
  const turns = returns.map(({ length }) =>
    rows.splice(0, length).filter(({ reply }) => reply.decisions.length > 0)
      .map((row) => turnOf(tree, row, config))
  );
  return {
    seconds: { whole, update: whole - played },
    values: {
      loss,
      gradNorm,
      entropy,
      kl: kl ?? 0,
      logProb: mean(decisions.map((d) => d.logProb)),
    },
    tokens: tree.preorder(decisions.map(({ node }) => node)).length,
    work: { rollouts: turns, update: config.update },
  };
}
