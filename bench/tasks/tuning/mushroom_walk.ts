// A forager judges four mushrooms on each walk. One of their four features decides which are
// poisonous, and the guide gives the truth after every answer.

import type { Environment } from "../../../mod.ts";

const FEATURES = [["tall", "short"], ["brown", "yellow"], ["spotted", "smooth"], [
  "an oak",
  "a pine",
]];
const ACTIONS = ["Say that it is edible.", "Say that it is poisonous."];
const FINDS = 4;
const RIGHT = 0.1;
const WRONG = -0.3;

/** The chance of `k` successes in `n` tries. */
function binomial(n: number, k: number, p: number): number {
  if (k < 0 || k > n) return 0;
  return n === 0 ? 1 : p * binomial(n - 1, k - 1, p) + (1 - p) * binomial(n - 1, k, p);
}

// The first verdict leaves one rule for each feature, and each later one halves the chance that a
// false rule survives. The survivors are equally likely, so their majority is the best answer. With
// 0, 1, 2 or 3 false ones voting at random, it is right with a chance of 1, 3/4, 3/4 or 11/16.
function accuracy(seen: number): number {
  if (seen === 0) return 1 / 2;
  return [1, 3 / 4, 3 / 4, 11 / 16]
    .reduce((sum, chance, rivals) => sum + chance * binomial(3, rivals, 2 ** (1 - seen)), 0);
}

const mushroomWalk: Environment = {
  name: "mushroom_walk",
  rules: "Ingrid is teaching you to forage. In this wood, just one thing tells the poisonous " +
    "mushrooms from the edible ones: their height, their colour, their spots or the tree above " +
    "them. She adds 0.1 to your mark for each right answer and takes off 0.3 for each wrong one.",
  defaults: { stopOnWin: false },

  *play({ random, dice }) {
    const telling = random.int(FEATURES.length);
    const danger = random.pick(FEATURES[telling]);
    let news = "You set off into the wood.";
    let reward = 0;
    let won = true;
    for (let find = 0; find < FINDS; find++) {
      const looks = FEATURES.map((pair) => dice.pick(pair));
      const [height, colour, cap, tree] = looks;
      const observation =
        `${news} Under ${tree} stands a ${height} ${colour} mushroom with a ${cap} cap.`;
      const poisonous = looks[telling] === danger;
      const right =
        (yield { observation, actions: ACTIONS, reward }) === ACTIONS[Number(poisonous)];
      news = `"${right ? "Yes" : "No"}, it's ${poisonous ? "poisonous" : "edible"}," says Ingrid.`;
      reward = right ? RIGHT : WRONG;
      won &&= right;
    }
    return { observation: `${news} It is time to head home.`, reward, won };
  },

  ceiling({ attempts, stopOnWin, freshInstances }) {
    if (attempts !== 3 || stopOnWin || freshInstances) return undefined;
    const walk = (earlier: number) =>
      Array.from({ length: FINDS }, (_, find) => accuracy(earlier * FINDS + find))
        .reduce((sum, chance) => sum + WRONG + (RIGHT - WRONG) * chance, 0);
    return { reward: [0, 1, 2].map(walk) };
  },
};

export default mushroomWalk;
