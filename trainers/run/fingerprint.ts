/**
 * Fingerprints of an environment and its opponents. They tell a run that its environment has been
 * edited, and tell two machines that they have the same one, with no code sent.
 */

import { stat } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import type { Environment, Opponent, TextStyle } from "../../envs/environment.ts";
import { rulesText } from "../../envs/registry.ts";
import { Parameters } from "../../models/parameters.ts";
import { exists } from "../../util/fs.ts";
import { hashJson, hashModule, hashSample, sha256, stripCode } from "../../util/hash.ts";
import type { Hooks } from "../algorithm/hooks.ts";
import type { WeightedOpponent } from "../algorithm/population.ts";
import { mapPathSettings, portableName } from "../config/paths.ts";
import type { Config } from "../config/schema.ts";
import type { Attempt } from "../rollout/attempts.ts";
import { scripted } from "../rollout/batch.ts";
import { playAtRandom } from "../rollout/random_play.ts";
import type { Fingerprint } from "./folder.ts";

/** Random play ends at either limit. Changing one changes the fingerprints of saved runs. */
const MAX_ATTEMPTS = 32;
const MAX_MOVES = 256;
const MAX_TURNS = 16;

const REMATCH = new URL("../../", import.meta.url).href;
const REMATCH_SOURCE = ["mod.ts", "envs/", "kernels/", "models/", "trainers/", "util/"];

export interface FingerprintInput {
  env: Environment;
  config: Config;
  text: TextStyle;
  /** Whether the environment is an object from a program, which `config.env` does not describe. */
  envInCode?: boolean;
  /** The settings that a program gave as functions. */
  hooks?: Hooks;
  signal?: AbortSignal;
}

export function rulesFingerprint({ env, text }: FingerprintInput): string {
  return hashJson(rulesText(env, text));
}

/** Hashes what seeded random play sees and earns, against `script` if there is one. */
async function hashPlay(
  { env, config, text, signal }: FingerprintInput,
  script?: Opponent,
  maxAttempts = MAX_ATTEMPTS,
): Promise<{ turns: string; rewards: string }> {
  const attempts: Attempt[] = [];
  const limits = {
    ...config,
    text,
    signal,
    opponent: script && scripted(script),
    attempts: 1,
    maxTurns: Math.min(config.maxTurns, MAX_TURNS),
  };
  for (let key = 0, moves = 0; key < maxAttempts && moves < MAX_MOVES; key++) {
    attempts.push(...await playAtRandom(env, limits, key));
    moves += attempts[key].moves.length;
  }
  return {
    turns: hashJson(attempts.map(({ moves, outcome }) => [
      moves.map(({ turn }) => [turn.task, turn.observation, turn.actions, turn.open?.words]),
      outcome.observation,
    ])),
    rewards: hashJson(attempts.map(({ moves, outcome }) => [
      moves.map(({ reward }) => reward),
      [outcome.won, !!outcome.drawn],
    ])),
  };
}

export async function playFingerprint(input: FingerprintInput): Promise<string> {
  return hashJson(await hashPlay(input));
}

export async function opponentFingerprint(
  input: FingerprintInput,
  opponent: WeightedOpponent,
): Promise<string> {
  // An opponent that searches is slow, so it plays few games.
  if ("script" in opponent) return hashJson(await hashPlay(input, opponent.script, 4));
  const { adapter, weights, architecture } = opponent.model.decoder;
  const own = adapter?.weights ?? weights;
  return own instanceof Parameters
    ? sha256([new Uint8Array((await own.values()).buffer)])
    : hashJson(architecture);
}

/** Null if two tries differ: what is not repeatable cannot be compared. */
export async function ifRepeatable(fingerprint: () => Promise<string>): Promise<string | null> {
  const first = await fingerprint();
  return first === await fingerprint() ? first : null;
}

/** Hashes an environment's behaviour, and the local modules and data file that its run names. */
export async function fingerprintRun(input: FingerprintInput): Promise<Fingerprint> {
  const { env, config, envInCode } = input, { turns, rewards } = await hashPlay(input);
  const parts: Fingerprint = {
    "the environment's rules": rulesFingerprint(input),
    "the environment's observations or actions": turns,
    "the environment's rewards": rewards,
  };
  // Random play seldom wins a hard task, so only the code shows that a win's reward has changed.
  if (envInCode) parts["the environment's play function"] = hashJson(stripCode(`${env.play}`));
  for (const key of ["method", "loss"] as const) {
    const hook = input.hooks?.[key];
    if (hook) parts[`the ${key}'s function`] = hashJson(stripCode(`${hook}`));
  }
  const modules = new Map<string, string>();
  mapPathSettings(config, (value, key) => {
    const part = key === "env.name" ? "the environment's" : `${portableName(value)}'s`;
    const isPlayed = !key.startsWith("evaluation.") && key !== "onRollouts" &&
      !(envInCode && key === "env.name");
    if (isPlayed && value.startsWith("file:")) modules.set(`${part} code`, value);
    return value;
  });
  const isRematch = (url: string): boolean =>
    REMATCH_SOURCE.some((path) => url.startsWith(REMATCH + path));
  for (const [part, url] of modules) {
    // A module that is gone is refused where it is imported, and an evaluation may not need it.
    if (await exists(fileURLToPath(url))) parts[part] = await hashModule(url, isRematch);
  }
  const { data } = config.env, file = data && await stat(data).catch(() => undefined);
  if (file && file.isFile()) parts["the environment's data"] = hashSample(data, 0, file.size);
  return parts;
}

/** The fingerprint to save, without the parts that differ from one try to the next. */
export async function fingerprintForSaving(input: FingerprintInput): Promise<Fingerprint> {
  const first = await fingerprintRun(input), second = await fingerprintRun(input);
  return listChanges(first, second).length === 0 ? first : Object.fromEntries(
    // Where play is not repeatable, either of its hashes may have matched by chance.
    Object.entries(first).filter(([part]) => !/environment's (observations|rewards)/.test(part)),
  );
}

/** The parts that both fingerprints have, and in which they differ. */
export function listChanges(saved: Fingerprint, now: Fingerprint): string[] {
  return Object.keys(saved).filter((part) => part in now && now[part] !== saved[part]);
}
