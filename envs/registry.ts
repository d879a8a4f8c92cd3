/** Finds environments and opponents by name. */

import { z } from "npm:zod@4.6.7";
import { InputError, messageOf } from "../util/errors.ts";
import { checkNesting, validate } from "../util/schema.ts";
import { concealSecrets, expandVariables, redactErrors } from "../util/secrets.ts";
import { didYouMean } from "../util/suggest.ts";
import type { Environment, Opponent, TextStyle } from "./environment.ts";
import { kuhn } from "./kuhn/mod.ts";
import {
  concealUrl,
  importDefault,
  isModule,
  isPython,
  isServer,
  pythonPath,
  secretsOwner,
} from "./modules.ts";
import { tictactoe } from "./tictactoe/mod.ts";

/** An environment's name and its options. */
export type EnvironmentSpec = Readonly<{ name: string } & Record<string, unknown>>;

/** Loaders of the built-in environments. Each gives an environment, or a function that makes one. */
const BUILT_IN = new Map<string, () => unknown>([
  ["tictactoe", (): unknown => tictactoe],
  ["kuhn", (): unknown => kuhn],
  ["sokoban", async (): Promise<unknown> => (await import("./sokoban/mod.ts")).sokoban],
  ["minesweeper", async (): Promise<unknown> => (await import("./minesweeper/mod.ts")).minesweeper],
  ["alfworld", async (): Promise<unknown> => (await import("./alfworld/mod.ts")).alfworld],
  ["webshop", async (): Promise<unknown> => (await import("./webshop/mod.ts")).webshop],
  ["dataset", async (): Promise<unknown> => (await import("./dataset/mod.ts")).dataset],
]);

const callable = z.custom((value) => typeof value === "function", "expected a function");
const environmentSchema = z.object({
  name: z.string().min(1),
  rules: z.union(
    [z.string(), z.object({ terse: z.string(), full: z.string() })],
    "expected text, or { terse, full }",
  ),
  play: callable,
  opponents: z.record(z.string(), callable).optional(),
  copyable: z.boolean().optional(),
  slow: z.boolean().optional(),
  freeText: z.string().optional(),
  heldOutInstances: z.int().min(1).optional(),
});

export function isBuiltInName(name: string): boolean {
  return BUILT_IN.has(name);
}

/** Whether a name is that of a Python library's game, such as `gym:Taxi-v4`. */
export function isLibraryGame(name: string): boolean {
  return /^(openspiel|textarena|gym):/.test(name);
}

/** A text with each module's URL in it concealed. Run folders of format 1 name opponents in clear. */
export function concealUrlsIn(text: string): string {
  return text.replace(/https?:\/\/[^\s"]+/g, concealUrl);
}

/** An environment's name and options, with variables in place of their secrets. */
export function concealEnvironment<T extends Readonly<Record<string, unknown>>>(spec: T): T {
  checkNesting(spec, "env");
  return concealSecrets(spec, secretsOwner(String(spec.name)));
}

export function checkEnvironmentShape(value: unknown, source: string): Environment {
  validate(environmentSchema, value, `${source} is not an environment`);
  return value as Environment;
}

/** Makes an environment from its name and options, which may hold variables. */
export function loadEnvironment(spec: EnvironmentSpec): Promise<Environment> {
  // Concealing makes the secrets that were given in clear known, so that no error repeats them.
  return redactErrors(async () => await create(concealEnvironment(spec)));
}

/** A module's default export is an environment, or a function from the options to one. */
async function create(spec: EnvironmentSpec): Promise<Environment> {
  const { name, ...options } = expandVariables(spec, "env");
  if (isServer(name)) {
    return await (await import("./openenv/mod.ts")).openEnv(name, options);
  }
  if (isLibraryGame(name) || isPython(name)) return await createInPython(name, options);
  const found = await BUILT_IN.get(name)?.() ??
    (isModule(name) ? await importDefault(spec.name) : null);
  if (found === null) {
    throw new InputError(
      `unknown environment "${name}"${didYouMean(name, BUILT_IN.keys())}. Name ${
        [...BUILT_IN.keys()].join(", ")
      }, openspiel:GAME, textarena:GAME, gym:ID, a ws:// server, or the path or URL of a module`,
    );
  }
  if (typeof found !== "function") {
    const [unused] = Object.keys(options);
    if (unused) throw new InputError(`${name} takes no options, but env.${unused} is set`);
    return checkEnvironmentShape(found, `the default export of ${name}`);
  }
  try {
    return checkEnvironmentShape(await found(options), "what it returned");
  } catch (error) {
    if (error instanceof InputError) throw error;
    throw new InputError(`${name} failed to start: ${messageOf(error)}`, { cause: error });
  }
}

async function createInPython(
  name: string,
  options: Readonly<Record<string, unknown>>,
): Promise<Environment> {
  const { fileEnvironment, libraryEnvironment } = await import("./python/mod.ts");
  const path = isLibraryGame(name) ? undefined : await pythonPath(name);
  try {
    return await (path ? fileEnvironment(path, options) : libraryEnvironment(name, options));
  } catch (error) {
    throw new InputError(`cannot use ${path ?? name}: ${messageOf(error)}`, { cause: error });
  }
}

export function rulesText({ rules }: Environment, style: TextStyle = "terse"): string {
  return typeof rules === "string" ? rules : rules[style];
}

/** Closes an environment that Rematch made, when the result is disposed of. */
export function closing(env: Environment | undefined): AsyncDisposable {
  return { [Symbol.asyncDispose]: async (): Promise<void> => await env?.close?.() };
}

/** Loads one of the environment's own opponents, or a module's. */
export async function loadScript(env: Environment, name: string): Promise<Opponent> {
  if (isPython(name)) {
    return await (await import("./python/functions.ts")).fileOpponent(await pythonPath(name));
  }
  if (isModule(name)) {
    const script = await importDefault(name);
    if (typeof script !== "function") {
      throw new InputError(`the default export of ${name} is not an opponent function`);
    }
    return script as Opponent;
  }
  const [kind, argument] = name.split(/:(.*)/s), opponents = env.opponents ?? {};
  if (!Object.hasOwn(opponents, kind)) {
    throw new InputError(
      `${env.name} has no opponent "${kind}"${didYouMean(kind, Object.keys(opponents))}. Name ${
        Object.keys(opponents).join(", ")
      }, run:FOLDER or a module`,
    );
  }
  try {
    return await opponents[kind](argument);
  } catch (error) {
    throw new InputError(`bad opponent "${name}": ${messageOf(error)}`, { cause: error });
  }
}
