// A skipper picks one of twelve fishing grounds, each with a fixed profit or loss. Scouting a
// ground first costs money and only gathers information.

import type { Environment } from "../../../mod.ts";

const GROUNDS = [
  "Dogger Bank",
  "Gull Rock",
  "Long Forties",
  "Silver Pit",
  "Devil's Hole",
  "Seal Sound",
  "Fisher Reef",
  "Witch Ground",
  "Cape Sorrow",
  "Herring Deep",
  "North Ledge",
  "Oyster Bay",
];
const SCOUT = GROUNDS.map((ground) => `Scout ${ground}.`);
const FISH = GROUNDS.map((ground) => `Fish at ${ground}.`);
const PROFITS = [-600, -300, -100, 200, 900];
const FUEL = 50;
const SCOUTS = 2;

const money = (sum: number) => sum < 0 ? `a loss of €${-sum}` : `a profit of €${sum}`;
const mean = (f: (profit: number) => number) =>
  PROFITS.reduce((sum, profit) => sum + f(profit), 0) / PROFITS.length;

/** The worth of a day, given the best ground known, after `free` more grounds are seen for nothing. */
function worth(best: number, free: number, scouts: number): number {
  if (free > 0) return mean((profit) => worth(Math.max(best, profit), free - 1, scouts));
  const fish = Math.max(best, mean((profit) => profit));
  return scouts === 0 ? fish : Math.max(fish, worth(best, 1, scouts - 1) - FUEL);
}

const fishingGrounds: Environment = {
  name: "fishing_grounds",
  rules: "You skipper the trawler Good Hope. Each of twelve grounds pays the same all season: " +
    "a loss of €600, €300 or €100, or a profit of €200 or €900, all equally likely. You fish one " +
    `ground a day. Before you do, you may scout up to two, at €${FUEL} each in fuel.`,
  defaults: { stopOnWin: false },

  *play({ random }) {
    const profits = GROUNDS.map(() => random.pick(PROFITS));
    let observation = "The sea is calm, and the crew is waiting for your orders.";
    for (let scouted = 0;; scouted++) {
      const actions = scouted < SCOUTS ? [...SCOUT, ...FISH] : FISH;
      const action = yield { observation, actions, reward: scouted > 0 ? -FUEL : 0 };
      if (FISH.includes(action)) {
        const reward = profits[FISH.indexOf(action)];
        return {
          observation: `You haul in the nets for ${money(reward)}.`,
          reward,
          won: reward > 0,
        };
      }
      const ground = SCOUT.indexOf(action);
      observation = `The sonar shows that ${GROUNDS[ground]} would bring ${
        money(profits[ground])
      }.`;
    }
  },

  // An earlier day shows at most three new grounds, and unseen ones are alike and never run out.
  // On the day that counts, the only choice left is when to stop scouting.
  ceiling({ attempts, stopOnWin, freshInstances }) {
    if (attempts !== 3 || stopOnWin || freshInstances) return undefined;
    return { reward: [0, 1, 2].map((days) => worth(-Infinity, days * (SCOUTS + 1), SCOUTS)) };
  },
};

export default fishingGrounds;
