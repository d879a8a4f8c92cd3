// A chest lies under one of 64 squares of an island, and each attempt is a single dig.
// After a miss, a parrot gives the compass direction of the chest.

import type { Environment } from "../../../mod.ts";

const SIZE = 8;
const SQUARES = Array.from({ length: SIZE * SIZE }, (_, n) => ({
  row: Math.floor(n / SIZE) + 1,
  column: n % SIZE + 1,
}));
const ACTIONS = SQUARES.map(({ row, column }) => `Dig at row ${row}, column ${column}.`);

const buriedTreasure: Environment = {
  name: "buried_treasure",
  rules: "Captain Redfern buried a chest on an island that the map divides into 8 rows, numbered " +
    "from north to south, and 8 columns, numbered from west to east. There is time for one hole " +
    "before the tide comes in. If you miss, the captain's parrot tells you which way the chest " +
    'lies: "north-east", for instance, means anywhere both further north and further east.',

  *play({ random }) {
    const chest = random.pick(SQUARES);
    const action = yield { observation: "The tide is out. Where will you dig?", actions: ACTIONS };
    const hole = SQUARES[ACTIONS.indexOf(action)];
    if (hole === chest) {
      return { observation: "Your spade strikes wood. The chest is yours!", reward: 1, won: true };
    }
    const way = [
      ["north", "", "south"][Math.sign(chest.row - hole.row) + 1],
      ["west", "", "east"][Math.sign(chest.column - hole.column) + 1],
    ].filter((word) => word !== "");
    const call = way.length === 1 ? `due ${way[0]}` : way.join("-");
    return {
      observation: `There is nothing but sand. The parrot squawks, "It lies ${call} of here!"`,
      reward: 0,
      won: false,
    };
  },

  // A dig has nine results, so two digs find at most 9 squares, or 3 within one row or column.
  // The first of three digs leaves itself, four lines and four quarters: 1 + 4 × 3 + 4 × 9 = 49.
  // Halving rows and columns 1 to 7 together achieves these counts.
  ceiling({ attempts, stopOnWin, freshInstances }) {
    if (attempts !== 3 || !stopOnWin || freshInstances) return undefined;
    return { reward: [1, 9, 49].map((found) => found / SQUARES.length) };
  },
};

export default buriedTreasure;
