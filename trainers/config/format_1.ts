/** Spells out what a run of format 1 left unsaid, where today's default is another. */

import { isPartialConfig, overlay, type PartialConfig } from "./overlay.ts";

/** The environments that now show the built-in model their original text. */
const HAD_SUMMARY: readonly unknown[] = ["sokoban", "alfworld"];

export function upgradeFormat1(settings: PartialConfig, envInCode: boolean): PartialConfig {
  const { env } = settings;
  const hadSummary = !envInCode && isPartialConfig(env) && HAD_SUMMARY.includes(env.name);
  return overlay({ weights: "lora", ...hadSummary && { env: { view: "summary" } } }, settings);
}
