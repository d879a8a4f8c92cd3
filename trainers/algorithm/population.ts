/** Opponents by name, and drawing from a weighted mix of them. */

import type { Environment, Opponent, TextStyle } from "../../envs/environment.ts";
import { importDefault, isModule } from "../../envs/registry.ts";
import type { Backend } from "../../kernels/backend.ts";
import type { Model } from "../../models/model.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { didYouMean } from "../../util/suggest.ts";
import { RUN_PREFIX } from "../config/paths.ts";
import { textStyle } from "../rollout/create_player.ts";
import { checkVocabulary } from "../rollout/random_play.ts";
import { RunFolder } from "../run/folder.ts";
import { agentToDevice, readAgent } from "../run/saved_agent.ts";

/** An opponent that is ready to play: a function, or a model that plays each attempt as its first. */
export type LoadedOpponent = { name: string } & ({ script: Opponent } | { model: Model });

/** How often an opponent is drawn. */
export interface OpponentWeight {
  name: string;
  weight: number;
}

/** A member of a population. */
export type WeightedOpponent = LoadedOpponent & OpponentWeight;

/** Loads `NAME[:ARGUMENT]`, `run:FOLDER` and modules. The weights come back summing to 1. */
export async function loadPopulation(
  env: Environment,
  weights: Readonly<Record<string, number>>,
  backend: Backend,
  text: TextStyle = "terse",
): Promise<WeightedOpponent[]> {
  const entries = Object.entries(weights);
  if (!env.opponents && entries.length > 0) {
    throw new InputError(`${env.name} is played alone, so it takes no opponent`);
  }
  if (env.opponents && entries.length === 0) {
    throw new InputError(`${env.name} needs at least one opponent`);
  }
  const total = entries.reduce((sum, [, weight]) => sum + weight, 0);
  const opponents: WeightedOpponent[] = [];
  for (const [name, weight] of entries) {
    opponents.push({
      name,
      weight: weight / total,
      ...await loadOpponent(env, name, backend, text),
    });
  }
  return opponents;
}

async function loadOpponent(
  env: Environment,
  name: string,
  backend: Backend,
  text: TextStyle,
): Promise<{ script: Opponent } | { model: Model }> {
  if (name.startsWith(RUN_PREFIX)) {
    const saved = await readAgent(new RunFolder(name.slice(RUN_PREFIX.length))), { base } = saved;
    if (textStyle(base) !== text) {
      throw new InputError(
        `${name} reads ${textStyle(base)} text, but the agent's game is in ${text}`,
      );
    }
    if (base.kind === "builtin") await checkVocabulary(env, base.tokenizer, name);
    return { model: await agentToDevice(backend, saved) };
  }
  return { script: await loadScript(env, name) };
}

/** One of the environment's own opponents, or a module's. */
export async function loadScript(env: Environment, name: string): Promise<Opponent> {
  if (isModule(name)) {
    const script = await importDefault(name);
    if (typeof script !== "function") {
      throw new InputError(`the default export of ${name} is not an opponent function`);
    }
    return script as Opponent;
  }
  const [kind, argument] = name.split(/:(.*)/s), opponents = env.opponents ?? {};
  if (!Object.hasOwn(opponents, kind)) {
    throw new InputError(
      `${env.name} has no opponent "${kind}"${didYouMean(kind, Object.keys(opponents))}. Name ${
        Object.keys(opponents).join(", ")
      }, run:FOLDER or a module`,
    );
  }
  try {
    return opponents[kind](argument);
  } catch (error) {
    throw new InputError(`bad opponent "${name}": ${messageOf(error)}`, { cause: error });
  }
}

/** The name of the opponent at `quantile` of the total weight; undefined if there are none. */
export function opponentAt(
  opponents: readonly OpponentWeight[],
  quantile: number,
): string | undefined {
  let remaining = quantile * opponents.reduce((sum, { weight }) => sum + weight, 0);
  return (opponents.find(({ weight }) => (remaining -= weight) < 0) ?? opponents.at(-1))?.name;
}
