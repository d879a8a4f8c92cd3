/**
 * A cat hides in the same place every evening. An attempt looks in one place, and after a miss the cat
 * shows where it was. With `reflection` memory, the next attempt knows of that only what the agent
 * wrote down.
 *
 *     deno task train examples/smollm2_reflection.toml
 */

import type { Environment } from "../mod.ts";

const PLACES = ["kitchen", "garden", "bathroom", "garage"];

const hidingCat: Environment = {
  name: "hiding_cat",
  rules: "Your cat hides in the same place every evening. You may look in one place.",
  defaults: { stopOnWin: false },

  *play({ random }) {
    const place = random.pick(PLACES);
    const choice = yield { observation: "Where do you look?", actions: PLACES };
    return choice === place
      ? { observation: "The cat is there!", reward: 1, won: true }
      : { observation: `No cat. Later it comes out of the ${place}.`, reward: 0, won: false };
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
