/**
 * Makes the built-in model: a vocabulary, then next-token training of all weights on random legal
 * play, where each reflection is a plain recap. It sees no expert move, not even an opponent's.
 */

import type { Environment, Turn } from "../../envs/environment.ts";
import { rulesText } from "../../envs/registry.ts";
import type { Backend } from "../../kernels/backend.ts";
import { type Architecture, baseShapes, freshWeights } from "../../models/decoder/architecture.ts";
import type { BuiltinModel } from "../../models/hf/builtin.ts";
import { imitate, LIKELIHOOD, type Target } from "../../models/loss.ts";
import { modelToDevice } from "../../models/model.ts";
import { Optimizer, warmUpAndDecay } from "../../models/optimizer.ts";
import type { Parameters } from "../../models/parameters.ts";
import { WordTokenizer } from "../../models/tokenizers/word.ts";
import { TokenTree } from "../../models/tree.ts";
import { keyFor } from "../algorithm/keys.ts";
import { addGradient, type Lesson, type Sums } from "../algorithm/update.ts";
import type { Config } from "../config/schema.ts";
import { type Attempt, toLine } from "../rollout/attempts.ts";
import { contextLimit } from "../rollout/create_player.ts";
import { playAtRandom, recapText, recapTokens } from "../rollout/random_play.ts";
import { replay } from "../rollout/replay.ts";
import { WordTranscript } from "../rollout/word_transcript.ts";
import type { Demonstrations } from "./demonstrations.ts";

const TOKENS_PER_STEP = 1024;
const VOCABULARY_MOVES = 20_000;
const VOCABULARY_DEMONSTRATIONS = 1000;
const MAX_POSITIONS = 8192;
/** Rollouts take these in turn, so that one warm start serves every memory mode. */
const MEMORY_MODES = ["both", "reflection", "both", "history"] as const;

/** Called after each step with the tokens seen so far. It may throw to stop the warm start. */
export type OnWarmStep = (tokens: number, loss: number) => void | Promise<void>;

/** Sets `gradients` to the mean gradient of the next lesson, at these weights. */
export type Tutor = (weights: Parameters, gradients: Parameters) => Promise<Sums>;

export interface WarmStartOptions {
  onStep?: OnWarmStep;
  demonstrations?: Demonstrations;
  /** May offer to compute the gradients elsewhere. */
  tutorFor?: (model: BuiltinModel) => Promise<Tutor | undefined>;
}

export async function warmStart(
  backend: Backend,
  env: Environment,
  config: Config,
  { onStep, demonstrations, tutorFor }: WarmStartOptions = {},
): Promise<BuiltinModel> {
  const { builtin, seed } = config;
  const tokenizer = await learnVocabulary(env, config, demonstrations);
  const architecture = architectureOf(builtin, tokenizer);
  const tensors = freshWeights(baseShapes(architecture), keyFor(seed, "weights", 0));
  const model: BuiltinModel = { kind: "builtin", architecture, tokenizer, tensors },
    { decoder } = modelToDevice(backend, model);
  using weights = decoder.weights;
  using optimizer = new Optimizer(weights);
  const lessons = warmLessons(env, config, tokenizer);
  const tutor: Tutor = await tutorFor?.(model) ??
    (async (_, gradients) => addGradient(decoder, (await lessons.next()).value, gradients));

  for (let seen = 0; seen < builtin.tokens;) {
    const { decisions, loss } = await tutor(weights, optimizer.gradients);
    const learningRate = builtin.learningRate * warmUpAndDecay(seen, builtin.tokens, decisions);
    await optimizer.step({ learningRate, weightDecay: 0.01, maxGradNorm: 1 });
    seen = Math.min(seen + decisions, builtin.tokens);
    await onStep?.(seen, loss / decisions);
  }
  return { ...model, tensors: await weights.read() };
}

function playNumber(env: Environment, config: Config, index: number): Promise<Attempt[]> {
  return playAtRandom(
    env,
    { ...config, stopOnWin: false },
    keyFor(config.seed, "warmStart", index),
  );
}

/** Each step's tokens, or one of several parts of them, without end. */
export async function* warmLessons(
  env: Environment,
  config: Config,
  tokenizer: WordTokenizer,
  { part, parts } = { part: 0, parts: 1 },
): AsyncGenerator<Lesson, never> {
  const options = { ...LIKELIHOOD, maxTokens: config.update.maxTokens };
  for (let count = 0;;) {
    const tree = new TokenTree(), targets: Target[] = [];
    for (; targets.length < TOKENS_PER_STEP / parts; count++) {
      const transcript = new WordTranscript(tree, tokenizer, {
        rules: rulesText(env),
        memory: MEMORY_MODES[count % MEMORY_MODES.length],
        mode: "choose",
        contextTokens: contextLimit(config.contextTokens, MAX_POSITIONS),
      });
      const attempts = await playNumber(env, config, count * parts + part);
      writeRollout(transcript, env, attempts, config.reflection.maxTokens);
      for (const node of transcript.written) {
        targets.push(imitate({ node: tree.parents[node], token: tree.tokens[node], logProb: 0 }));
      }
    }
    yield { tree, targets, signals: 0, options };
  }
}

function architectureOf(
  { width, layers, heads, kvHeads }: Config["builtin"],
  tokenizer: WordTokenizer,
): Architecture {
  return {
    vocabulary: tokenizer.words.length,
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
): Promise<WordTokenizer> {
  const texts = new Set([rulesText(env), ...env.vocabulary?.() ?? []]);
  const read = ({ task = "", observation, actions, open }: Turn): void => {
    for (const text of [task, observation, ...actions]) texts.add(text);
    if (open) texts.add(open.prefix).add(open.suffix).add(open.words.join(" "));
  };
  for (let index = 0, moves = 0; moves < VOCABULARY_MOVES; index++) {
    for (const attempt of await playNumber(env, config, index)) {
      moves += Math.max(1, attempt.moves.length);
      texts.add(attempt.outcome.observation).add(recapText(env, attempt));
      for (const { turn } of attempt.moves) read(turn);
    }
  }
  // Good play reaches places that random play does not.
  for (let key = 0; demonstrations && key < VOCABULARY_DEMONSTRATIONS; key++) {
    const { turns, outcome } = await demonstrations(key);
    turns.forEach(read);
    texts.add(outcome?.observation ?? "");
  }
  return WordTokenizer.learn(texts);
}

function writeRollout(
  transcript: WordTranscript,
  env: Environment,
  attempts: readonly Attempt[],
  maxTokens: number,
): void {
  attempts.forEach((attempt, index) => {
    if (index > 0 && transcript.reflects) {
      transcript.reflectionPrompt(maxTokens);
      transcript.remember(recapTokens(env, attempts[index - 1], transcript.tokenizer, maxTokens));
    }
    replay(transcript, toLine(attempt));
    transcript.conclude(attempt.outcome);
  });
}
