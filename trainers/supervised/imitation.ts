/** Trains a model to repeat demonstrations, before MAGE starts. */

import type { Environment, Line, Outcome } from "../../envs/environment.ts";
import { hash } from "../../kernels/random.ts";
import { type Decision, imitate } from "../../models/loss.ts";
import type { Model } from "../../models/model.ts";
import { encodeReply } from "../../models/tokenizers/chat.ts";
import { TokenTree } from "../../models/tree.ts";
import { InputError } from "../../util/errors.ts";
import { keyFor } from "../algorithm/keys.ts";
import type { Config } from "../config/schema.ts";
import { createTranscript, textStyle } from "../rollout/create_player.ts";
import { inTags } from "../rollout/prompts.ts";
import { playAtRandom, recapReflection } from "../rollout/random_play.ts";
import { freeText, replay, replayAttempt } from "../rollout/replay.ts";
import type { Context } from "../rollout/transcript.ts";
import type { Exchange } from "./chat_demonstrations.ts";
import type { SupervisedPhase } from "./fit.ts";

export interface Demonstration extends Line {
  /** The instance that was played. It is absent if the file gave the turns themselves. */
  instance?: number;
  outcome?: Outcome;
  /** A chat's replies, which take the place of `turns` and `actions`. */
  chat?: readonly Exchange[];
}

/** Draws one demonstration for each key. */
export type Demonstrations = (key: number) => Promise<Demonstration>;

/** Training on the actions of demonstrations. It is counted in steps. */
export function imitation(
  env: Environment,
  config: Config,
  model: Model,
  demonstrations: Demonstrations,
): SupervisedPhase {
  const { steps, batch, learningRate } = config.demonstrations;
  let step = 0;
  const nextBatch: SupervisedPhase["nextBatch"] = async () => {
    const tree = new TokenTree(), decisions: Decision[] = [];
    for (let index = 0; index < batch; index++) {
      const key = keyFor(config.seed, "demonstrations", step, index);
      const shown = await demonstrations(key),
        transcript = createTranscript(env, model, tree, config);
      // The built-in model would otherwise forget how a later attempt looks, and how to reflect.
      if (textStyle(model) === "terse" && config.memory !== "none" && index % 2 === 1) {
        const failures = Math.min(index % 4 === 1 ? 1 : 2, config.attempts - 1);
        decisions.push(...await addRandomAttempts(transcript, env, config, shown, failures, key));
      }
      decisions.push(...teach(transcript, shown, config));
    }
    step++;
    return { tree, targets: decisions.map(imitate), units: 1 };
  };
  return { phase: "demonstrations", total: steps, learningRate, nextBatch };
}

/** Adds attempts of random moves, of which only the recaps are imitated. */
async function addRandomAttempts(
  transcript: Context,
  env: Environment,
  config: Config,
  { instance, actions }: Demonstration,
  attempts: number,
  key: number,
): Promise<Decision[]> {
  if (instance === undefined) return [];
  const short = { ...config, attempts, maxTurns: actions.length, stopOnWin: false };
  return (await playAtRandom(env, short, hash(key), instance)).flatMap((attempt) => {
    const recap = recapReflection(env, attempt, transcript.tokenizer, config.reflection);
    return replayAttempt(transcript, attempt, recap).reflection;
  });
}

/** Adds a demonstration to a transcript, and returns the decisions to imitate. */
export function teach(transcript: Context, shown: Demonstration, config: Config): Decision[] {
  if (!shown.chat && config.mode === "choose") return replay(transcript, shown).moves.flat();
  const exchanges = shown.chat ?? shown.actions.map((action, index): Exchange => {
    const reply = inTags(action, "action");
    return { turn: shown.turns[index], taught: reply, kept: reply };
  });
  return exchanges.flatMap((exchange) => teachReply(transcript, exchange, config));
}

function teachReply(
  transcript: Context,
  { turn, taught, kept }: Exchange,
  { replyTokens }: Config,
): Decision[] {
  const { tokenizer } = transcript, tokens = encodeReply(tokenizer, taught ?? "");
  if (tokens.length > replyTokens) {
    throw new InputError(
      `a demonstrated reply takes ${tokens.length} tokens, and would be cut off at ${replyTokens}: ` +
        "raise replyTokens",
    );
  }
  const prompt = transcript.prompt(turn, replyTokens);
  transcript.answer(tokenizer.encode(kept));
  return taught === undefined ? [] : freeText(transcript, prompt, tokens);
}
