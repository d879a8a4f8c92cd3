/** An iteration's groups. Each depends on nothing but its number, so any process can play any. */

import type { Environment } from "../../envs/environment.ts";
import type { Backend } from "../../kernels/backend.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import type { ActivationCache } from "../../models/decoder/activations.ts";
import type { Model } from "../../models/model.ts";
import { type Config, playsOneAttempt } from "../config/schema.ts";
import type { Scored } from "../metrics/statistics.ts";
import { playBatch, type Rollout, type RolloutBatch, type RolloutSpec } from "../rollout/batch.ts";
import { type CreditedRow, normalize, returnsOf } from "./credit.ts";
import { instanceFor, keyFor } from "./keys.ts";
import { opponentAt, type WeightedOpponent } from "./population.ts";

/** What the metrics and the league need of a rollout. */
export interface RolloutSummary extends Scored, Pick<Rollout, "unknownWords" | "truncations"> {
  replies: number;
  invalid: number;
}

/** The rollouts' shape in training, which for single-attempt methods is not the evaluation's. */
export function shapeOf(config: Config): Pick<Config, "attempts" | "groupSize"> {
  const { method, attempts, groupSize } = config;
  return playsOneAttempt(method)
    ? { attempts: 1, groupSize: groupSize * attempts }
    : { attempts, groupSize };
}

/** A group shares its instance, its seat and, unless `mixOpponents`, its opponent. */
export function drawGroups(
  config: Config,
  done: number,
  rivals: readonly WeightedOpponent[],
): RolloutSpec[][] {
  const { seed, groups, seats, mixOpponents } = config;
  const iterationKey = keyFor(seed, "training", done);
  const random = new RandomStream(iterationKey);
  // Evenly spaced quantiles give every iteration the whole mix, as nearly as its groups allow.
  const offset = random.float();
  return Array.from({ length: groups }, (_, group) => {
    const instance = instanceFor(hash(iterationKey, group), false), seat = random.pick(seats);
    return Array.from({ length: shapeOf(config).groupSize }, (_, member) => {
      const opponent = opponentAt(
        rivals,
        mixOpponents ? random.float() : (group + offset) / groups,
      );
      return { instance, seat, opponent, key: hash(iterationKey, group, member) };
    });
  });
}

/** Plays groups, one after another in the batch. */
export function playGroups(
  env: Environment,
  agent: Model,
  groups: readonly RolloutSpec[][],
  config: Config,
  activations?: ActivationCache,
): Promise<RolloutBatch> {
  const sampling = { temperature: config.temperature, topK: 0, topP: 1 };
  const options = { ...config, ...shapeOf(config), sampling, activations };
  return playBatch(env, agent, groups.flat(), options);
}

/** The returns and advantages of whole groups. */
export function creditGroups(
  backend: Backend,
  rollouts: readonly Rollout[],
  config: Config,
): Promise<CreditedRow[][]> {
  const { groupSize } = shapeOf(config);
  const returns = Array.from(
    { length: rollouts.length / groupSize },
    (_, group) =>
      rollouts.slice(group * groupSize, (group + 1) * groupSize)
        .flatMap(({ attempts, opponent }) => returnsOf(attempts, opponent?.name ?? "", config)),
  );
  return normalize(backend, returns, config);
}

export function summaryOf(
  { opponent, attempts, unknownWords, truncations }: Rollout,
): RolloutSummary {
  const replies = attempts.flatMap(({ moves, reflection }) =>
    reflection ? [reflection, ...moves] : moves
  );
  return {
    opponent,
    attempts: attempts.map(({ reward, outcome: { won, drawn } }) => (
      { reward, outcome: { won: !!won, drawn: !!drawn } }
    )),
    unknownWords,
    truncations,
    replies: replies.length,
    invalid: replies.filter(({ valid }) => !valid).length,
  };
}
