/** The environment of a run. */

import { fileURLToPath } from "node:url";
import type { Environment } from "../../envs/environment.ts";
import { isModule } from "../../envs/modules.ts";
import {
  checkEnvironmentShape,
  isBuiltInName,
  isLibraryGame,
  loadEnvironment,
} from "../../envs/registry.ts";
import { InputError } from "../../util/errors.ts";
import { exists } from "../../util/fs.ts";
import { validate } from "../../util/schema.ts";
import { overlay, type PartialConfig } from "../config/overlay.ts";
import { concealSettings, resolvePaths } from "../config/paths.ts";
import { envSchema } from "../config/schema.ts";
import type { SavedConfig } from "./folder.ts";

/** Whether a run plays one of Rematch's own environments, which its tests have checked. */
export function isBuiltIn({ config, envInCode }: SavedConfig): boolean {
  return !envInCode && isBuiltInName(config.env.name);
}

/** Whether another thread may load the environment too: a `copyable` module, or a built-in with no data. */
export function isCopyable(env: Environment, { config, envInCode }: SavedConfig): boolean {
  const { name, data } = config.env;
  if (envInCode) return false;
  // Two copies could not share one limit on open attempts.
  if (isModule(name) || isLibraryGame(name)) return !!env.copyable && env.concurrency === undefined;
  return ["tictactoe", "kuhn", "sokoban", "minesweeper"].includes(name) && data === undefined;
}

/** A saved run with another name or other options for its environment, such as a module's new place. */
export function withEnvironment<T extends SavedConfig>(saved: T, changes: PartialConfig): T {
  const { config } = saved, envInCode = saved.envInCode && changes.name === undefined;
  if (envInCode) return saved;
  const { env } = resolvePaths(concealSettings({ env: overlay(config.env, changes) }));
  return {
    ...saved,
    envInCode,
    config: { ...config, env: validate(envSchema, env, "bad setting: env") },
  };
}

/** The environment of a saved run: the one given, or else the one that its config names. */
export async function loadRunEnvironment(
  { config, envInCode }: SavedConfig,
  given?: Environment,
): Promise<Environment> {
  if (given) return checkEnvironmentShape(given, "env");
  const { name } = config.env;
  if (!envInCode && name.startsWith("file:") && !await exists(fileURLToPath(name))) {
    throw new InputError(
      `the run's environment is not in ${fileURLToPath(name)}: name its new place with --env`,
    );
  }
  if (!envInCode) return await loadEnvironment(config.env);
  throw new InputError(
    `the run's environment "${config.env.name}" was an object in a program: pass it again as the env option, or name a module that exports it with --env`,
  );
}
