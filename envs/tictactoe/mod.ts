import type { Environment } from "../environment.ts";
import { exploitability } from "../exploitability.ts";
import { playGame } from "../game.ts";
import { ceiling } from "./ceiling.ts";
import { game, recap, rules } from "./game.ts";
import { opponents } from "./opponents.ts";
import { defaults, presets } from "./settings.ts";

/** Tic-tac-toe against `random`, `mcts[:simulations]` or `preferred:0` to `preferred:5`. */
export const tictactoe: Environment = {
  name: "tictactoe",
  rules,
  play: (setup) => playGame(game, setup),
  opponents,
  defaults,
  presets,
  recap,
  ceiling,
  exploitability: (policy) => exploitability(game, policy),
};
