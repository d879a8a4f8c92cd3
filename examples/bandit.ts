/**
 * Five slot machines, of which one pays four times as often as the others. Which one is the
 * instance's secret, and each payout is the attempt's own luck.
 *
 *     deno task train --env examples/bandit.ts
 */

import type { Environment } from "../mod.ts";

const MACHINES = ["A", "B", "C", "D", "E"];
const PULLS = 5;

const bandit: Environment = {
  name: "bandit",
  rules: "There are five slot machines, A to E. Each pays 1 coin with its own fixed probability. " +
    "You have 5 pulls per attempt. Win as many coins as you can.",
  // Every attempt's score counts, so a good one ends nothing.
  defaults: { stopOnWin: false },

  *play({ random, dice }) {
    const best = random.pick(MACHINES);
    let news = "", reward = 0, coins = 0;
    for (let pull = 1; pull <= PULLS; pull++) {
      const observation = `${news}Pull ${pull} of ${PULLS}: which machine?`;
      const machine = yield { observation, actions: MACHINES, reward };
      reward = Number(dice.float() < (machine === best ? 0.8 : 0.2));
      coins += reward;
      news = `Machine ${machine} paid ${reward ? "1 coin" : "nothing"}. `;
    }
    return { observation: `${news}You won ${coins} coins in total.`, reward, won: coins >= 4 };
  },
};

export default bandit;
