/** Trains a model to repeat demonstrations, before MAGE starts. */

import type { Environment } from "../../envs/environment.ts";
import { hash } from "../../kernels/random.ts";
import { type Decision, imitate, LIKELIHOOD, scoreTargets } from "../../models/loss.ts";
import type { Model } from "../../models/model.ts";
import { Optimizer, warmUpAndDecay } from "../../models/optimizer.ts";
import type { Parameters } from "../../models/parameters.ts";
import { TokenTree } from "../../models/tree.ts";
import { keyFor } from "../algorithm/keys.ts";
import type { Config } from "../config/schema.ts";
import { mean } from "../metrics/statistics.ts";
import { toLine } from "../rollout/attempts.ts";
import { createTranscript, textStyle } from "../rollout/create_player.ts";
import { playAtRandom, recapTokens } from "../rollout/random_play.ts";
import { replay } from "../rollout/replay.ts";
import type { Transcript } from "../rollout/transcript.ts";
import type { Demonstration, Demonstrations } from "./demonstrations.ts";

export interface Lesson {
  env: Environment;
  config: Config;
  demonstrations: Demonstrations;
  /** Called after each step. It may throw to stop. */
  onStep(done: number, loss: number): void | Promise<void>;
}

/** `weights` are those of the model that are trained. */
export async function imitateDemonstrations(
  model: Model,
  weights: Parameters,
  { env, config, demonstrations, onStep }: Lesson,
): Promise<void> {
  const { steps, batch, learningRate: peak } = config.demonstrations;
  using optimizer = new Optimizer(weights);
  for (let step = 0; step < steps; step++) {
    const tree = new TokenTree(), decisions: Decision[] = [];
    for (let index = 0; index < batch; index++) {
      const key = keyFor(config.seed, "demonstrations", step, index);
      const shown = await demonstrations(key),
        transcript = createTranscript(env, model, tree, config);
      // The built-in model would otherwise forget how a later attempt looks, and how to reflect.
      if (textStyle(model) === "terse" && config.memory !== "none" && index % 2 === 1) {
        const failures = Math.min(index % 4 === 1 ? 1 : 2, config.attempts - 1);
        decisions.push(...await fumble(transcript, env, config, shown, failures, key));
      }
      decisions.push(
        ...config.mode === "free" ? inTags(transcript, shown, config) : replay(transcript, shown),
      );
    }
    const scores = await scoreTargets(model.decoder, tree, decisions.map(imitate), {
      ...LIKELIHOOD,
      maxTokens: model.limits?.maxTokens ?? config.update.maxTokens,
      recompute: model.limits?.recompute,
      gradients: optimizer.gradients,
    });
    const learningRate = peak * warmUpAndDecay(step, steps);
    await optimizer.step({ learningRate, weightDecay: 0.01, maxGradNorm: 1 });
    await onStep(step + 1, mean(scores.map(({ loss }) => loss)));
  }
}

/** Adds attempts of random moves, of which only the recaps are imitated. */
async function fumble(
  transcript: Transcript,
  env: Environment,
  config: Config,
  { instance, actions }: Demonstration,
  attempts: number,
  key: number,
): Promise<Decision[]> {
  if (instance === undefined) return [];
  const protocol = { ...config, attempts, maxTurns: actions.length, stopOnWin: false };
  return (await playAtRandom(env, protocol, hash(key), instance)).flatMap((attempt) => {
    replay(transcript, toLine(attempt));
    transcript.conclude(attempt.outcome);
    if (!transcript.reflects) return [];
    const { maxTokens } = config.reflection;
    const recap = recapTokens(env, attempt, transcript.tokenizer, maxTokens);
    const prompt = transcript.reflectionPrompt(maxTokens);
    transcript.remember(recap);
    return asFreeText(transcript, prompt, recap);
  });
}

function inTags(
  transcript: Transcript,
  { turns, actions }: Demonstration,
  { replyTokens }: Config,
): Decision[] {
  return actions.flatMap((action, index) => {
    const prompt = transcript.prompt(turns[index], replyTokens);
    const tokens = transcript.tokenizer.encode(`<action>${action}</action>`).slice(0, replyTokens);
    transcript.answer(tokens);
    return asFreeText(transcript, prompt, tokens);
  });
}

function asFreeText(
  { tree, tokenizer }: Transcript,
  prompt: number,
  tokens: readonly number[],
): Decision[] {
  let next = prompt;
  return [...tokens, tokenizer.ends[0]].map((token) => {
    const node = next;
    next = tree.child(node, token);
    return { node, token, logProb: 0 };
  });
}
