import type { Environment } from "../environment.ts";
import { exploitability } from "../exploitability.ts";
import { playGame } from "../game.ts";
import { ceiling } from "./ceiling.ts";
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
  ceiling,
  exploitability: (policy) => exploitability(game, policy),
};
