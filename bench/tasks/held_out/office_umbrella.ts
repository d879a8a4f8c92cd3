// A short story tells how five colleagues swap their belongings, and asks who ends up with one.
// Nothing is hidden, and every attempt has a new story.

import type { Environment } from "../../../mod.ts";

const PEOPLE = ["Alice", "Bruno", "Carmen", "Dmitri", "Esther"];
const THINGS = ["umbrella", "stapler", "newspaper", "teapot", "calculator"];
const TIMES = ["At 9:30", "Just before lunch", "Late in the afternoon"];
const SWAPS = [
  (a: string, b: string) => `${a} swaps with ${b}`,
  (a: string, b: string) => `${a} and ${b} trade what they are holding`,
  (a: string, b: string) => `${a} talks ${b} into an exchange`,
];
const ACTIONS = PEOPLE.map((name) => `${name} has it.`);

const officeUmbrella: Environment = {
  name: "office_umbrella",
  rules: "Five colleagues each hold one thing, and they keep swapping. Read what happens during " +
    "the day, then say who has the thing in question. A correct answer scores one point.",
  defaults: { stopOnWin: false, freshInstances: true },

  *play({ random }) {
    const pile = [...THINGS];
    const held = PEOPLE.map(() => pile.splice(random.int(pile.length), 1)[0]);
    const story = PEOPLE.map((name, i) => `${name} arrives with the ${held[i]}.`);
    for (const time of TIMES) {
      const a = random.int(PEOPLE.length);
      const b = (a + 1 + random.int(PEOPLE.length - 1)) % PEOPLE.length;
      [held[a], held[b]] = [held[b], held[a]];
      story.push(`${time}, ${random.pick(SWAPS)(PEOPLE[a], PEOPLE[b])}.`);
    }
    const owner = random.int(PEOPLE.length);
    story.push(`Who has the ${held[owner]} at the end of the day?`);
    const won = (yield { observation: story.join(" "), actions: ACTIONS }) === ACTIONS[owner];
    return {
      observation: won ? "That is correct." : `No, ${PEOPLE[owner]} has it.`,
      reward: won ? 1 : 0,
      won,
    };
  },

  // The story settles the answer, so a careful reader is always right.
  ceiling({ attempts, stopOnWin, freshInstances }) {
    if (attempts !== 3 || stopOnWin || !freshInstances) return undefined;
    return { reward: [1, 1, 1] };
  },
};

export default officeUmbrella;
