/** Draws an iteration's groups. A group is the rollouts whose results are compared with each other. */

import { hash, RandomStream } from "../../kernels/random.ts";
import type { Config } from "../config/schema.ts";
import type { RolloutSpec } from "../rollout/batch.ts";
import { playsOneAttempt } from "./credit.ts";
import { instanceFor, keyFor } from "./keys.ts";
import { opponentAt, type OpponentWeight } from "./population.ts";

/** A group's shape in training. A single-attempt method gets larger groups, for an equal budget. */
export function groupShape(config: Config): Pick<Config, "attempts" | "groupSize"> {
  const { method, attempts, groupSize } = config;
  return playsOneAttempt(method)
    ? { attempts: 1, groupSize: groupSize * attempts }
    : { attempts, groupSize };
}

/** A group shares its instance, its seat and, unless `mixOpponents`, its opponent. */
export function drawGroups(
  config: Config,
  iteration: number,
  opponents: readonly OpponentWeight[],
): RolloutSpec[][] {
  const { seed, groups, seats, mixOpponents } = config;
  const iterationKey = keyFor(seed, "training", iteration);
  const random = new RandomStream(iterationKey);
  // Evenly spaced quantiles give every iteration the whole mix, as nearly as its groups allow.
  const offset = random.float();
  return Array.from({ length: groups }, (_, group) => {
    const instance = instanceFor(hash(iterationKey, group), false), seat = random.pick(seats);
    return Array.from({ length: groupShape(config).groupSize }, (_, member) => {
      const quantile = mixOpponents ? random.float() : (group + offset) / groups;
      const opponent = opponentAt(opponents, quantile);
      return { instance, seat, opponent, key: hash(iterationKey, group, member) };
    });
  });
}

/** Groups come sorted by opponent, so taking every n-th gives each minibatch the whole mix. */
export function splitMinibatches<Group>(groups: readonly Group[], { update }: Config): Group[][] {
  return [...Map.groupBy(groups, (_, index) => index % update.minibatches).values()];
}
