import { z } from "npm:zod@4.6.7";
import { validate } from "../../util/schema.ts";
import { type Environment, FIRST_HELD_OUT, type Setup } from "../environment.ts";
import { type Board, drawBoard } from "./board.ts";
import { planAttempts } from "./demonstrator.ts";
import { listActions, playBoard, recap, rulesText, vocabulary } from "./game.ts";
import { solve } from "./solver.ts";

/** With fewer cells or mines there are too few layouts to hold some out. */
const optionsSchema = z.strictObject({
  size: z.int().min(4).max(16).default(6),
  mines: z.int().min(2).default(3),
  clicks: z.int().min(1).max(256).default(7),
}).refine(({ size, mines }) => 2 * mines <= size * size, "mines may fill at most half the board");

/** LaMer's settings for training. Its boards, clicks and rewards are the environment's defaults. */
const lamer = {
  iterations: 300,
  groups: 16,
  groupSize: 8,
  memory: "reflection",
  credit: { rewardScale: 1, stepGamma: 0.95, attemptGamma: 0.6, invalidPenalty: 0.5 },
};

/** Minesweeper as LaMer plays it. docs/minesweeper.md has the rules and the options. */
export function minesweeper(options: z.input<typeof optionsSchema> = {}): Environment {
  const rules = validate(optionsSchema, options, "bad setting: env");
  const { size, mines, clicks } = rules, actions = listActions(size);
  const deal = (
    { instance, random }: Pick<Setup, "instance" | "random">,
  ): { board: Board; firstClick: number } => {
    const board = drawBoard(size, mines, random, instance >= FIRST_HELD_OUT);
    return { board, firstClick: random.pick(board.firstClicks()) };
  };
  return {
    name: "minesweeper",
    rules: rulesText(rules),
    play({ instance, random }) {
      const { board, firstClick } = deal({ instance, random });
      return playBoard(board, firstClick, clicks, actions);
    },
    demonstrate(setup) {
      const { board, firstClick } = deal(setup);
      return planAttempts(board, firstClick, clicks, setup.random)
        ?.map((cells) => cells.map((cell) => actions[cell]));
    },
    // As in LaMer, a reply that names no cell uses up a click.
    defaults: {
      attempts: 3,
      stopOnWin: true,
      maxTurns: clicks,
      iterations: 0,
      builtin: {
        width: 96,
        layers: 4,
        heads: 6,
        kvHeads: 6,
        tokenizer: "clauses",
        tokens: 0,
        search: 0,
      },
      demonstrations: { from: "environment", steps: 1000, batch: 16 },
    },
    presets: { lamer },
    recap,
    vocabulary,
    ceiling: (contest) => solve(rules, contest),
  };
}
