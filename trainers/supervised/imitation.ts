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
import { type Attempt, isTimeout, toLine } from "../rollout/attempts.ts";
import { createTranscript, textStyle } from "../rollout/create_player.ts";
import { inTags } from "../rollout/prompts.ts";
import { playAtRandom, recapReflection } from "../rollout/random_play.ts";
import { concludeAttempt, freeText, replay, replayAttempt } from "../rollout/replay.ts";
import type { Context } from "../rollout/transcript.ts";
import type { Exchange } from "./chat_demonstrations.ts";
import type { SupervisedPhase } from "./fit.ts";

/** The built-in model's matrices take Muon's steps, at this many times `learningRate`. */
const MUON_FACTOR = 2.5;

export interface Demonstration extends Line {
  /** The instance that was played. It is absent if the file gave the turns themselves. */
  instance?: number;
  outcome?: Outcome;
  /** The attempts before this one, if the environment gave a list of attempts. They are taught too. */
  earlier?: readonly Attempt[];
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
  const isBuiltin = textStyle(model) === "terse";
  let step = 0;
  const nextBatch: SupervisedPhase["nextBatch"] = async () => {
    const tree = new TokenTree(), decisions: Decision[] = [];
    for (let index = 0; index < batch; index++) {
      const key = keyFor(config.seed, "demonstrations", step, index);
      const shown = await demonstrations(key),
        transcript = createTranscript(env, model, tree, config);
      // The built-in model would otherwise forget how a later attempt looks, and how to reflect.
      if (isBuiltin && !shown.earlier && config.memory !== "none" && index % 2 === 1) {
        const failures = Math.min(index % 4 === 1 ? 1 : 2, config.attempts - 1);
        decisions.push(...await addRandomAttempts(transcript, env, config, shown, failures, key));
      }
      decisions.push(...teach(transcript, env, shown, config));
    }
    step++;
    return { tree, targets: decisions.map(imitate), units: 1 };
  };
  const matrixRate = isBuiltin ? MUON_FACTOR * learningRate : undefined;
  return { phase: "demonstrations", total: steps, learningRate, matrixRate, nextBatch };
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
export function teach(
  transcript: Context,
  env: Environment,
  shown: Demonstration,
  config: Config,
): Decision[] {
  const { earlier = [] } = shown;
  // A later attempt acts on what the earlier ones revealed, which an agent with no memory cannot.
  if (config.memory === "none" && earlier.length > 0) {
    return teachEarlier(transcript, earlier[0], config);
  }
  const decisions = earlier.flatMap((attempt) => {
    const moves = teachEarlier(transcript, attempt, config);
    const recap = transcript.reflects
      ? recapReflection(env, attempt, transcript.tokenizer, config.reflection)
      : undefined;
    return [...moves, ...concludeAttempt(transcript, attempt.outcome, recap)];
  });
  return [...decisions, ...teachMoves(transcript, shown, config).flat()];
}

/** A move that loses an earlier attempt is there to be remembered, and is not imitated. */
function teachEarlier(transcript: Context, attempt: Attempt, config: Config): Decision[] {
  const moves = teachMoves(transcript, toLine(attempt), config), { outcome } = attempt;
  const isLost = !outcome.won && !outcome.drawn && !isTimeout(outcome);
  return (isLost ? moves.slice(0, -1) : moves).flat();
}

function teachMoves(transcript: Context, shown: Demonstration, config: Config): Decision[][] {
  if (!shown.chat && config.mode === "choose") return replay(transcript, shown).moves;
  const exchanges = shown.chat ?? shown.actions.map((action, index): Exchange => {
    const reply = inTags(action, "action");
    return { turn: shown.turns[index], taught: reply, kept: reply };
  });
  return exchanges.map((exchange) => teachReply(transcript, exchange, config));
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
