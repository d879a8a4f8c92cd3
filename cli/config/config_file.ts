/** Reads the CONFIG of `train`. */

import { dirname, extname } from "node:path";
import { upgradeFormat1 } from "../../trainers/config/format_1.ts";
import { isPartialConfig, type PartialConfig } from "../../trainers/config/overlay.ts";
import { resolvePaths } from "../../trainers/config/paths.ts";
import { InputError, messageOf } from "../../util/errors.ts";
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
  // The first key is for editors, and a run's own config.json has the other three.
  const { $schema: _schema, formatVersion, envInCode, savedIn, ...written } = content;
  const settings = formatVersion === 1 ? upgradeFormat1(written, !!envInCode) : written;
  try {
    const fallback = typeof savedIn === "string" ? savedIn : undefined;
    return resolvePaths(withEnvSection(settings), dirname(path), fallback);
  } catch (error) {
    throw new InputError(`${path}: ${messageOf(error)}`, { cause: error });
  }
}

/** Whether a file is JSON, by its extension or else its text: no TOML starts with `{` or `/`. */
function isJson(path: string, text: string): boolean {
  const extension = extname(path).toLowerCase();
  return extension !== ".toml" && (/^\.jsonc?$/.test(extension) || /^\s*[{/]/.test(text));
}
