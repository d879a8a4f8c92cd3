/** How two machines tell that they have the same environment and opponents, with no code sent. */

import { posix } from "node:path";
import type { Environment, Opponent, TextStyle } from "../../envs/environment.ts";
import { isModule, rulesText } from "../../envs/registry.ts";
import { RandomStream } from "../../kernels/random.ts";
import { Parameters } from "../../models/parameters.ts";
import { RUN_PREFIX, type WeightedOpponent } from "../algorithm/population.ts";
import type { Config } from "../config/schema.ts";
import { playAtRandom } from "../rollout/random_play.ts";
import { encode, hashContent } from "../workers/nats/messages.ts";

const ROLLOUTS = 4;
const MAX_TURNS = 16;

export interface FingerprintInput {
  env: Environment;
  config: Config;
  text: TextStyle;
}

/** Whether an opponent is a module or a run, which a worker must be given. */
export function isOutside(opponent: string): boolean {
  return isModule(opponent) || opponent.startsWith(RUN_PREFIX);
}

/** An opponent's name without the folders or the address that differ between machines. */
export function portableName(opponent: string): string {
  if (!isOutside(opponent)) return opponent;
  const path = opponent.replace(/[?#].*/s, "").replaceAll("\\", "/");
  return (opponent.startsWith(RUN_PREFIX) ? RUN_PREFIX : "") + posix.basename(path);
}

export function rulesFingerprint({ env, text }: FingerprintInput): string {
  return hashContent(encode(rulesText(env, text))).hash;
}

/** A hash of all that some seeded random play sees, against `script` if there is one. */
export async function playFingerprint(
  { env, config, text }: FingerprintInput,
  script?: Opponent,
): Promise<string> {
  const random = new RandomStream(0), seen: unknown[] = [];
  const play: Environment["play"] = (setup) =>
    env.play(script ? { ...setup, opponent: async (turn) => await script(turn, random) } : setup);
  const protocol = { ...config, text, attempts: 1, maxTurns: Math.min(config.maxTurns, MAX_TURNS) };
  const { name, rules, opponents } = env;
  for (let key = 0; key < ROLLOUTS; key++) {
    seen.push(await playAtRandom({ name, rules, opponents, play }, protocol, key));
  }
  return hashContent(encode(seen)).hash;
}

export async function opponentFingerprint(
  subject: FingerprintInput,
  opponent: WeightedOpponent,
): Promise<string> {
  if ("script" in opponent) return await playFingerprint(subject, opponent.script);
  const { adapter, weights, architecture } = opponent.model.decoder,
    own = adapter?.weights ?? weights;
  return hashContent(own instanceof Parameters ? await bytesOf(own) : encode(architecture)).hash;
}

/** Null if two tries differ: what is not repeatable cannot be compared. */
export async function ifRepeatable(fingerprint: () => Promise<string>): Promise<string | null> {
  const first = await fingerprint();
  return first === await fingerprint() ? first : null;
}

/** Weights or gradients as they travel. The layout is the same on both backends. */
export async function bytesOf({ backend, flat }: Parameters): Promise<Uint8Array> {
  return new Uint8Array((await backend.read([flat]))[0]);
}
