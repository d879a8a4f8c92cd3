/** Finds a run's environment and opponents among what a worker was given. A brief names no path. */

import type { Environment, TextStyle } from "../../../envs/environment.ts";
import { loadEnvironment } from "../../../envs/registry.ts";
import type { Backend } from "../../../kernels/backend.ts";
import type { BackendChoice } from "../../../kernels/open.ts";
import { InputError, messageOf } from "../../../util/errors.ts";
import { loadPopulation, type WeightedOpponent } from "../../algorithm/population.ts";
import type { Config } from "../../config/schema.ts";
import { isBuiltIn } from "../../run/environment.ts";
import {
  type FingerprintInput,
  isOutside,
  opponentFingerprint,
  playFingerprint,
  portableName,
  rulesFingerprint,
} from "../../run/fingerprint.ts";
import { NAMED_DATA } from "./manifest.ts";
import type { RunManifest } from "./messages.ts";

/** What a worker's own command line says. Its paths are absolute. */
export interface WorkerOptions extends BackendChoice, Pick<Config, "memoryBudget"> {
  /** Modules and ws:// addresses. */
  envs: string[];
  /** Modules and `run:FOLDER`s. */
  opponents: string[];
  data?: string;
}

/** Tries each environment that it may load, with its own data and with the default. */
export async function findEnvironment(
  brief: RunManifest,
  own: WorkerOptions,
  text: TextStyle,
): Promise<Environment> {
  const { config, hasData, fingerprint: { rules, play } } = brief;
  const { name: wanted, data: named, ...options } = config.env;
  const names = isBuiltIn({ config, envInCode: false }) ? [wanted, ...own.envs] : own.envs;
  const sources = named === NAMED_DATA
    ? [NAMED_DATA, own.data ?? NAMED_DATA]
    : hasData
    ? [own.data, undefined]
    : [undefined, own.data];
  const faults = new Set<string>();
  for (const name of names) {
    for (const data of new Set(sources)) {
      let env: Environment | undefined;
      try {
        env = await loadEnvironment({ ...options, name, ...data && { data } });
        const subject = { env, config, text };
        if (rulesFingerprint(subject) !== rules) faults.add(`its ${env.name} has other rules`);
        else if (play === null || await playFingerprint(subject) === play) return env;
        else faults.add(`its ${env.name} plays differently, so its code or data is not the same`);
      } catch (error) {
        faults.add(messageOf(error));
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
  brief: RunManifest,
  own: WorkerOptions,
  subject: FingerprintInput,
  backend: Backend,
): Promise<WeightedOpponent[]> {
  const find = async (
    { name, fingerprint }: RunManifest["opponents"][number],
  ): Promise<WeightedOpponent> => {
    const given = own.opponents.filter((opponent) => portableName(opponent) === name);
    const candidates = given.length > 0 || isOutside(name) ? given : [name];
    for (const candidate of candidates) {
      const [opponent] = await loadPopulation(
        subject.env,
        { [candidate]: 1 },
        backend,
        subject.text,
      );
      if (fingerprint === null || await opponentFingerprint(subject, opponent) === fingerprint) {
        return opponent;
      }
    }
    throw new InputError(
      candidates.length > 0
        ? `its opponent ${name} plays differently from the learner's`
        : `it lacks the opponent ${name}. Give it a copy with --opponent`,
    );
  };
  const rivals: WeightedOpponent[] = [];
  for (const opponent of brief.opponents) rivals.push(await find(opponent));
  return rivals;
}
