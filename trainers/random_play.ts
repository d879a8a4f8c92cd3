/** Rollouts in which both sides move at random: all that the built-in model sees before training. */

import type { Environment } from "../envs/environment.ts";
import { InputError } from "../errors.ts";
import { hash, RandomStream } from "../kernels/random.ts";
import { UNKNOWN, type WordTokenizer } from "../models/tokenizer.ts";
import { type Attempt, lineOf, playRollout, type Protocol, type Respond } from "./attempts.ts";
import { instanceFor } from "./keys.ts";
import type { Player } from "./player.ts";

const randomOpponent: Respond = (turn, key) => new RandomStream(key).pick(turn.actions);

export function playAtRandom(
  env: Environment,
  protocol: Protocol,
  key: number,
): Promise<Attempt[]> {
  const random = new RandomStream(key);
  const player: Player = {
    act: ({ actions }) => ({ text: random.pick(actions), decisions: [], valid: true, length: 0 }),
    conclude: () => {},
    reflect: () => undefined,
  };
  const seat = env.opponents ? random.pick(["first", "second"] as const) : "first";
  return playRollout(
    env,
    protocol,
    { instance: instanceFor(hash(key), false), seat, key },
    player,
    () => randomOpponent,
  );
}

export function recapOf(env: Environment, attempt: Attempt): string {
  if (env.recap) return env.recap(lineOf(attempt), attempt.outcome);
  const parts = attempt.moves.flatMap(({ turn, text }) => [turn.observation, text]);
  return [...parts, attempt.outcome.observation].filter(Boolean).join(" ");
}

/** Refuses a model made for another environment, which could only guess between the actions. */
export async function checkVocabulary(
  env: Environment,
  tokenizer: WordTokenizer,
  source: string,
): Promise<void> {
  const protocol = {
    attempts: 1,
    maxTurns: 8,
    timeoutReward: 0,
    stopOnWin: false,
    freshInstances: false,
  };
  const [{ moves }] = await playAtRandom(env, protocol, 0);
  const actions = moves.flatMap(({ turn }) => turn.actions);
  const unknown = actions.filter((action) => tokenizer.encode(action).includes(UNKNOWN));
  if (unknown.length > actions.length / 2) {
    throw new InputError(
      `${source} was made for another environment: it does not know ${env.name}'s action "${
        unknown[0]
      }"`,
    );
  }
}
