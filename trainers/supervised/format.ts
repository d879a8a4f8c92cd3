/**
 * The start of a model that cannot write `free` mode's tags. It imitates random legal play, with each
 * action in its tags and a recap as each reflection. That needs no expert, and favours no action.
 */

import type { Environment } from "../../envs/environment.ts";
import { type Decision, imitate } from "../../models/loss.ts";
import type { Model } from "../../models/model.ts";
import { encodeReply } from "../../models/tokenizers/chat.ts";
import type { TextTokenizer } from "../../models/tokenizers/word.ts";
import { TokenTree } from "../../models/tree.ts";
import { keyFor } from "../algorithm/keys.ts";
import type { OpponentWeight } from "../algorithm/population.ts";
import type { Config } from "../config/schema.ts";
import { drawRolloutSpec, playEach } from "../evaluation/evaluate_model.ts";
import { mean } from "../metrics/statistics.ts";
import type { Attempt } from "../rollout/attempts.ts";
import { rolloutOptions } from "../rollout/batch.ts";
import { createTranscript } from "../rollout/create_player.ts";
import { inTags } from "../rollout/prompts.ts";
import { playAtRandom } from "../rollout/random_play.ts";
import { freeText } from "../rollout/replay.ts";
import type { Context } from "../rollout/transcript.ts";
import type { WorkerPool } from "../workers/tasks.ts";
import type { SupervisedPhase } from "./fit.ts";

export const FORMAT_WARNING =
  "few of the model's replies are valid, so it first learns to answer " +
  "in tags, without reasoning. If they are only cut off, raise replyTokens and reflection.maxTokens";

const TRIAL_ROLLOUTS = 16;
/** With fewer invalid replies than this, the penalty for them teaches the tags soon enough. */
const MOST_INVALID = 0.75;
/** The format shows in the first moves of an attempt, so later ones would only cost time. */
const MAX_TURNS = { trial: 1, taught: 6 };

/** Plays a few short rollouts, to see whether nearly all moves or nearly all reflections are invalid. */
export async function needsFormat(
  workers: WorkerPool,
  opponents: readonly OpponentWeight[],
  config: Config,
): Promise<boolean> {
  const { mode, formatSteps, thinking, adapter, demonstrations, seed, seats, temperature } = config;
  // The phase would undo what each of the last three is there for.
  if (mode !== "free" || formatSteps === 0 || thinking || adapter || demonstrations.from) {
    return false;
  }
  const specs = Array.from(
    { length: TRIAL_ROLLOUTS },
    (_, index) =>
      drawRolloutSpec(keyFor(seed, "warmStart", 0, index), index, opponents, seats, false),
  );
  const options = rolloutOptions(shorten(config, MAX_TURNS.trial), {
    temperature,
    topK: 0,
    topP: 1,
  });
  const attempts = (await playEach(workers, specs, options)).flatMap(({ attempts }) => attempts);
  const moves = attempts.flatMap(({ moves }) => moves);
  const reflections = attempts.flatMap(({ reflection }) => reflection ?? []);
  return [moves, reflections].some((all) => mean(all.map(({ valid }) => +!valid)) > MOST_INVALID);
}

function shorten(config: Config, maxTurns: number): Config {
  return {
    ...config,
    attempts: Math.min(config.attempts, 2),
    maxTurns: Math.min(config.maxTurns, maxTurns),
    stopOnWin: false,
  };
}

/** Training on the replies of random rollouts. It is counted in steps. */
export function formatPhase(
  env: Environment,
  config: Config,
  model: Model,
  signal?: AbortSignal,
): SupervisedPhase {
  const { formatSteps: total, demonstrations: { batch, learningRate } } = config;
  const short = { ...shorten(config, MAX_TURNS.taught), text: "full", signal } as const;
  let rollouts = 0;
  const nextBatch: SupervisedPhase["nextBatch"] = async () => {
    const tree = new TokenTree(), decisions: Decision[] = [];
    for (let index = 0; index < batch; index++) {
      const attempts = await playAtRandom(
        env,
        short,
        keyFor(config.seed, "warmStart", 1, rollouts++),
      );
      decisions.push(...teachRollout(createTranscript(env, model, tree, config), attempts, config));
    }
    return { tree, targets: decisions.map(imitate), units: 1 };
  };
  return { phase: "format", total, learningRate, nextBatch };
}

/** Adds a rollout to a transcript, and returns the decisions of the replies that fit their limits. */
function teachRollout(
  transcript: Context,
  attempts: readonly Attempt[],
  config: Config,
): Decision[] {
  const { tokenizer } = transcript, { replyTokens, reflection: { maxTokens } } = config;
  const decisions: Decision[] = [];
  const teach = (prompt: number, reply: string, limit: number): readonly number[] => {
    const tokens = encodeReply(tokenizer, reply);
    if (tokens.length <= limit) decisions.push(...freeText(transcript, prompt, tokens));
    return tokens;
  };
  for (const attempt of attempts) {
    for (const { turn, text } of attempt.moves) {
      const prompt = transcript.prompt(turn, replyTokens);
      transcript.answer(teach(prompt, inTags(text, "action"), replyTokens));
    }
    transcript.conclude(attempt.outcome);
    if (!transcript.reflects || attempt === attempts.at(-1)) continue;
    const prompt = transcript.reflectionPrompt(maxTokens);
    transcript.remember(teach(prompt, recap(attempt, tokenizer, maxTokens), maxTokens));
  }
  return decisions;
}

/** What was done and what came of it, in tags. It loses its first words until it fits. */
function recap({ moves, outcome }: Attempt, tokenizer: TextTokenizer, maxTokens: number): string {
  const actions = moves.map(({ text }) => text).join(", ");
  const words = `I chose ${actions}. ${outcome.observation}`.trim().split(/\s+/).slice(-maxTokens);
  const reply = (): string => inTags(words.join(" "), "remark");
  while (words.length > 0 && encodeReply(tokenizer, reply()).length >= maxTokens) words.shift();
  return reply();
}
