/** Rollouts in which both sides move at random: all that the built-in model sees before training. */

import type { Environment, Turn } from "../../envs/environment.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { type TextTokenizer, UNKNOWN, type WordTokenizer } from "../../models/tokenizers/word.ts";
import { InputError } from "../../util/errors.ts";
import { pauseForEvents } from "../../util/pause.ts";
import { instanceFor } from "../algorithm/keys.ts";
import { DEFAULT_OPEN_WORDS } from "./action_trie.ts";
import {
  type Attempt,
  type OpponentFn,
  playRollout,
  type RolloutConfig,
  toLine,
} from "./attempts.ts";
import type { Player, Reply } from "./player.ts";

export function randomAction({ actions, open }: Turn, random: RandomStream): string {
  const index = random.int(actions.length + (open?.words.length ? 1 : 0));
  if (index < actions.length) return actions[index];
  const { prefix, suffix, words, maxWords = DEFAULT_OPEN_WORDS } = open!;
  const picked = Array.from({ length: 1 + random.int(maxWords) }, () => random.pick(words));
  return prefix + picked.join(" ") + suffix;
}

const randomOpponent: OpponentFn = (turn, key) => randomAction(turn, new RandomStream(key));

export function playAtRandom(
  env: Environment,
  { signal, ...config }: RolloutConfig & { signal?: AbortSignal },
  key: number,
  instance = instanceFor(hash(key), false),
): Promise<Attempt[]> {
  const random = new RandomStream(key);
  const player: Player = {
    async act(turn): Promise<Reply> {
      await pauseForEvents(signal);
      return { text: randomAction(turn, random), decisions: [], valid: true, freeTokens: 0 };
    },
    conclude: () => {},
    reflect: () => undefined,
  };
  const seat = env.opponents ? random.pick(["first", "second"] as const) : "first";
  return playRollout(
    env,
    config,
    { instance, seat, key },
    player,
    () => randomOpponent,
  );
}

export function recapText(env: Environment, attempt: Attempt): string {
  if (env.recap) return env.recap(toLine(attempt), attempt.outcome);
  const parts = attempt.moves.flatMap(({ turn, text }) => [turn.observation, text]);
  return [...parts, attempt.outcome.observation].filter(Boolean).join(" ");
}

/** An attempt's recap as a reflection. One that is too long keeps its end, where the outcome is. */
export function recapReflection(
  env: Environment,
  attempt: Attempt,
  tokenizer: TextTokenizer,
  { maxTokens }: { maxTokens: number },
): { tokens: number[]; maxTokens: number } {
  const recap = tokenizer.encode(recapText(env, attempt));
  return { tokens: recap.slice(Math.max(0, recap.length - (maxTokens - 1))), maxTokens };
}

/** Refuses a model made for another environment, which could only guess between the actions. */
export async function checkVocabulary(
  env: Environment,
  tokenizer: WordTokenizer,
  source: string,
): Promise<void> {
  const config = {
    attempts: 1,
    maxTurns: 8,
    timeoutReward: 0,
    stepTimeout: 60,
    stopOnWin: false,
    freshInstances: false,
  };
  const [{ moves }] = await playAtRandom(env, config, 0);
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
