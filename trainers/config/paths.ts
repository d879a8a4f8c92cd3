/** The settings that name a file, a module or a server: where they point, and how they are saved. */

import { statSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, posix, relative, resolve, sep } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { concealUrl, isModule, isServer } from "../../envs/modules.ts";
import { concealEnvironment } from "../../envs/registry.ts";
import { isModelId } from "../../models/hf/hub.ts";
import { InputError } from "../../util/errors.ts";
import { expandVariables, hasVariable } from "../../util/secrets.ts";
import { isPartialConfig, type PartialConfig } from "./overlay.ts";

/** An opponent `run:FOLDER` is another run's agent. */
export const RUN_PREFIX = "run:";

/** The one value of `env.data` that is a name, not a path. */
export const NAMED_DATA = "boxoban";

/** What a value names, where relative paths start at `from`. A `name` is no path and is left alone. */
type Classify = (value: string, from: string) => "name" | "file" | "module" | "run";

const moduleOrName: Classify = (value) => isModule(value) ? "module" : "name";
const fileUnless = (name: string): Classify => (value) => value === name ? "name" : "file";
const opponent: Classify = (value, from) =>
  value.startsWith(RUN_PREFIX) ? "run" : moduleOrName(value, from);
const model: Classify = (value, from) =>
  /^\w.*\//.test(value) && isModelId(value.split("@")[0]) && !isThere(resolve(from, value))
    ? "name"
    : "file";

/** Every setting that may hold a path, by its dotted key. `*` stands for the keys of a table. */
const PATH_SETTINGS: Readonly<Record<string, Classify>> = {
  "env.name": moduleOrName,
  "env.data": fileUnless(NAMED_DATA),
  "env.reward": moduleOrName,
  "method": moduleOrName,
  "loss": moduleOrName,
  "onRollouts": moduleOrName,
  "model": model,
  "adapter": () => "file",
  "demonstrations.from": fileUnless("environment"),
  "opponents.*": opponent,
  "evaluation.opponent": opponent,
  "evaluation.opponent.*": opponent,
};

function isThere(path: string): boolean {
  try {
    return !!statSync(path);
  } catch {
    return false;
  }
}

/** Whether a resolved setting names a local file, module or run that exists. */
export function isStillThere(value: string): boolean {
  const path = value.startsWith("file:") ? fileURLToPath(value) : value.replace(RUN_PREFIX, "");
  return isAbsolute(path) && isThere(path);
}

/** Copies settings, with `change` applied to each value of {@link PATH_SETTINGS} that is a text. */
export function mapPathSettings<T extends PartialConfig>(
  settings: T,
  change: (value: string, key: string) => string,
): T {
  const visit = (value: unknown, [first, ...rest]: string[], key: string): unknown => {
    if (first === undefined) return typeof value === "string" && value ? change(value, key) : value;
    if (!isPartialConfig(value)) return value;
    if (first === "*") {
      return Object.fromEntries(Object.entries(value).map(([name, x]) => [change(name, key), x]));
    }
    return first in value ? { ...value, [first]: visit(value[first], rest, key) } : value;
  };
  const keys = Object.keys(PATH_SETTINGS);
  return keys.reduce((result, key) => visit(result, key.split("."), key) as T, settings);
}

/** Applies `change` to each local path. A module's absolute path is written as a URL. */
function mapPaths<T extends PartialConfig>(
  settings: T,
  from: string,
  change: (path: string, key: string) => string,
): T {
  return mapPathSettings(settings, (value, key) => {
    const kind = PATH_SETTINGS[key](value, from);
    if (kind === "name") return value;
    if (kind === "file") return change(value, key);
    if (kind === "run") return RUN_PREFIX + change(value.slice(RUN_PREFIX.length), key);
    // A variable may hold a URL with a password, so it is expanded only for the import.
    const isFileUrl = /^file:\/\/\/[^?#]*\.(m?[jt]s|py)$/.test(value);
    if (hasVariable(value) || (value.includes("://") && !isFileUrl)) return value;
    const path = change(isFileUrl ? fileURLToPath(value) : value, key);
    return isAbsolute(path) ? pathToFileURL(path).href : path;
  });
}

/**
 * Makes every path absolute, so that the settings mean the same from any working directory. A path
 * that leads nowhere from `from` starts at `fallback` instead, if it leads somewhere from there.
 */
export function resolvePaths<T extends PartialConfig>(settings: T, from = ".", fallback = from): T {
  return mapPaths(settings, from, (written, key) => {
    // TOML and JSON both read the backslash of "data\new" as an escape.
    if (/\p{Cc}/u.test(written) && !isThere(resolve(from, written))) {
      throw new InputError(`in the path ${JSON.stringify(written)}, write / for each \\`);
    }
    const path = expandVariables(written, key, { areSecret: false }).replace(
      /^~(?=[\\/])/,
      homedir,
    );
    const places = [resolve(from, path), resolve(fallback, path)];
    return from === fallback ? places[0] : places.find(isThere) ?? places[0];
  });
}

/** Makes absolute paths relative to `folder`, so that they hold if a project is moved or copied. */
export function relativizePaths<T extends PartialConfig>(settings: T, folder: string): T {
  return mapPaths(settings, folder, (path) => {
    const steps = relative(folder, path).replaceAll(sep, "/");
    // On Windows there is no relative path to another drive.
    return isAbsolute(steps) || steps.startsWith("../") ? steps : `./${steps}`;
  });
}

/** Swaps the secrets in the environment's options and in every URL for variables. */
export function concealSettings<T extends PartialConfig>(settings: T): T {
  const safe = mapPathSettings(settings, concealUrl);
  return isPartialConfig(safe.env) ? { ...safe, env: concealEnvironment(safe.env) } : safe;
}

/** Whether an environment or an opponent is not built in: a module, a server or a run. */
export function isOutside(name: string): boolean {
  return isModule(name) || isServer(name) || name.startsWith(RUN_PREFIX) || hasVariable(name);
}

/** A name without the folders or the address that differ between machines. */
export function portableName(name: string): string {
  if (!isOutside(name) && !isAbsolute(name)) return name;
  const path = name.replace(/[?#].*/s, "").replaceAll("\\", "/");
  return (name.startsWith(RUN_PREFIX) ? RUN_PREFIX : "") + posix.basename(path).replace(/.*@/, "");
}
