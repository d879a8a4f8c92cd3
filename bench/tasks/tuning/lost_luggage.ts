// A clerk must find a traveller's bag among sixteen, with one question before each guess.
// Questions earn nothing and only gather information.

import type { Environment } from "../../../mod.ts";

const TRAITS = [["large", "small"], ["red", "black"], ["leather", "canvas"], [
  "suitcase",
  "rucksack",
]];
const QUESTIONS = [
  "Ask how big it is.",
  "Ask what colour it is.",
  "Ask what it is made of.",
  "Ask what kind of bag it is.",
];
const BAGS = Array.from({ length: 16 }, (_, n) => TRAITS.map((pair, i) => pair[(n >> i) & 1]));
const TRAVELLERS = ["Mrs. Okafor", "Mr. Lindqvist", "Dr. Rahman", "Professor Bianchi"];
const FOUND = 100;
const WRONG = -25;

const fetchBag = (bag: string[]) => `Fetch the ${bag.join(" ")}.`;

const lostLuggage: Environment = {
  name: "lost_luggage",
  rules: "You work at the lost property desk of Central Station, with 16 different bags in the " +
    "back room. A tired traveller will answer just one question each time before you fetch a " +
    `bag. The right bag earns you ${FOUND} points, and a wrong one loses you ${-WRONG}.`,

  *play({ random }) {
    const bag = random.pick(BAGS);
    const name = random.pick(TRAVELLERS);
    const fetches = BAGS.map(fetchBag);
    let action = yield {
      observation: `${name} is waiting at the desk and says, "Please, I need my bag."`,
      actions: [...QUESTIONS, ...fetches],
    };
    if (QUESTIONS.includes(action)) {
      const trait = QUESTIONS.indexOf(action);
      const answer = trait === 3 ? `a ${bag[trait]}` : bag[trait];
      action = yield { observation: `"It's ${answer}," says ${name}.`, actions: fetches };
    }
    return action === fetchBag(bag)
      ? { observation: `"That's the one!" cries ${name}.`, reward: FOUND, won: true }
      : { observation: `${name} sighs. "No, that isn't mine."`, reward: WRONG, won: false };
  },

  // A question has two answers, and after each a fetch finds one bag or goes on. So k attempts find
  // at most f(k) = 2 (1 + f(k - 1)) bags: 2, 6 and 14. Asking about a new trait each time, one that
  // splits the bags still possible, achieves it.
  ceiling({ attempts, stopOnWin, freshInstances }) {
    if (attempts !== 3 || !stopOnWin || freshInstances) return undefined;
    return { reward: [2, 6, 14].map((bags) => WRONG + (FOUND - WRONG) * bags / BAGS.length) };
  },
};

export default lostLuggage;
