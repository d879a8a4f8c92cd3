import type { Environment } from "../environment.ts";
import { playGame } from "../game.ts";
import { game, rules } from "./game.ts";
import { opponents } from "./opponents.ts";
import { defaults, presets } from "./settings.ts";

/**
 * Kuhn poker, scored in chips, against `conservative`, `aggressive`, `intermediate`, `cfr`,
 * `equilibrium` or `random`.
 */
export const kuhn: Environment = {
  name: "kuhn",
  rules,
  play: (setup) => playGame(game, setup),
  opponents,
  defaults,
  presets,
};
