// A goalkeeper faces five penalties from one of six strikers, each with a habit of their own.
// A good guess usually saves the shot, and every goal costs a point.

import type { Environment } from "../../../mod.ts";

const SIDES = ["to the left", "down the middle", "to the right"];
const DIVES = ["Dive to the left.", "Stay in the middle.", "Dive to the right."];
const SHOTS = SIDES.map((side) => `Shoot ${side}.`);
const KICKS = 5;
const SAVE = 0.8;

/** Where each striker shoots, given where the keeper has gone so far. */
const HABITS: Record<string, (dives: number[]) => number> = {
  loyal: () => 0,
  sweeper: (dives) => dives.length % 3,
  backwards: (dives) => 2 - dives.length % 3,
  zigzag: (dives) => dives.length % 2 ? 0 : 2,
  follower: (dives) => dives.at(-1) ?? 2,
  dodger: (dives) => ((dives.at(-1) ?? 0) + 1) % 3,
};

/** The most right guesses to expect in the rest of a shoot-out, weighted over the strikers left. */
function guesses(strikers: readonly { name: string; weight: number }[], dives: number[]): number {
  if (dives.length === KICKS || strikers.length === 0) return 0;
  const groups = SIDES.map((_, side) => strikers.filter((s) => HABITS[s.name](dives) === side));
  return Math.max(...groups.map((met, dive) =>
    met.reduce((sum, s) => sum + s.weight, 0) +
    groups.reduce((sum, group) => sum + guesses(group, [...dives, dive]), 0)
  ));
}

const penaltyKeeper: Environment = {
  name: "penalty_keeper",
  rules:
    "You are in goal for Harbour Town, facing five penalties from a striker with set habits. " +
    "You move as the ball is struck. If you guess right, you save it four times out of five. " +
    "Every goal costs you a point, and you win if you let in no more than two.",
  defaults: { stopOnWin: false, seats: ["first"] },
  opponents: Object.fromEntries(
    Object.entries(HABITS).map(([name, habit]) => [
      name,
      () => (_turn, _random, { agent, own }) =>
        SHOTS[habit(agent.slice(0, own.length).map((dive) => DIVES.indexOf(dive)))],
    ]),
  ),

  async *play({ dice, opponent }) {
    let news = "The referee blows the whistle.";
    let reward = 0;
    let goals = 0;
    for (let kick = 1; kick <= KICKS; kick++) {
      const call = `Penalty number ${kick} is on the spot.`;
      const dive = DIVES.indexOf(yield { observation: `${news} ${call}`, actions: DIVES, reward });
      const shot = SHOTS.indexOf(await opponent({ observation: call, actions: SHOTS }));
      const saved = dice.float() < SAVE && dive === shot;
      news = `The ball flies ${SIDES[shot]}, and ${saved ? "you keep it out!" : "it goes in."}`;
      reward = saved ? 0 : -1;
      goals -= reward;
    }
    return { observation: `${news} You let in ${goals} of the five.`, reward, won: goals <= 2 };
  },

  // Staying in the middle for one shoot-out tells all six apart, after which every guess is right.
  ceiling({ attempts, stopOnWin, freshInstances, population }) {
    if (attempts !== 3 || stopOnWin || freshInstances) return undefined;
    if (population.some(({ name }) => !(name in HABITS))) return undefined;
    return { reward: [guesses(population, []), KICKS, KICKS].map((n) => SAVE * n - KICKS) };
  },
};

export default penaltyKeeper;
