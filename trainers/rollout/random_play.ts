/** Play with no model, in which the agent takes uniformly random legal actions. */

import type { Environment, Turn } from "../../envs/environment.ts";
import { randomNumbers } from "../../envs/numeric_actions.ts";
import { isFreeText } from "../../envs/turns.ts";
import { rulesText } from "../../envs/registry.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { joinPassage } from "../../models/tokenizers/phrases.ts";
import type { TextTokenizer, WordTokenizer } from "../../models/tokenizers/word.ts";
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

/**
 * An open action and numbers each count as one action. With nothing to choose from, it passes.
 * `openWords` fixes the length of an open action.
 */
export function randomAction(turn: Turn, random: RandomStream, openWords?: number): string {
  if (isFreeText(turn)) return "pass";
  const { actions, open, numbers } = turn;
  const index = random.int(actions.length + (numbers ? 1 : 0) + (open?.words.length ? 1 : 0));
  if (index < actions.length) return actions[index];
  if (numbers && index === actions.length) return randomNumbers(numbers, random);
  const { prefix, suffix, words, maxWords = DEFAULT_OPEN_WORDS } = open!;
  const picked = Array.from(
    { length: openWords ?? 1 + random.int(maxWords) },
    () => random.pick(words),
  );
  return prefix + picked.join(" ") + suffix;
}

export const randomOpponent: OpponentFn = (turn, key) => randomAction(turn, new RandomStream(key));

/** A player that takes the actions that `choose` gives, and never reflects. */
export function scriptedPlayer(choose: (turn: Turn) => string, signal?: AbortSignal): Player {
  return {
    act(turn): Reply {
      signal?.throwIfAborted();
      return { text: choose(turn), decisions: [], valid: true, freeTokens: 0 };
    },
    conclude: () => {},
    reflect: () => undefined,
  };
}

export function randomPlayer(random: RandomStream, signal?: AbortSignal): Player {
  const player = scriptedPlayer((turn) => randomAction(turn, random));
  return { ...player, act: (turn) => pauseForEvents(signal).then(() => player.act(turn)) };
}

/** Plays one rollout. The opponent moves at random too, unless one is given. */
export async function playAtRandom(
  env: Environment,
  { signal, opponent = randomOpponent, ...config }: RolloutConfig & {
    signal?: AbortSignal;
    opponent?: OpponentFn;
  },
  key: number,
  instance = instanceFor(hash(key), false),
): Promise<Attempt[]> {
  signal?.throwIfAborted();
  const random = new RandomStream(key);
  const seat = env.opponents ? random.pick(["first", "second"] as const) : "first";
  const player = randomPlayer(random, signal);
  return await playRollout(env, config, { instance, seat, key }, player, () => opponent);
}

/** An attempt's text as a transcript has it: each observation, after the action that led to it. */
export function listPassages({ moves, outcome }: Attempt): string[] {
  return [...moves.map(({ turn }) => turn), outcome]
    .map(({ observation }, index) => joinPassage(moves[index - 1]?.text, observation));
}

/** An attempt's recap as a reflection. One that is too long keeps its end, where the outcome is. */
export function recapReflection(
  env: Environment,
  attempt: Attempt,
  tokenizer: TextTokenizer,
  { maxTokens }: { maxTokens: number },
): { tokens: number[]; maxTokens: number } {
  const texts = env.recap ? [env.recap(toLine(attempt), attempt.outcome)] : listPassages(attempt);
  const recap = texts.flatMap((text) => tokenizer.encode(text));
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
  const isUnknown = (text: string): boolean =>
    tokenizer.countUnknownWords(tokenizer.encode(text)) > 0;
  if (!isUnknown(rulesText(env))) return;
  const unknown = actions.filter(isUnknown);
  // Actions alone may be new in every instance, as ids are.
  if (unknown.length > actions.length / 2) {
    throw new InputError(
      `${source} was made for another environment: it does not know ${env.name}'s action "${
        unknown[0]
      }"`,
    );
  }
  if (moves.every(({ turn }) => isUnknown(turn.observation))) {
    throw new InputError(
      `${source} was made for another text: it has words that it does not know in all of ${env.name}'s turns. ` +
        "If it was trained on a summary, set env.view to summary",
    );
  }
}
