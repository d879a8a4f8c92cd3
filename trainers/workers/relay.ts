/**
 * Saves the first minibatch its forward pass. Its weights are those that sampled, so its gradient can
 * start from the sampler's activations. Those are large: it is played last, a few groups at a time,
 * and each few are learned from before the next begin.
 */

import type { Parameters } from "../../models/parameters.ts";
import { drawGroups } from "../algorithm/groups.ts";
import type { WeightedOpponent } from "../algorithm/population.ts";
import { minibatchesOf, type Sums, totalOf } from "../algorithm/update.ts";
import type { RolloutBatch } from "../rollout/batch.ts";
import { GradientSum, type Played, record, type Round, runsOf, type Workers } from "./rounds.ts";
import { Share, type Site } from "./share.ts";

export class Relay implements Workers {
  readonly isAbortable = false;

  private constructor(
    private readonly site: Site,
    private readonly groupsAtOnce: number,
    private readonly onPlayed?: (batch: RolloutBatch) => void,
  ) {}

  /** Undefined if the memory plan keeps no activations. */
  static ifPlanned(site: Site, onPlayed?: (batch: RolloutBatch) => void): Relay | undefined {
    const keeping = site.learner.agent.limits?.keeping;
    return keeping && new Relay(site, keeping.groups, onPlayed);
  }

  async begin(
    done: number,
    _weights: Parameters,
    rivals: readonly WeightedOpponent[],
  ): Promise<Round> {
    const { site } = this, drawn = drawGroups(site.config, done, rivals);
    const played: Played = { rollouts: [], tokens: 0, sample: "" };
    const play = async (groups: readonly number[], isFresh: boolean): Promise<Share> => {
      const share = await Share.play(site, { done, drawn, groups, isFresh });
      this.onPlayed?.(share.batch);
      record(played, drawn, groups, share.tally);
      return share;
    };
    const [first, ...later] = minibatchesOf(site.config);
    const rest = later.length > 0 ? await play(later.flat(), false) : undefined;

    const gradientOf = async (groups: readonly number[], gradients: Parameters): Promise<Sums> => {
      if (groups[0] !== first[0]) return await rest!.addGradient(groups, gradients);
      const parts: Sums[] = [];
      for (const few of runsOf(groups, this.groupsAtOnce)) {
        using share = await play(few, true);
        parts.push(await share.addGradient(few, gradients, 1));
      }
      const sums = totalOf(parts), total = new GradientSum(gradients);
      total.add(await gradients.values());
      total.finish(sums.decisions);
      return sums;
    };
    return { gradientOf, played };
  }
}
