/** Reads the CONFIG of `train`. */

import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, extname, resolve } from "node:path";
import { isModule, moduleUrl } from "../../envs/registry.ts";
import { isModelId } from "../../models/hf/hub.ts";
import { resolveOpponentName } from "../../trainers/algorithm/population.ts";
import { isPartialConfig, type PartialConfig } from "../../trainers/config/schema.ts";
import { InputError } from "../../util/errors.ts";
import { readText } from "../../util/fs.ts";
import { withEnvSection } from "./settings.ts";
import { parseJsonc, parseToml } from "./syntax.ts";

const MAX_CONFIG_BYTES = 2 ** 20;

export async function readConfigFile(path: string): Promise<PartialConfig> {
  const text = await readText(path, MAX_CONFIG_BYTES);
  // That is valid TOML, but it would start the default job in place of the one that was meant.
  if (text.trim() === "") throw new InputError(`${path} is empty`);
  const content = isJson(path, text) ? parseJsonc(text, path) : parseToml(text, path);
  if (!isPartialConfig(content)) throw new InputError(`${path} must hold one object of settings`);
  // The first is for editors, and a run's own config.json has the other two.
  const { $schema: _schema, formatVersion: _version, envInCode: _inCode, ...settings } = content;
  return relativeTo(path, withEnvSection(settings));
}

/** Under any other extension the text decides: no TOML starts with a brace or a slash. */
function isJson(path: string, text: string): boolean {
  const extension = extname(path).toLowerCase();
  return extension !== ".toml" && (/^\.jsonc?$/.test(extension) || /^\s*[{/]/.test(text));
}

/** Resolves the settings' paths from `file`'s folder. A value of the wrong type is left to the schema. */
function relativeTo(file: string, settings: PartialConfig): PartialConfig {
  const folder = dirname(file);
  const ifText = (value: unknown, change: (text: string) => string): unknown =>
    typeof value === "string" && value !== "" ? change(value) : value;
  const path = (text: string): string => {
    // Both formats read the backslashes of "data\new" as escapes.
    if (/\p{Cc}/u.test(text)) {
      throw new InputError(`${file}: in the path ${JSON.stringify(text)}, write / for each \\`);
    }
    return resolve(folder, text.replace(/^~(?=[\\/])/, homedir));
  };
  const modelName = (name: string): string =>
    isModelId(name.split("@")[0]) && !existsSync(path(name)) ? name : path(name);
  const source = (name: string): string => name === "environment" ? name : path(name);
  const envName = (name: string): string => isModule(name) ? moduleUrl(name, folder) : name;
  const opponent = (name: string): string => resolveOpponentName(name, folder);

  const { env, model, adapter, demonstrations, opponents, evaluation } = settings;
  return {
    ...settings,
    model: ifText(model, modelName),
    ...adapter !== undefined && { adapter: ifText(adapter, path) },
    ...isPartialConfig(demonstrations) && "from" in demonstrations && {
      demonstrations: { ...demonstrations, from: ifText(demonstrations.from, source) },
    },
    ...isPartialConfig(env) && {
      env: {
        ...env,
        name: ifText(env.name, envName),
        ..."data" in env && { data: ifText(env.data, path) },
      },
    },
    ...isPartialConfig(opponents) && {
      opponents: Object.fromEntries(
        Object.entries(opponents).map(([name, weight]) => [opponent(name), weight]),
      ),
    },
    ...isPartialConfig(evaluation) && "opponent" in evaluation && {
      evaluation: { ...evaluation, opponent: ifText(evaluation.opponent, opponent) },
    },
  };
}
