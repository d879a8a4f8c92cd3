// A ferry passes 24 bends of a river, and at each only one of three channels is deep enough.
// The sandbanks stay where they are from one trip to the next.

import type { Environment } from "../../../mod.ts";

const BENDS = 24;
const CHANNELS = ["left", "middle", "right"];
const ACTIONS = CHANNELS.map((channel) => `Take the ${channel} channel.`);
const FEE = 200;
const REPAIR = 15;

const ferryPilot: Environment = {
  name: "ferry_pilot",
  rules: `You are piloting the ferry Marigold down ${BENDS} bends of the river to Port Ellen. ` +
    "At every bend, one of the three channels is deep and the other two hide sandbanks, which " +
    `never move. The trip pays ${FEE} crowns, but each scrape costs you ${REPAIR} in repairs.`,

  *play({ random }) {
    const deep = Array.from({ length: BENDS }, () => random.pick(ACTIONS));
    let news = "You cast off at dawn.";
    let reward = 0;
    let scrapes = 0;
    for (let bend = 0; bend < BENDS; bend++) {
      const observation = `${news} Bend ${bend + 1} is just ahead.`;
      const clear = (yield { observation, actions: ACTIONS, reward }) === deep[bend];
      news = clear ? "The ferry glides through." : "The hull scrapes over a sandbank!";
      reward = clear ? 0 : -REPAIR;
      if (!clear) scrapes++;
    }
    return {
      observation: `${news} You tie up at Port Ellen, and repairs come to ${
        scrapes * REPAIR
      } crowns.`,
      reward: reward + FEE,
      won: scrapes === 0,
    };
  },

  // The bends are independent, and each trip tries one channel of each. On trip k the deep one is
  // therefore taken with a chance of at most k/3, which trying them in turn achieves.
  ceiling({ attempts, stopOnWin, freshInstances }) {
    if (attempts !== 3 || !stopOnWin || freshInstances) return undefined;
    return { reward: [1, 2, 3].map((k) => FEE - REPAIR * BENDS * (3 - k) / 3) };
  },
};

export default ferryPilot;
