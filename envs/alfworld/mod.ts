/** ALFWorld's household tasks, played from the original game files. docs/alfworld.md describes it. */

import { z } from "npm:zod@4.6.7";
import { Cache } from "../../util/cache.ts";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import { requireData } from "../data_folder.ts";
import {
  type Environment,
  FIRST_HELD_OUT,
  type Outcome,
  type Setup,
  type Turn,
} from "../environment.ts";
import { styleOf, viewSchema } from "../view.ts";
import { findGames, isFolder, SPLITS, TASK_TYPES } from "./catalogue.ts";
import { plan, planAttempts, walkthrough } from "./expert.ts";
import { compileGame, type Game } from "./game.ts";
import { readGameFile } from "./game_file.ts";
import { shuffleNames, withNewTask } from "./new_tasks.ts";
import { defaults, MAX_TURNS, presets } from "./settings.ts";
import { recap, TERSE_WORDS, TerseView } from "./terse.ts";

const MAX_LOADED_GAMES = 1024;
/** The number of training games below which a model learns each game's answer by heart. */
const FEW_GAMES = 1000;
/** The numbers in entities' names. Real rooms use about the first half. */
const NUMBERS = Array.from({ length: 50 }, (_, index) => String(index + 1));

const optionsSchema = z.strictObject({
  data: z.string().min(1).optional(),
  view: viewSchema.default("original"),
  trainSplits: z.array(z.enum(SPLITS)).min(1).default(["train", "valid_train", "valid_seen"]),
  split: z.enum(SPLITS).default("valid_unseen"),
  taskTypes: z.array(z.enum(TASK_TYPES)).min(1).default([...TASK_TYPES]),
  newTasks: z.boolean().optional(),
  demonstrator: z.enum(["search", "walkthrough"]).default("search"),
}).refine(({ trainSplits, split }) => !trainSplits.includes(split), {
  path: ["split"],
  message:
    "a split that is trained on cannot be evaluated: train with env.trainSplits set to others",
});

/** The `env` settings of ALFWorld. */
export type AlfworldOptions = z.input<typeof optionsSchema>;

type GameMaker = (setup: Pick<Setup, "instance" | "random" | "text">) => Promise<Game>;

const rules = {
  terse: "house",
  full: "You are in a household, and have a task to do. Each turn, give one command. Things may " +
    "be inside closed receptacles, and you can carry one object at a time. A sinkbasin cleans, a " +
    "microwave heats and a fridge cools. In a new attempt everything is back where it was.",
};

export async function alfworld(options: AlfworldOptions = {}): Promise<Environment> {
  const settings = validate(optionsSchema, options, "bad ALFWorld option"), { view } = settings;
  const data = settings.data ?? await requireData("alfworld");
  const { training, evaluation } = await isFolder(data)
    ? await findGames(data, settings)
    : { training: [data], evaluation: [data] };

  const files = new Cache<string, Promise<Game>>(MAX_LOADED_GAMES);
  const load = (path: string): Promise<Game> =>
    files.get(path, async () => compileGame(await readGameFile(path), path));
  const original = (instance: number): Promise<Game> => {
    const heldOut = instance >= FIRST_HELD_OUT, paths = heldOut ? evaluation : training;
    if (paths.length > 0) return load(paths[instance % FIRST_HELD_OUT % paths.length]);
    throw new InputError(
      heldOut
        ? `${data} has no games in ${settings.split}: set env.split`
        : `${data} has no games in ${
          settings.trainSplits.join(", ")
        }: set env.trainSplits, or name one game's file`,
    );
  };
  const { newTasks = training.length > 1 && training.length < FEW_GAMES } = settings;
  const makeGame: GameMaker = async ({ instance, random, text }) => {
    const game = await original(instance);
    if (!newTasks || instance < training.length || instance >= FIRST_HELD_OUT) return game;
    const template = await original(random.int(training.length));
    const made = withNewTask(game, template, random) ?? withNewTask(game, game, random);
    // A pretrained model knows what the names mean, so they stay right for it.
    return made && text === "terse" ? shuffleNames(made, random) : made ?? game;
  };
  const games = new Cache<string, Promise<Game>>(MAX_LOADED_GAMES);
  const kinds = Object.values((await load(training[0] ?? evaluation[0])).declaredKinds()).flat();

  return {
    name: "alfworld",
    rules: view === "original" ? rules.full : rules,
    async *play(setup) {
      const game = await games.get(keyOf(setup), () => makeGame(setup));
      return yield* (styleOf(view, setup.text) === "full" ? playInFull(game) : playTersely(game));
    },
    async demonstrate(setup) {
      const { random, text } = setup, style = styleOf(view, text);
      // A cached game would leave `random` in another state, and so change the search.
      const game = await makeGame(setup);
      games.get(keyOf(setup), () => Promise.resolve(game));
      if (settings.demonstrator === "walkthrough") return walkthrough(game)?.[style];
      // Several attempts would outgrow a pretrained model's context.
      if (text === "full") return plan(game, random)?.full;
      return planAttempts(game, random, MAX_TURNS)?.map((attempt) => attempt[style]);
    },
    vocabulary: () =>
      view === "summary"
        ? [...TERSE_WORDS, ...NUMBERS, ...kinds]
        : NUMBERS.slice(0, 3).flatMap((number) => kinds.map((kind) => `${kind} ${number}`)),
    recap: view === "summary" ? recap : undefined,
    defaults: defaults[view],
    presets,
  };
}

function keyOf({ instance, text }: Pick<Setup, "instance" | "text">): string {
  return `${instance} ${text}`;
}

function victory(observation: string): Outcome {
  return { observation, reward: 1, won: true };
}

function* playInFull(game: Game): Generator<Turn, Outcome, string> {
  let position = game.start;
  for (let observation = ""; !position.won; observation = position.text) {
    const { commands: actions } = position, task = game.start.text;
    const command = yield { task, observation, actions, lenient: true, state: position.state };
    position = game.step(position, command);
  }
  return victory(position.text);
}

function* playTersely(game: Game): Generator<Turn, Outcome, string> {
  const view = new TerseView(game);
  while (!view.position.won) {
    const { task, observation, commands, position, faced = "" } = view;
    const state = `${faced} ${position.state}`;
    view.act(yield { task, observation, actions: [...commands.keys()], state });
  }
  return victory("won");
}
