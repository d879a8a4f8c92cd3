/** Settings under dotted keys, as `--set` takes them. */

import { isPartialConfig, overlay, type PartialConfig } from "../../trainers/config/overlay.ts";
import { configSchema } from "../../trainers/config/schema.ts";
import { InputError } from "../../util/errors.ts";
import { listSchemaKeys, MAX_NESTING } from "../../util/schema.ts";
import { redact } from "../../util/secrets.ts";
import { didYouMean } from "../../util/suggest.ts";
import { parseJsonc, parseToml } from "./syntax.ts";

/** Spells out `env = "kuhn"`, so that other keys of `env` can join it. */
export function withEnvSection(settings: PartialConfig): PartialConfig {
  return typeof settings.env === "string" ? { ...settings, env: { name: settings.env } } : settings;
}

/** The parts of a dotted key. An opponent's name may hold dots of its own, as a module's does. */
export function splitKey(key: string): string[] {
  return key.startsWith("opponents.") ? key.split(/\.(.*)/s, 2) : key.split(".");
}

/** The settings after one `--set KEY=VALUE`. */
export function assign(settings: PartialConfig, assignment: string): PartialConfig {
  const [key, value] = assignment.split(/=(.*)/s).map((part) => part.trim());
  const path = splitKey(key);
  if (value === undefined || path.includes("") || path.length > MAX_NESTING) {
    // What follows the key is not repeated, as it may be a secret.
    const start = assignment.replace(/(?<=[=:\s]).+/s, "…");
    throw new InputError(`--set takes KEY=VALUE, such as update.entropy=0.2, not "${start}"`);
  }
  return withSetting(settings, key, parseValue(value, `--set ${redact(key)}`));
}

/** The settings with a value at a dotted key. */
export function withSetting(settings: PartialConfig, key: string, value: unknown): PartialConfig {
  return key === "env"
    ? overlay(settings, withEnvSection({ env: value }))
    : setAt(settings, splitKey(key), value);
}

/** The flags that give settings. Any other key is a setting's own name. */
export interface SettingFlags {
  set?: string[];
  env?: string;
  data?: string;
}

/** A config file's settings, under `--set`, under the other flags. */
export function applyFlags(
  fromFile: PartialConfig,
  { set = [], env: name, data, ...flags }: SettingFlags,
): PartialConfig {
  let settings = set.reduce(assign, fromFile);
  if (name) settings = overlay(settings, { env: { name } });
  if (data) settings = overlay(settings, { env: { data } });
  checkSettingNames(settings);
  return overlay(settings, flags);
}

/** The options of the environment that `--set` and `--data` give to a command that does not train. */
export function readEnvOptions(
  command: string,
  { set = [], data }: { set?: string[]; data?: string },
): PartialConfig {
  const { env = {}, ...others } = set.reduce(assign, {});
  if (!isPartialConfig(env) || Object.keys(others).length > 0) {
    throw new InputError(
      `${command} --set changes only options of the environment, such as env.boxes=3`,
    );
  }
  return overlay(env, { data });
}

function setAt(
  layer: PartialConfig,
  [key, ...rest]: readonly string[],
  value: unknown,
): PartialConfig {
  if (rest.length === 0) return overlay(layer, { [key]: value });
  const section = Object.hasOwn(layer, key) && isPartialConfig(layer[key]) ? layer[key] : {};
  return { ...layer, [key]: setAt(section, rest, value) };
}

/** Reads a value as JSON, else as TOML, else as plain text. */
export function parseValue(text: string, source: string): unknown {
  const readers = [
    (): unknown => parseJsonc(text, source),
    (): unknown => parseToml(`value = ${text}`, source).value,
  ];
  const faults: InputError[] = [];
  for (const read of readers) {
    try {
      const value = read();
      // No setting is a date, but a folder may be named like one.
      return value instanceof Date ? text : value;
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      faults.push(error);
    }
  }
  // A shell turns ["first"] into [first].
  const bareList = /^\[([^[\]{}"']+)\]$/.exec(text);
  if (bareList) return bareList[1].split(",").map((item) => parseValue(item.trim(), source));
  if (/^[[{]/.test(text)) throw faults[0];
  return text;
}

/** Refuses what `train` would take for one of its other options, such as `out` or `signal`. */
export function checkSettingNames(settings: PartialConfig): void {
  const unknown = Object.keys(settings).find((key) => !Object.hasOwn(configSchema.shape, key));
  if (unknown === "sweep") {
    throw new InputError("a config with a sweep section is for deno task sweep");
  }
  if (unknown !== undefined) {
    const keys = listSchemaKeys(configSchema);
    const hint = keys.includes(unknown)
      ? " (in a file, nest it in its section)"
      : didYouMean(unknown, keys);
    throw new InputError(`there is no setting "${unknown}"${hint}: train --help lists them all`);
  }
}
