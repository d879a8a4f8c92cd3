/** An environment that runs in Python: a library's, or the user's own file. See docs/python.md. */

import { basename } from "node:path";
import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import type {
  Ceiling,
  Environment,
  Opponent,
  Outcome,
  Play,
  Random,
  Setup,
  Turn,
} from "../environment.ts";
import { randomNumbers } from "../numeric_actions.ts";
import { withoutArguments } from "../opponents.ts";
import gym from "./gym_env.py" with { type: "text" };
import openspiel from "./openspiel_env.py" with { type: "text" };
import { PythonProcess } from "./process.ts";
import textarena from "./textarena_env.py" with { type: "text" };

type Options = Readonly<Record<string, unknown>>;

/** Each library is wrapped by a file that is written as a user's would be. */
const WRAPPERS: Readonly<Record<string, string>> = { openspiel, textarena, gym };

const table = z.record(z.string(), z.unknown());
const factsSchema = z.object({
  name: z.string().min(1).optional(),
  rules: z.union([z.string(), z.object({ terse: z.string(), full: z.string() })]).default(""),
  defaults: table.optional(),
  presets: z.record(z.string(), table).optional(),
  concurrency: z.int().min(1).optional(),
  copyable: z.boolean().optional(),
  slow: z.boolean().default(true),
  freeText: z.string().optional(),
  heldOutInstances: z.int().min(1).optional(),
  opponents: z.array(z.string()).optional(),
});

/** Loads a name such as `openspiel:leduc_poker`. */
export async function libraryEnvironment(name: string, options: Options): Promise<Environment> {
  const [library, game] = name.split(/:(.*)/s);
  const python = await PythonProcess.load(`<${library}>`, { source: WRAPPERS[library] });
  return { ...await create(python, game, [game], options), copyable: true };
}

export async function fileEnvironment(path: string, options: Options): Promise<Environment> {
  return await create(await PythonProcess.load(path, {}), basename(path, ".py"), [], options);
}

async function create(
  python: PythonProcess,
  name: string,
  args: readonly string[],
  options: Options,
): Promise<Environment> {
  await using unlessCreated = new AsyncDisposableStack();
  unlessCreated.defer(() => python.close());
  const [, described] = await python.call("create", args, options);
  const { opponents, ...facts } = validate(factsSchema, described, "it is not an environment");
  unlessCreated.move();
  const remote = new RemoteEnvironment(python);
  return {
    name,
    ...facts,
    play: (setup) => remote.play(setup),
    opponents: opponents && {
      ...opponents.length === 0 && randomOnly(facts.freeText),
      ...Object.fromEntries(
        opponents.map((kind) => [kind, (argument?: string) => remote.opponent(kind, argument)]),
      ),
    },
    async ceiling({ population, random: _random, signal: _signal, ...terms }) {
      const weights = population.map(({ name, weight }) => ({ name, weight }));
      const [, ceiling] = await python.call("ceiling", { ...terms, population: weights });
      return ceiling as Ceiling ?? undefined;
    },
    close: () => python.close(),
  };
}

function randomChoice({ actions, numbers }: Turn, random: Random): string {
  return actions[random.int(actions.length + (numbers ? 1 : 0))] ?? randomNumbers(numbers!, random);
}

/** The opponents of a two-player game that has none of its own. */
function randomOnly(freeText: string | undefined): Environment["opponents"] {
  if (freeText === undefined) return withoutArguments({ random: randomChoice });
  return {
    random(): never {
      throw new InputError(`it has no actions to pick from. ${freeText}, or name your own module`);
    },
  };
}

export function drawSeed(random: Random): number {
  return random.int(2 ** 32);
}

/** The attempts and the opponents in one Python process. */
class RemoteEnvironment {
  #opened = 0;
  /** The attempt that waits at each of the opponents' turns. */
  readonly #waiting = new WeakMap<Turn, number>();

  constructor(private readonly python: PythonProcess) {}

  async *play({ instance, attempt, text, seat, dice, opponent }: Setup): Play {
    const { python } = this, key = this.#opened++;
    let reply = python.call("open", key, instance, attempt, text, seat, drawSeed(dice));
    let step = 0, isOver = false;
    try {
      for (;;) {
        const [kind, value] = await reply;
        if ((isOver = kind === "outcome")) return value as Outcome;
        const turn = value as Turn;
        if (kind === "opponent") this.#waiting.set(turn, key);
        const action = kind === "opponent" ? await opponent(turn) : (step++, yield turn);
        reply = python.call("step", key, step, action);
      }
    } finally {
      if (!isOver && python.isRunning) await python.call("abandon", key);
    }
  }

  async opponent(kind: string, argument: string | undefined): Promise<Opponent> {
    const { python } = this, parts = argument === undefined ? [kind] : [kind, argument];
    const name = parts.join(":");
    await python.call("create_opponent", name, ...parts);
    return async (turn, random, history) => {
      const key = this.#waiting.get(turn);
      return (await python.call("ask_opponent", name, key, drawSeed(random), history))[1] as string;
    };
  }
}
