import { z } from "npm:zod@4.6.7";
import { Cache } from "../../util/cache.ts";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import { type Environment, FIRST_HELD_OUT, type Setup } from "../environment.ts";
import { viewSchema } from "../view.ts";
import { Collection } from "./collection.ts";
import { MAX_MOVES_PER_TURN, playLevel, rulesText, vocabulary } from "./game.ts";
import { generate } from "./generator.ts";
import { type Level, MOVES } from "./level.ts";
import { defaults, presets } from "./settings.ts";
import { Solver } from "./solver.ts";

/** The most that the `maxTurns` setting allows. */
const MAX_TURNS = 4096;
const MAX_CACHED_LEVELS = 4096;
const DEMONSTRATION_BUDGET = 200_000;
const GENERATOR_OPTIONS = ["width", "height", "boxes", "minMoves"] as const;

const side = z.int().min(4).max(32).optional();
const optionsSchema = z.strictObject({
  data: z.string().min(1).optional(),
  view: viewSchema.optional(),
  width: side,
  height: side,
  boxes: z.int().min(1).max(32).optional(),
  minMoves: z.int().min(1).max(MAX_TURNS).optional(),
  maxMoves: z.int().min(1).max(MAX_TURNS).optional(),
  movesPerTurn: z.int().min(1).max(MAX_MOVES_PER_TURN).optional(),
}).refine(
  (options) => !options.data || GENERATOR_OPTIONS.every((key) => options[key] === undefined),
  `${GENERATOR_OPTIONS.join(", ")} shape generated levels, so they cannot be set with data`,
);

/** Sokoban on generated levels, or on those of a file or folder. docs/sokoban.md has the options. */
export async function sokoban(given: z.input<typeof optionsSchema> = {}): Promise<Environment> {
  const options = validate(optionsSchema, given, "bad setting: env");
  const { data, width = 6, height = 6, boxes = 2, minMoves = 5, movesPerTurn } = options;
  const isSmall = !data && width * height <= 36;
  // A larger room has too many different rows for each to be a token.
  const { view = isSmall ? "original" : "summary" } = options;
  // The paper's limit for its rooms, and gym-sokoban's for larger ones.
  const maxMoves = options.maxMoves ?? (data ? Infinity : isSmall ? 21 : 120);
  const rules = {
    view,
    maxMoves,
    movesPerTurn: { terse: movesPerTurn ?? 1, full: movesPerTurn ?? 3 },
  };
  if (!data && minMoves > maxMoves) {
    throw new InputError(`env.minMoves is ${minMoves}, but env.maxMoves is ${maxMoves}`);
  }
  const recipe = { width, height, boxes, minMoves, maxMoves };
  const collection = data ? await Collection.load(data) : undefined;

  // A group's rollouts and attempts all replay one level, and meet the same dead ends.
  const levels = new Cache<number, { level: Level; solver: Solver }>(MAX_CACHED_LEVELS);
  const open = ({ instance, random }: Pick<Setup, "instance" | "random">) =>
    levels.get(instance, () => {
      const heldOut = instance >= FIRST_HELD_OUT;
      const level = collection?.level(instance, random, heldOut) ??
        generate(recipe, random, heldOut);
      return { level, solver: new Solver(level.room) };
    });

  const maxTurns = Math.min(maxMoves, MAX_TURNS);
  return {
    name: "sokoban",
    rules: rulesText(rules),
    play(setup) {
      const { level, solver } = open(setup);
      return playLevel(level, solver, rules, setup.text);
    },
    defaults: { ...defaults[view], maxTurns },
    presets: presets(Math.ceil(maxTurns / rules.movesPerTurn.terse)),
    vocabulary: () => vocabulary(view),
    demonstrate(setup) {
      const { level, solver } = open(setup);
      const search = (greed: number): readonly number[] | undefined => {
        const budget = DEMONSTRATION_BUDGET / level.start.boxes.length;
        const verdict = solver.solve(level.start, { budget, maxMoves, greed });
        return typeof verdict === "string" ? undefined : verdict;
      };
      const moves = (search(1) ?? search(8) ?? level.solution)?.map((move) => MOVES[move]);
      const size = rules.movesPerTurn[setup.text];
      return moves && Array.from(
        { length: Math.ceil(moves.length / size) },
        (_, turn) => moves.slice(turn * size, (turn + 1) * size).join(" "),
      );
    },
  };
}
