/** Loads the opponents that a run names. */

import type { Environment, Opponent, TextStyle } from "../../envs/environment.ts";
import { loadScript } from "../../envs/registry.ts";
import type { Backend } from "../../kernels/backend.ts";
import type { Model } from "../../models/model.ts";
import { InputError } from "../../util/errors.ts";
import type { WeightedOpponent } from "../algorithm/population.ts";
import { RUN_PREFIX } from "../config/paths.ts";
import type { Config } from "../config/schema.ts";
import { textStyle } from "../rollout/create_player.ts";
import { checkVocabulary } from "../rollout/random_play.ts";
import { RunFolder } from "./folder.ts";
import { agentToDevice, readAgent } from "./saved_agent.ts";

/** The opponents of a run's closing evaluation, with their weights. */
export function evaluationMix(
  { evaluation: { opponent }, opponents }: Config,
): Config["opponents"] {
  return typeof opponent === "string" ? { [opponent]: 1 } : opponent ?? opponents;
}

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
