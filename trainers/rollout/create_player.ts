/** Makes a model's transcript and player, which differ for the built-in model and a pretrained one. */

import type { Environment, TextStyle } from "../../envs/environment.ts";
import { rulesText } from "../../envs/registry.ts";
import type { Model } from "../../models/model.ts";
import { WordTokenizer } from "../../models/tokenizers/word.ts";
import type { TokenTree } from "../../models/tree.ts";
import type { Config } from "../config/schema.ts";
import { ChatTranscript } from "./chat_transcript.ts";
import { type Ask, ModelPlayer } from "./player.ts";
import type { Context } from "./transcript.ts";
import { WordTranscript } from "./word_transcript.ts";

/** How many of an action's branching points are sampled in one read, where reads are costly. */
const LOOKAHEAD = 32;
/** A batch is decoded some tokens past a short reply's end, and those need positions too. */
const SPARE_POSITIONS = 16;

export type PlayerOptions = Pick<
  Config,
  "memory" | "mode" | "contextTokens" | "replyTokens" | "reflection"
>;

export function textStyle({ tokenizer }: Pick<Model, "tokenizer">): TextStyle {
  return tokenizer instanceof WordTokenizer ? "terse" : "full";
}

/** The longest context: the setting, unless the model has fewer positions. */
export function contextLimit(contextTokens: number, maxPositions: number): number {
  return Math.min(contextTokens, maxPositions - SPARE_POSITIONS);
}

export function createTranscript(
  env: Environment,
  { tokenizer, decoder }: {
    tokenizer: Model["tokenizer"];
    decoder: Pick<Model["decoder"], "architecture">;
  },
  tree: TokenTree,
  { memory, mode, contextTokens }: Pick<PlayerOptions, "memory" | "mode" | "contextTokens">,
): Context {
  const options = {
    rules: rulesText(env, textStyle({ tokenizer })),
    memory,
    mode,
    contextTokens: contextLimit(contextTokens, decoder.architecture.maxPositions),
  };
  return tokenizer instanceof WordTokenizer
    ? new WordTranscript(tree, tokenizer, options)
    : new ChatTranscript(tree, tokenizer, options);
}

export function createPlayer(
  env: Environment,
  model: Model,
  { tree, ask, key }: { tree: TokenTree; ask: Ask; key: number },
  options: PlayerOptions,
): ModelPlayer {
  return new ModelPlayer(createTranscript(env, model, tree, options), ask, key, {
    mode: options.mode,
    replyTokens: options.replyTokens,
    reflectionTokens: options.reflection.maxTokens,
    lookahead: model.decoder.backend.tokensPerRead > 1 ? LOOKAHEAD : 1,
  });
}
