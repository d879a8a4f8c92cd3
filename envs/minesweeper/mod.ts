import { z } from "npm:zod@4.6.7";
import { validate } from "../../util/schema.ts";
import { type Environment, FIRST_HELD_OUT, type Setup } from "../environment.ts";
import { type Board, drawBoard } from "./board.ts";
import { planAttempts } from "./demonstrator.ts";
import { listActions, playBoard, recap, rulesText, vocabulary } from "./game.ts";
import { defaults, presets } from "./settings.ts";
import { solve } from "./solver.ts";

/** With fewer cells or mines there are too few layouts to hold some out. */
const optionsSchema = z.strictObject({
  size: z.int().min(4).max(16).default(6),
  mines: z.int().min(2).default(3),
  clicks: z.int().min(1).max(256).default(7),
}).refine(({ size, mines }) => 2 * mines <= size * size, "mines may fill at most half the board");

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
    defaults: { ...defaults, maxTurns: clicks },
    presets,
    recap,
    vocabulary,
    ceiling: (contest) => solve(rules, contest),
  };
}
