/** The environment of a run. */

import type { Environment } from "../../envs/environment.ts";
import {
  checkEnvironmentShape,
  isBuiltInName,
  isModule,
  loadEnvironment,
} from "../../envs/registry.ts";
import { InputError } from "../../util/errors.ts";
import type { SavedConfig } from "./folder.ts";

/** Whether a run plays one of Rematch's own environments, which its tests have checked. */
export function isBuiltIn({ config, envInCode }: SavedConfig): boolean {
  return !envInCode && isBuiltInName(config.env.name);
}

/** Whether another thread may load the environment too: it says so, or is ours and reads no data. */
export function isCopyable(env: Environment, { config, envInCode }: SavedConfig): boolean {
  const { name, data } = config.env;
  if (envInCode) return false;
  // Two copies could not keep to one limit.
  if (isModule(name)) return !!env.copyable && env.concurrency === undefined;
  return ["tictactoe", "kuhn", "sokoban"].includes(name) && data === undefined;
}

/** The environment of a saved run: the one given, or else the one that its config names. */
export async function loadRunEnvironment(
  { config, envInCode }: SavedConfig,
  given?: Environment,
): Promise<Environment> {
  if (given) return checkEnvironmentShape(given, "env");
  if (!envInCode) return await loadEnvironment(config.env);
  throw new InputError(
    `the run's environment "${config.env.name}" was an object in a program: pass it again as the env option`,
  );
}
