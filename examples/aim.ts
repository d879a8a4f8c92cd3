/**
 * An archer shoots one arrow an attempt, in a wind that cannot be seen. The action is a number, and
 * only the last arrow's miss tells how to correct it.
 *
 *     deno task train --env examples/aim.ts
 */

import type { Environment } from "../mod.ts";

const TARGET = 5, RADIUS = 0.5;

const aim: Environment = {
  name: "aim",
  rules: `Hit the target at ${TARGET}. A steady wind moves each arrow to the left or the right.`,
  *play({ random }) {
    const wind = 8 * random.float() - 4;
    const action = yield {
      observation: "Aim.",
      actions: [],
      numbers: [{ name: "aim", min: 0, max: 9.9, decimals: 1 }],
    };
    const error = Number(action) + wind - TARGET, miss = Math.abs(error);
    if (miss <= RADIUS) return { observation: "A hit.", reward: 1, won: true };
    const observation = `Too far ${error < 0 ? "left" : "right"} by ${miss.toFixed(1)}`;
    return { observation, reward: -miss / 10, won: false };
  },
};

export default aim;
