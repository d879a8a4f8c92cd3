/** A population is a weighted mix of opponents. */

import type { Opponent } from "../../envs/environment.ts";
import { indexAt, sum } from "../../envs/numbers.ts";
import type { Model } from "../../models/model.ts";

/** An opponent that is ready to play: a function, or a model that plays each attempt as its first. */
export type LoadedOpponent = { name: string } & ({ script: Opponent } | { model: Model });

/** How often an opponent is drawn. */
export interface OpponentWeight {
  name: string;
  weight: number;
}

/** A member of a population. */
export type WeightedOpponent = LoadedOpponent & OpponentWeight;

/** The name of the opponent at `quantile` of the total weight; undefined if there are none. */
export function opponentAt(
  opponents: readonly OpponentWeight[],
  quantile: number,
): string | undefined {
  const weights = opponents.map(({ weight }) => weight);
  return opponents[indexAt(weights, quantile * sum(weights))]?.name;
}
