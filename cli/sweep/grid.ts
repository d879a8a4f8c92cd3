/** The grid of a sweep: its variants, from a config's `sweep` section and from `--vary`. */

import { dirname } from "node:path";
import { z } from "npm:zod@4.6.7";
import { isPartialConfig, overlay, type PartialConfig } from "../../trainers/config/overlay.ts";
import { resolvePaths } from "../../trainers/config/paths.ts";
import { InputError } from "../../util/errors.ts";
import { MAX_NESTING, validate } from "../../util/schema.ts";
import { redact } from "../../util/secrets.ts";
import { readConfigFile } from "../config/config_file.ts";
import {
  applyFlags,
  parseValue,
  type SettingFlags,
  splitKey,
  withEnvSection,
  withSetting,
} from "../config/settings.ts";

export const MAX_RUNS = 1000;
export const DEFAULT_SEEDS = 3;
export const seedCount = z.int().min(1).max(MAX_RUNS);

/** A quoted text, or any one character. */
const TOKEN = /(?<![\p{L}\p{N}])(?:"(?:\\.|[^"\\])*"|'[^']*')|./gsu;

const table = z.custom<PartialConfig>(isPartialConfig, "expected a table");
const sectionSchema = z.strictObject({
  seeds: seedCount.default(DEFAULT_SEEDS),
  vary: table.default({}),
  variants: z.record(z.string().min(1), table).default({}),
});

/** One point of the grid, which is run with every seed. */
export interface Variant {
  /** What sets it apart: a name from the config, and `KEY=VALUE` for each key that varies. */
  parts: string[];
  settings: PartialConfig;
}

export interface Grid {
  /** The first is the one that the others are compared with. */
  variants: Variant[];
  seeds: number;
}

export interface GridFlags extends SettingFlags {
  vary?: string[];
  seeds?: number;
}

/** A dotted key, the values that it takes, and the folder at which their relative paths start. */
interface Axis {
  key: string;
  values: unknown[];
  from: string;
}

/** Splits at the commas that are outside brackets and quotes. */
function splitValues(text: string): string[] {
  const values = [""];
  let depth = 0;
  for (const [token] of text.matchAll(TOKEN)) {
    if (token === "[" || token === "{") depth++;
    if (token === "]" || token === "}") depth--;
    if (token === "," && depth === 0) values.push("");
    else values[values.length - 1] += token;
  }
  return values.map((value) => value.trim());
}

function parseVary(flag: string): Axis {
  const [key, list = ""] = flag.split(/=(.*)/s).map((part) => part.trim());
  const texts = splitValues(list);
  if (texts.includes("")) {
    throw new InputError(
      "--vary takes KEY=A,B with no empty value, such as update.entropy=0.1,0.2",
    );
  }
  return { key, values: texts.map((text) => parseValue(text, `--vary ${redact(key)}`)), from: "." };
}

/** The lists in a config's `sweep.vary`. TOML reads a dotted key as nested tables. */
function listAxes(vary: PartialConfig, file: string, prefix = ""): Axis[] {
  return Object.entries(vary).flatMap(([name, values]) => {
    const key = prefix + name;
    if (isPartialConfig(values)) return listAxes(values, file, `${key}.`);
    if (Array.isArray(values) && values.length > 0) return { key, values, from: dirname(file) };
    throw new InputError(`${file}: sweep.vary.${key} must be a list of values, such as [0.1, 0.2]`);
  });
}

function checkAxes(axes: readonly Axis[]): void {
  axes.forEach(({ key }, index) => {
    const path = splitKey(key);
    if (path.includes("") || path.length > MAX_NESTING) {
      throw new InputError(`cannot vary "${key}": it is not the name of a setting`);
    }
    if (axes.findIndex((axis) => axis.key === key) < index) {
      throw new InputError(`${key} is varied twice: give its values in one list`);
    }
  });
}

/** Lays settings over a variant's. Only their own paths are resolved, as they start at `from`. */
function extend(
  { parts, settings }: Variant,
  part: string,
  more: PartialConfig,
  from: string,
): Variant {
  if ("seed" in more) {
    throw new InputError("a variant cannot set seed: --seeds N runs N seeds, from --seed on");
  }
  return {
    parts: [...parts, part],
    settings: applyFlags(overlay(settings, resolvePaths(more, from)), {}),
  };
}

function vary(variant: Variant, { key, values, from }: Axis): Variant[] {
  return values.map((value) => {
    const shown = typeof value === "string" ? value : JSON.stringify(value).replaceAll('"', "");
    // As with `--set`, one opponent's weight joins the rest of a mix that was given.
    const { opponents } = variant.settings;
    const joined = key.startsWith("opponents.") ? { opponents } : {};
    return extend(variant, `${key}=${shown}`, withSetting(joined, key, value), from);
  });
}

/** Every named variant with every combination of the values. A flag replaces the file's same key. */
export async function readGrid(
  file: string | undefined,
  { vary: flags = [], seeds: seedsFlag, ...settingFlags }: GridFlags,
): Promise<Grid> {
  const { sweep = {}, ...fromFile } = file === undefined ? {} : await readConfigFile(file);
  const section = validate(sectionSchema, sweep, `${file}: sweep`);
  const given = flags.map(parseVary), named = Object.entries(section.variants);
  const axes = [
    ...listAxes(section.vary, file!).filter(({ key }) => given.every((axis) => axis.key !== key)),
    ...given,
  ];
  checkAxes(axes);
  const seeds = seedsFlag ?? section.seeds;
  const runs = axes.reduce(
    (count, { values }) => count * values.length,
    seeds * (named.length || 1),
  );
  if (runs > MAX_RUNS) {
    throw new InputError(`this sweep has ${runs} runs, and the limit is ${MAX_RUNS}`);
  }

  const base = { parts: [], settings: resolvePaths(applyFlags(fromFile, settingFlags)) };
  const starts = named.map(([name, own]) =>
    extend(base, name, withEnvSection(own), dirname(file!))
  );
  const variants = axes.reduce(
    (all, axis) => all.flatMap((variant) => vary(variant, axis)),
    starts.length > 0 ? starts : [base],
  );
  return { variants, seeds };
}
