/** Finds a run's environment and opponents among what a worker was given. A manifest names no path. */

import type { Environment, TextStyle } from "../../../envs/environment.ts";
import { isModule } from "../../../envs/modules.ts";
import { loadEnvironment } from "../../../envs/registry.ts";
import type { Backend } from "../../../kernels/backend.ts";
import type { BackendChoice } from "../../../kernels/open.ts";
import { InputError, messageOf } from "../../../util/errors.ts";
import { listVariables, redact, SECRET_PREFIX } from "../../../util/secrets.ts";
import type { WeightedOpponent } from "../../algorithm/population.ts";
import { isOutside, NAMED_DATA, portableName } from "../../config/paths.ts";
import type { Config } from "../../config/schema.ts";
import { isBuiltIn } from "../../run/environment.ts";
import {
  type FingerprintInput,
  opponentFingerprint,
  playFingerprint,
  rulesFingerprint,
} from "../../run/fingerprint.ts";
import { loadPopulation } from "../../run/opponents.ts";
import type { RunManifest } from "./messages.ts";

/** What a worker's own command line says. Its paths are absolute. */
export interface WorkerOptions extends BackendChoice, Pick<Config, "memoryBudget"> {
  /** Modules, Python libraries' games and ws:// addresses. */
  envs: string[];
  /** Modules and `run:FOLDER`s. */
  opponents: string[];
  /** Modules that score a data set's answers. */
  rewards?: string[];
  data?: string;
}

/** The worker's own copy of a run's reward module. It never imports a path that a manifest gives. */
function findReward({ name, reward }: Config["env"], own: WorkerOptions): { reward?: string } {
  if (reward === undefined || (name !== "dataset" && !isModule(String(reward)))) return {};
  const copy = own.rewards?.find((module) => portableName(module) === reward);
  if (copy) return { reward: copy };
  throw new InputError(`it lacks the reward ${reward}. Give it a copy with --reward`);
}

/** Tries each environment that the worker may load, with the worker's data and with the default. */
export async function findEnvironment(
  manifest: RunManifest,
  own: WorkerOptions,
  text: TextStyle,
): Promise<Environment> {
  const { config, hasData, fingerprint: { rules, play } } = manifest;
  const { name: wanted, data: named, ...options } = config.env;
  for (const [variable, key] of listVariables(config.env, "env")) {
    if (variable.startsWith(SECRET_PREFIX)) continue;
    throw new InputError(
      `${key} names ${variable}, but a worker reads only ${SECRET_PREFIX}* variables`,
    );
  }
  const names = isBuiltIn({ config, envInCode: false }) ? [wanted, ...own.envs] : own.envs;
  const sources = named === NAMED_DATA
    ? [NAMED_DATA, own.data ?? NAMED_DATA]
    : hasData
    ? [own.data, undefined]
    : [undefined, own.data];
  const reward = findReward(config.env, own), faults = new Set<string>();
  for (const name of names) {
    for (const data of new Set(sources)) {
      let env: Environment | undefined;
      try {
        env = await loadEnvironment({ ...options, ...reward, name, ...data && { data } });
        const input = { env, config, text };
        if (rulesFingerprint(input) !== rules) faults.add(`its ${env.name} has other rules`);
        else if (play === null || await playFingerprint(input) === play) return env;
        else faults.add(`its ${env.name} plays differently, so its code or data is not the same`);
      } catch (error) {
        faults.add(redact(messageOf(error)));
      }
      await env?.close?.();
    }
  }
  const causes = faults.size > 0 ? ` (${[...faults].join("; ")})` : "";
  throw new InputError(
    `it lacks the environment ${wanted}${causes}. Give it the learner's with --env, and any data with --data`,
  );
}

export async function findOpponents(
  manifest: RunManifest,
  own: WorkerOptions,
  input: FingerprintInput,
  backend: Backend,
): Promise<WeightedOpponent[]> {
  const find = async (
    { name, fingerprint }: RunManifest["opponents"][number],
  ): Promise<WeightedOpponent> => {
    const given = own.opponents.filter((opponent) => portableName(opponent) === name);
    const candidates = given.length > 0 || isOutside(name) ? given : [name];
    for (const candidate of candidates) {
      const [opponent] = await loadPopulation(
        input.env,
        { [candidate]: 1 },
        backend,
        input.text,
      );
      if (fingerprint === null || await opponentFingerprint(input, opponent) === fingerprint) {
        return opponent;
      }
    }
    throw new InputError(
      candidates.length > 0
        ? `its opponent ${name} plays differently from the learner's`
        : `it lacks the opponent ${name}. Give it a copy with --opponent`,
    );
  };
  const opponents: WeightedOpponent[] = [];
  for (const opponent of manifest.opponents) opponents.push(await find(opponent));
  return opponents;
}
