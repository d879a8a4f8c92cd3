// A cook writes down three of nine ingredients, hoping to match a lost recipe.
// The taster says which of them belong, but only the whole recipe is rewarded.

import type { Environment } from "../../../mod.ts";

const PANTRY = [
  "barley",
  "carrots",
  "dill",
  "fennel",
  "garlic",
  "leeks",
  "lentils",
  "paprika",
  "thyme",
];
const PREFIX = "Make the soup with ";
const PRAISE = 8;
const WASTE = -2;

const list = (items: string[]) => new Intl.ListFormat("en-GB").format(items);

const grandmothersSoup: Environment = {
  name: "grandmothers_soup",
  rules: "Grandmother Rosa never wrote down her soup, but it had exactly three ingredients from " +
    `this pantry: ${list(PANTRY)}. Name up to three for the pot, and Uncle Matteo will taste it. ` +
    `Her very recipe is worth ${PRAISE} points, and any other pot loses ${-WASTE}.`,

  *play({ random }) {
    const shelf = [...PANTRY];
    const recipe = [0, 1, 2].map(() => shelf.splice(random.int(shelf.length), 1)[0]);
    const action = yield {
      observation: "The water is coming to the boil. What goes in?",
      actions: [],
      open: { prefix: PREFIX, suffix: ".", words: PANTRY, maxWords: 3 },
    };
    const named = action.toLowerCase().split(/[^a-z]+/).filter((word) => PANTRY.includes(word));
    const pot = [...new Set(named)].slice(0, 3);
    const right = pot.filter((item) => recipe.includes(item));
    const wrong = pot.filter((item) => !recipe.includes(item));
    if (right.length === 3) {
      return { observation: 'Matteo wipes away a tear. "That\'s it!"', reward: PRAISE, won: true };
    }
    const remarks = ["This isn't her soup."];
    if (right.length > 0) remarks.push(`You were right about the ${list(right)}.`);
    if (wrong.length > 0) remarks.push(`Leave out the ${list(wrong)}.`);
    return {
      observation: `Matteo puts down his spoon. "${remarks.join(" ")}"`,
      reward: WASTE,
      won: false,
    };
  },

  // There are 84 recipes, and the last pot finds one for each set of earlier results. One pot has
  // eight results. After none, one, two or three of its ingredients were right, a second pot has at
  // most 8, 7, 4 or 1, which three new ingredients achieve: 8 + 3 × 7 + 3 × 4 + 1 = 42 in all.
  ceiling({ attempts, stopOnWin, freshInstances }) {
    if (attempts !== 3 || !stopOnWin || freshInstances) return undefined;
    return { reward: [1, 8, 42].map((found) => WASTE + (PRAISE - WASTE) * found / 84) };
  },
};

export default grandmothersSoup;
