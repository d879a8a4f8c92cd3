/** Finds environments by name, and imports the user's own modules. */

import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { z } from "npm:zod@4.6.7";
import { InputError, messageOf } from "../util/errors.ts";
import { validate } from "../util/schema.ts";
import { didYouMean } from "../util/suggest.ts";
import type { Environment, TextStyle } from "./environment.ts";
import { kuhn } from "./kuhn/mod.ts";
import { tictactoe } from "./tictactoe/mod.ts";

/** An environment's name and its options. */
export type EnvironmentSpec = Readonly<{ name: string } & Record<string, unknown>>;

/** Each gives an environment, or a function from its options to one. The larger load on demand. */
const BUILT_IN = new Map<string, () => unknown>([
  ["tictactoe", (): unknown => tictactoe],
  ["kuhn", (): unknown => kuhn],
  ["sokoban", async (): Promise<unknown> => (await import("./sokoban/mod.ts")).sokoban],
  ["alfworld", async (): Promise<unknown> => (await import("./alfworld/mod.ts")).alfworld],
  ["webshop", async (): Promise<unknown> => (await import("./webshop/mod.ts")).webshop],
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

export function isBuiltInName(name: string): boolean {
  return BUILT_IN.has(name);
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
export async function loadEnvironment({ name, ...options }: EnvironmentSpec): Promise<Environment> {
  if (/^wss?:\/\//.test(name)) {
    return await (await import("./openenv/mod.ts")).openEnv(name, options);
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

export function rulesText({ rules }: Environment, style: TextStyle = "terse"): string {
  return typeof rules === "string" ? rules : rules[style];
}

/** Closes an environment that Rematch made, when the result is disposed of. */
export function closing(env: Environment | undefined): AsyncDisposable {
  return { [Symbol.asyncDispose]: async (): Promise<void> => await env?.close?.() };
}
