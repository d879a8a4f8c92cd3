/**
 * A prize is behind one of eight doors. An attempt opens one door, and a miss says on which side
 * the prize is. Only an agent that remembers its earlier attempts can beat blind guessing.
 *
 *     deno task train --env examples/hidden_goal.ts
 */

import type { Environment } from "../mod.ts";

const DOORS = ["1", "2", "3", "4", "5", "6", "7", "8"];

const hiddenGoal: Environment = {
  name: "hidden_goal",

  rules: "A prize is behind one of the doors 1 to 8. Open one. " +
    "If you miss, you are told whether the prize's door is higher or lower.",

  *play({ random }) {
    // `random` is seeded by the instance, so the prize stays put from one attempt to the next.
    const prize = random.pick(DOORS);
    const door = yield { observation: "pick", actions: DOORS };
    if (door === prize) return { observation: "found", reward: 1, won: true };
    return {
      observation: Number(prize) > Number(door) ? "higher" : "lower",
      reward: 0,
      won: false,
    };
  },

  // Optional: the best that any agent can do, which evaluations show beside the result.
  ceiling({ attempts, freshInstances }) {
    const guess = 1 / DOORS.length;
    // Each miss halves the search, so k picks cover 2^k - 1 doors, unless the prize moves.
    const successWithin = (k: number): number =>
      freshInstances ? 1 - (1 - guess) ** k : Math.min(1, (2 ** k - 1) * guess);
    const success = Array.from({ length: attempts }, (_, index) => successWithin(index + 1));
    return { success, memorylessReward: guess, winnable: 1 };
  },
};

export default hiddenGoal;
