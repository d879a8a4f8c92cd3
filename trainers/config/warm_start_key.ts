/** Tells which runs make the same built-in base model, so that one of them can make it for all. */

import { hashJson } from "../../util/hash.ts";
import type { Config } from "./schema.ts";

/** The settings that the base model is known not to depend on. Any other counts, a new one too. */
export const UNUSED_BY_WARM_START: readonly (keyof Config)[] = [
  "preset",
  "method",
  "loss",
  "onRollouts",
  "credit",
  "update",
  "iterations",
  "checkpointEvery",
  "groups",
  "groupSize",
  "groupsPerJob",
  "mixOpponents",
  "league",
  "weights",
  "lora",
  "evaluation",
  "threads",
];

/** Equal for configs with the same base model. Undefined if a config names its model, and makes none. */
export function warmStartKey(config: Config): string | undefined {
  if (config.model !== undefined) return undefined;
  const unused = new Set<string>(UNUSED_BY_WARM_START);
  return hashJson(Object.entries(config).filter(([key]) => !unused.has(key)));
}
