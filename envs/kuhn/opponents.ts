/** The paper's Kuhn poker players, and one that really plays an equilibrium. */

import type { Environment, TurnOpponent } from "../environment.ts";
import { following, randomOpponent, withoutArguments } from "../opponents.ts";
import { averageStrategy } from "./cfr.ts";
import type { Card } from "./game.ts";

function betting(betChance: (state: string) => number): TurnOpponent {
  return following(({ state }) => {
    const chance = betChance(state!);
    return [1 - chance, chance];
  });
}

function archetype(betsWith: readonly Card[], callsWith: readonly Card[]): TurnOpponent {
  return betting((state) => {
    const cards = state.endsWith("b") ? callsWith : betsWith;
    return Number(cards.some((card) => state.startsWith(card)));
  });
}

/** The average strategy of CFR, which runs when the first move is asked for. */
function solved(iterations: number): (state: string) => number {
  let strategy: ReadonlyMap<string, number> | undefined;
  return (state) => (strategy ??= averageStrategy(iterations)).get(state)!;
}

const paperStrategy = solved(1000);

export const opponents: Environment["opponents"] = withoutArguments({
  conservative: archetype(["K"], ["K"]),
  aggressive: archetype(["J", "Q", "K"], ["Q", "K"]),
  intermediate: archetype(["Q", "K"], ["K"]),
  // Always taking the likelier action, as the paper does, drops the bluffs of an equilibrium.
  cfr: betting((state) => Math.round(paperStrategy(state))),
  equilibrium: betting(solved(10_000)),
  random: randomOpponent,
});
