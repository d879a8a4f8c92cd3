/**
 * Makes the built-in model: a vocabulary, then next-token training of all weights on random legal
 * play, where each reflection is a plain recap. It sees no expert move, not even an opponent's.
 */

import type { Environment, Turn } from "../../envs/environment.ts";
import { rulesText } from "../../envs/registry.ts";
import { type Architecture, baseShapes, freshWeights } from "../../models/decoder/architecture.ts";
import type { BuiltinModel } from "../../models/hf/builtin.ts";
import type { Decision } from "../../models/loss.ts";
import { Vocabulary, type WordTokenizer } from "../../models/tokenizers/word.ts";
import { TokenTree } from "../../models/tree.ts";
import { pauseForEvents } from "../../util/pause.ts";
import { keyFor } from "../algorithm/keys.ts";
import type { Config } from "../config/schema.ts";
import type { Attempt } from "../rollout/attempts.ts";
import { contextLimit } from "../rollout/create_player.ts";
import { playAtRandom, recapReflection, recapText } from "../rollout/random_play.ts";
import { replayAttempt } from "../rollout/replay.ts";
import { WordTranscript } from "../rollout/word_transcript.ts";
import type { Demonstrations } from "./demonstrations.ts";
import type { SupervisedPhase } from "./fit.ts";

const TOKENS_PER_STEP = 1024;
const VOCABULARY_MOVES = 20_000;
/** The most text that random play reads for the vocabulary, which takes a few seconds. */
const VOCABULARY_LETTERS = 2 ** 26;
const VOCABULARY_DEMONSTRATIONS = 1000;
const MAX_POSITIONS = 8192;
/** Rollouts take these in turn, so that one warm start serves every memory mode. */
const MEMORY_MODES = ["both", "reflection", "both", "history"] as const;

/** The built-in model before its warm start: a vocabulary from random play, and random weights. */
export async function createBuiltinModel(
  env: Environment,
  config: Config,
  { demonstrations, signal }: { demonstrations?: Demonstrations; signal?: AbortSignal } = {},
): Promise<BuiltinModel> {
  const tokenizer = await learnVocabulary(env, config, demonstrations, signal);
  const architecture = builtinArchitecture(config.builtin, tokenizer.words.length);
  const tensors = freshWeights(baseShapes(architecture), keyFor(config.seed, "weights", 0));
  return { kind: "builtin", architecture, tokenizer, tensors };
}

function randomRollout(
  env: Environment,
  config: Config,
  index: number,
  signal?: AbortSignal,
): Promise<Attempt[]> {
  return playAtRandom(
    env,
    { ...config, stopOnWin: false, signal },
    keyFor(config.seed, "warmStart", index),
  );
}

/** Training on every token of random rollouts. It is counted in tokens. */
export function warmStart(
  env: Environment,
  config: Config,
  { tokenizer }: BuiltinModel,
  signal?: AbortSignal,
): SupervisedPhase {
  let count = 0;
  const nextBatch: SupervisedPhase["nextBatch"] = async () => {
    const tree = new TokenTree(), decisions: Decision[] = [];
    for (; decisions.length < TOKENS_PER_STEP; count++) {
      const transcript = new WordTranscript(tree, tokenizer, {
        rules: rulesText(env),
        memory: MEMORY_MODES[count % MEMORY_MODES.length],
        mode: "choose",
        contextTokens: contextLimit(config.contextTokens, MAX_POSITIONS),
      });
      const attempts = await randomRollout(env, config, count, signal);
      for (const attempt of attempts) {
        const recap = attempt === attempts.at(-1)
          ? undefined
          : recapReflection(env, attempt, tokenizer, config.reflection);
        replayAttempt(transcript, attempt, recap);
      }
      for (const node of transcript.written) {
        decisions.push({ node: tree.parents[node], token: tree.tokens[node], logProb: 0 });
      }
    }
    return { tree, decisions, units: decisions.length };
  };
  return {
    phase: "warm-start",
    total: config.builtin.tokens,
    learningRate: config.builtin.learningRate,
    nextBatch,
  };
}

export function builtinArchitecture(
  { width, layers, heads, kvHeads }: Config["builtin"],
  vocabulary: number,
): Architecture {
  return {
    vocabulary,
    width,
    mlpWidth: 2 * width,
    layers,
    heads,
    kvHeads,
    headDim: width / heads,
    maxPositions: MAX_POSITIONS,
    normEpsilon: 1e-6,
    ropeTheta: 10_000,
  };
}

async function learnVocabulary(
  env: Environment,
  config: Config,
  demonstrations?: Demonstrations,
  signal?: AbortSignal,
): Promise<WordTokenizer> {
  const vocabulary = new Vocabulary();
  const add = (text: string): void => vocabulary.add(text);
  const read = ({ task = "", observation, actions, open }: Turn): void => {
    [task, observation, ...actions].forEach(add);
    if (open) [open.prefix, open.suffix, ...open.words].forEach(add);
  };
  [rulesText(env), ...env.vocabulary?.() ?? []].forEach(add);
  for (let index = 0, moves = 0; moves < VOCABULARY_MOVES; index++) {
    for (const attempt of await randomRollout(env, config, index, signal)) {
      moves += Math.max(1, attempt.moves.length);
      [attempt.outcome.observation, recapText(env, attempt)].forEach(add);
      for (const { turn } of attempt.moves) read(turn);
    }
    if (vocabulary.letters >= VOCABULARY_LETTERS) break;
  }
  // Good play reaches places that random play does not.
  for (let key = 0; demonstrations && key < VOCABULARY_DEMONSTRATIONS; key++) {
    await pauseForEvents(signal);
    const { turns, outcome } = await demonstrations(key);
    turns.forEach(read);
    add(outcome?.observation ?? "");
  }
  return vocabulary.toTokenizer();
}
