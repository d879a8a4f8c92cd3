/**
 * A cat hides in the same place every evening. An attempt looks in one place, and a miss ends with a
 * sound that gives the right one away. With `reflection` memory, the next attempt knows of that
 * sound only what the agent wrote down.
 *
 *     deno task train examples/smollm2_reflection.toml
 */

import type { Environment } from "../mod.ts";

const SOUNDS: Record<string, string> = {
  kitchen: "pots rattle",
  garden: "leaves rustle",
  bathroom: "water splash",
  garage: "a car horn",
};
const PLACES = Object.keys(SOUNDS);

const hidingCat: Environment = {
  name: "hiding_cat",
  rules: "Your cat hides in the same place every evening. You may look in one place.",
  defaults: { stopOnWin: false },

  *play({ random }) {
    const place = random.pick(PLACES);
    const choice = yield { observation: "Where do you look?", actions: PLACES };
    return choice === place
      ? { observation: "The cat is there!", reward: 1, won: true }
      : { observation: `No cat. You hear ${SOUNDS[place]}.`, reward: 0, won: false };
  },

  // The first attempt is a guess. Whatever its outcome, it tells where the cat is.
  ceiling({ attempts, stopOnWin, freshInstances }) {
    if (stopOnWin || freshInstances) return undefined;
    const guess = 1 / PLACES.length;
    const best = Array.from({ length: attempts }, (_, index) => index === 0 ? guess : 1);
    return { reward: best, success: best, memorylessReward: guess, winnable: 1 };
  },
};

export default hidingCat;
