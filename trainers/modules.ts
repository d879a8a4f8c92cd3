/** Finds environments by name, and imports the user's own modules. */

import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { z } from "npm:zod@4.6.7";
import type { Environment, TextStyle } from "../envs/environment.ts";
import { kuhn } from "../envs/kuhn/mod.ts";
import { tictactoe } from "../envs/tictactoe/mod.ts";
import { InputError, messageOf } from "../errors.ts";
import { didYouMean, validate } from "../files.ts";
import type { Config } from "./config.ts";
import type { SavedConfig } from "./run_folder.ts";

/** Each gives an environment, or a function from its options to one. The larger load on demand. */
const BUILT_IN = new Map<string, () => unknown>([
  ["tictactoe", (): unknown => tictactoe],
  ["kuhn", (): unknown => kuhn],
  ["sokoban", async (): Promise<unknown> => (await import("../envs/sokoban/mod.ts")).sokoban],
  ["alfworld", async (): Promise<unknown> => (await import("../envs/alfworld/mod.ts")).alfworld],
  ["webshop", async (): Promise<unknown> => (await import("../envs/webshop/mod.ts")).webshop],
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
});

/** Whether a run plays one of Rematch's own environments, which its tests have checked. */
export function isBuiltIn({ config, envInCode }: SavedConfig): boolean {
  return !envInCode && BUILT_IN.has(config.env.name);
}

/** Whether another thread may load the environment too: it says so, or is ours and reads no data. */
export function isCopyable(env: Environment, { config, envInCode }: SavedConfig): boolean {
  const { name, data } = config.env;
  if (envInCode) return false;
  // Two copies could not keep to one limit.
  if (isModule(name)) return !!env.copyable && env.concurrency === undefined;
  return ["tictactoe", "kuhn", "sokoban"].includes(name) && data === undefined;
}

export function isModule(name: string): boolean {
  return /^(https?|file):\/\//.test(name) || /\.m?[jt]s$/.test(name);
}

/** A module's URL, which means the same from any working directory. */
export function moduleUrl(name: string, from = "."): string {
  return /^(https?|file):\/\//.test(name) ? name : pathToFileURL(resolve(from, name)).href;
}

export async function importDefault(name: string): Promise<unknown> {
  try {
    return (await import(moduleUrl(name))).default;
  } catch (error) {
    throw new InputError(`cannot import ${name}: ${messageOf(error)}`, { cause: error });
  }
}

export function checkEnvironmentShape(value: unknown, source: string): Environment {
  validate(environmentSchema, value, `${source} is not an environment`);
  return value as Environment;
}

/** A module's default export is an environment, or a function from the options to one. */
export async function loadEnvironment({ name, ...options }: Config["env"]): Promise<Environment> {
  if (/^wss?:\/\//.test(name)) {
    return await (await import("../envs/openenv/mod.ts")).openEnv(name, options);
  }
  const found = await BUILT_IN.get(name)?.() ?? (isModule(name) ? await importDefault(name) : null);
  if (found === null) {
    throw new InputError(
      `unknown environment "${name}"${didYouMean(name, BUILT_IN.keys())}. Name ${
        [...BUILT_IN.keys()].join(", ")
      }, a ws:// server, or the path or URL of a module`,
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

export function rulesOf({ rules }: Environment, style: TextStyle = "terse"): string {
  return typeof rules === "string" ? rules : rules[style];
}

/** The environment of a saved run: the one given, or else the one that its config names. */
export async function environmentOfRun(
  { config, envInCode }: SavedConfig,
  given?: Environment,
): Promise<Environment> {
  if (given) return checkEnvironmentShape(given, "env");
  if (!envInCode) return await loadEnvironment(config.env);
  throw new InputError(
    `the run's environment "${config.env.name}" was an object in a program: pass it again as the env option`,
  );
}

/** Closes an environment that Rematch made, when the result is disposed of. */
export function closing(env: Environment | undefined): AsyncDisposable {
  return { [Symbol.asyncDispose]: async (): Promise<void> => await env?.close?.() };
}
