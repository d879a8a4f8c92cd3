// Ten regulars visit a café three times a day, in no fixed order. Each has a favourite drink and
// tips only when served it.

import type { Environment } from "../../../mod.ts";

const REGULARS = [
  "Amara",
  "Boris",
  "Chloe",
  "Dev",
  "Elena",
  "Farid",
  "Greta",
  "Hugo",
  "Ines",
  "Jun",
];
const DRINKS = ["espresso", "latte", "green tea", "cocoa", "lemonade", "cider", "chai", "mocha"];
const ACTIONS = DRINKS.map((drink) => `Serve the ${drink}.`);
const ENTRANCES = ["walks in", "comes up to the counter", "is next in line", "hurries in"];
const VISITS = 3;

const cornerCafe: Environment = {
  name: "corner_cafe",
  rules:
    "You are the new barista at the Corner Café, where ten regulars each come in three times " +
    'a day and ask for "the usual". Nobody has told you what that is, and several may like the ' +
    "same thing. The right drink earns a tip of $1 to $3, and the wrong one earns nothing.",
  defaults: { stopOnWin: false },

  *play({ random, dice }) {
    const usual = new Map(REGULARS.map((name) => [name, random.pick(ACTIONS)]));
    const queue = REGULARS.flatMap((name) => Array<string>(VISITS).fill(name));
    let news = "You unlock the door.";
    let reward = 0;
    let pleased = 0;
    while (queue.length > 0) {
      const [name] = queue.splice(dice.int(queue.length), 1);
      const observation = `${news} ${name} ${dice.pick(ENTRANCES)}.`;
      const right = (yield { observation, actions: ACTIONS, reward }) === usual.get(name);
      reward = right ? 1 + dice.int(3) : 0;
      news = right ? `${name} smiles and leaves $${reward}.` : `${name} frowns and leaves no tip.`;
      if (right) pleased++;
    }
    return {
      observation: `${news} At closing time, you have got ${pleased} of the 30 orders right.`,
      reward,
      won: pleased >= 20,
    };
  },

  // A visit tests one drink, so a regular's nth visit goes right with a chance of at most n/8,
  // which trying the drinks in turn achieves. The mean tip is $2.
  ceiling({ attempts, stopOnWin, freshInstances }) {
    if (attempts !== 3 || stopOnWin || freshInstances) return undefined;
    const day = (earlier: number) =>
      [1, 2, 3].reduce((sum, n) => sum + Math.min(1, (earlier * VISITS + n) / DRINKS.length), 0);
    return { reward: [0, 1, 2].map((earlier) => 2 * REGULARS.length * day(earlier)) };
  },
};

export default cornerCafe;
