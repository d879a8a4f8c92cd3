/** Rematch's side of `mage-rows` and `mage-merged`: the trainer's own iteration, on one group. */

import { loadEnvironment } from "../../envs/registry.ts";
import { TokenTree } from "../../models/tree.ts";
import { type Method, METHODS } from "../../trainers/algorithm/credit.ts";
import { type CreditedReply, creditReplies } from "../../trainers/algorithm/update.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import { planRunMemory } from "../../trainers/config/memory.ts";
import type { PartialConfig } from "../../trainers/config/overlay.ts";
import { mean } from "../../trainers/metrics/statistics.ts";
import { loadPopulation } from "../../trainers/run/opponents.ts";
import { Trainer } from "../../trainers/trainer.ts";
import { Replica } from "../../trainers/workers/replica.ts";
import type { WorkerPool } from "../../trainers/workers/tasks.ts";
import type { Recorded } from "./race.ts";
import { stopwatch, type Subject } from "./subject.ts";

const TRIAL = { groupSize: 2, attempts: 2, maxTurns: 1, reflection: { maxTokens: 4 } };

/** A move or a reflection as iteration.py takes it. */
function toPeerTurn(
  tree: TokenTree,
  { targets }: CreditedReply,
): unknown {
  return {
    tokens: tree.path(targets.at(-1)!.node).map((node) => tree.tokens[node]),
    decisions: targets.map((
      { node, allowed, token, logProb, advantage, entropyWeight, klWeight },
    ) => (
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
  const opponents = await loadPopulation(env, config.opponents, backend, "full");
  const replica = new Replica({ agent, reference: model.decoder.withAdapter(), env, opponents });

  // The peers need the tree that was trained on, and the rollouts with their advantages.
  let tree!: TokenTree, credited!: CreditedReply[], played = 0;
  const workers: WorkerPool = {
    shardCount: () => 1,
    run(tasks): ReturnType<typeof replica.run<typeof tasks[number]>> {
      if (tasks[0]?.kind === "score") tree = TokenTree.from(tasks[0].tree);
      return replica.run(tasks);
    },
    [Symbol.asyncDispose]: () => replica[Symbol.asyncDispose](),
  };
  const credit: Method["credit"] = async (groups) => {
    played = elapsed();
    // A trial's games are cut short, and with equal rewards every advantage would be 0.
    if (isTrial) groups[0].forEach(({ attempts }, index) => attempts[0].reward = index);
    const advantages = await METHODS.mage.credit(groups, config, backend);
    credited = creditReplies(groups, advantages, config, 1).flat();
    return advantages;
  };
  const trainer = new Trainer({
    config,
    algorithm: { credit },
    weights,
    workers,
    population: opponents,
  });
  const elapsed = stopwatch(), { loss, gradNorm, entropy, kl } = (await trainer.iterate()).metrics;
  const whole = elapsed(), decisions = credited.flatMap(({ targets }) => targets);
  weights.write(adapter.tensors);

  const trained = credited.filter(({ targets }) => targets.length > 0);
  const turns = Array.from(
    Map.groupBy(trained, ({ rollout }) => rollout).values(),
    (replies) => replies.map((reply) => toPeerTurn(tree, reply)),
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
