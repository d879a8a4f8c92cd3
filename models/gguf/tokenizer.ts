/**
 * A chat tokenizer as GGUF metadata. llama.cpp does not read a tokenizer's steps, but picks one of
 * its own by name, so a tokenizer that has no twin there is refused.
 */

import { InputError } from "../../util/errors.ts";
import type { ChatTokenizer } from "../tokenizers/chat.ts";
import type { TokenizerDefinition } from "../tokenizers/chat_files.ts";
import { METASPACE, splitStep, WORD_PATTERNS } from "../tokenizers/chat_pipeline.ts";
import { pinVariables } from "../tokenizers/chat_template.ts";
import type { Metadata } from "./file.ts";

const TOKEN_TYPES = { normal: 1, control: 3, added: 4, unused: 5, byte: 6 };

/** llama.cpp's names for byte-level tokenizers, with the patterns by which each cuts a text. */
const BYTE_LEVEL_NAMES = {
  "gpt-2": [WORD_PATTERNS.gpt2],
  "smollm": [WORD_PATTERNS.digit, WORD_PATTERNS.gpt2],
  "qwen2": [WORD_PATTERNS.qwen2],
  "llama-bpe": [WORD_PATTERNS.llama3],
};

function refuse(cause: string): never {
  throw new InputError(
    `llama.cpp would tokenize this model's chats differently, as ${cause}: export it with --merge`,
  );
}

/** Describes a tokenizer for a model that has `vocabulary` rows in its embedding. */
export function describeTokenizer(tokenizer: ChatTokenizer, vocabulary: number): Metadata {
  const { definition, template, ends: [eos, eot, eom] } = tokenizer, { named, added } = definition;
  const stripping = added.find((token) =>
    (token.lstrip || token.rstrip) &&
    (!tokenizer.controls.has(token.id) || tokenizer.templateTokens.includes(token))
  );
  if (stripping) refuse(`${stripping.content} takes in the white space beside it`);

  const { tokens, types } = listTokens(tokenizer, vocabulary),
    bos = tokens.indexOf(named.bos_token);
  const isByteLevel = definition.preTokenizers.some(({ type }) => type === "ByteLevel");
  const { lead = "", ...model } = isByteLevel
    ? describeByteLevel(definition)
    : describeSentencePiece(tokenizer, tokens);
  return {
    ...model,
    "tokenizer.ggml.tokens": tokens,
    "tokenizer.ggml.token_type": types,
    "tokenizer.ggml.bos_token_id": bos < 0 ? undefined : bos,
    "tokenizer.ggml.eos_token_id": eos,
    "tokenizer.ggml.eot_token_id": eot,
    "tokenizer.ggml.eom_token_id": eom,
    // llama.cpp then drops the template's own, and Ollama's templates leave it to this setting.
    "tokenizer.ggml.add_bos_token": bos >= 0 && template.source.includes("bos_token") &&
      template.segments.start.startsWith(named.bos_token),
    "tokenizer.ggml.add_eos_token": false,
    // llama.cpp knows no other named token than these two, and takes `eos_token` to be the first end.
    "tokenizer.chat_template": (lead && `{{ "${lead}" }}`) + pinVariables(template.source, named),
  };
}

function listTokens(
  { definition: { model, added }, controls, ends }: ChatTokenizer,
  vocabulary: number,
): { tokens: string[]; types: Int32Array } {
  const tokens = Array.from({ length: vocabulary }, (_, id) => `[PAD${id}]`);
  const types = new Int32Array(vocabulary).fill(TOKEN_TYPES.unused);
  const put = (id: number, text: string, type: keyof typeof TOKEN_TYPES): void => {
    if (id < vocabulary) [tokens[id], types[id]] = [text, TOKEN_TYPES[type]];
  };
  for (const [text, id] of Object.entries(model.vocab)) {
    put(id, text, model.byte_fallback && /^<0x\w\w>$/.test(text) ? "byte" : "normal");
  }
  for (const { id, content, special } of added) {
    // A reply's text leaves out control tokens. It must lose its end, but keep a plain `</think>`.
    put(id, content, (special && controls.has(id)) || ends.includes(id) ? "control" : "added");
  }
  return { tokens, types };
}

function listMerges({ model }: TokenizerDefinition): string[][] {
  return model.merges.map((merge) => typeof merge === "string" ? merge.split(" ") : merge);
}

/** The metadata of a kind of tokenizer, and text that must come before the template's. */
type Description = Metadata & { lead?: string };

function describeByteLevel(definition: TokenizerDefinition): Description {
  const { normalizers, preTokenizers, prefixSpace, model } = definition;
  if (prefixSpace !== "never") refuse("its tokenizer adds a prefix space");
  // Text that is not in NFC is rare, and llama.cpp's own files of Qwen leave that step out too.
  if (normalizers.some(({ type }) => type !== "NFC")) refuse("its tokenizer has a normalizer");
  const splits = preTokenizers.slice(0, -1).map(({ pattern }) => JSON.stringify(pattern)).join();
  const [name] =
    Object.entries(BYTE_LEVEL_NAMES).find(([name, patterns]) =>
      splits === patterns.map((text) => JSON.stringify(splitStep(text).pattern)).join() &&
      !!model.ignore_merges === (name === "llama-bpe")
    ) ?? refuse("its pre-tokenizer is none of GPT-2's, SmolLM's, Qwen's and Llama 3's");
  return {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": name,
    "tokenizer.ggml.merges": listMerges(definition).map((pair) => pair.join(" ")),
  };
}

/** llama.cpp merges the pair that makes the token of the highest score, so scores follow the merges. */
function describeSentencePiece(
  { definition, template: { segments }, templateTokens }: ChatTokenizer,
  tokens: readonly string[],
): Description {
  const { normalizers, preTokenizers, prefixSpace, model } = definition;
  const steps = [...normalizers, ...preTokenizers];
  const marksSpaces = steps.length === 1 &&
    [steps[0].replacement, steps[0].content].includes(METASPACE);
  if (!marksSpaces || !model.byte_fallback) {
    refuse("its tokenizer is not SentencePiece's usual BPE");
  }
  // It puts a prefix space before every text between added tokens, or before none.
  const hasSpacedText = templateTokens.some(({ content }) =>
    Object.values(segments).some((text) => text.includes(`${content} `))
  );
  if (prefixSpace === "unspaced" && hasSpacedText) {
    refuse("it would double a space in the template");
  }
  const startsWithWord = !segments.start.startsWith(" ") &&
    !definition.added.some(({ content }) => segments.start.startsWith(content));

  const merged = listMerges(definition).map((pair, rank) => [pair.join(""), rank] as const);
  const firstRank = new Map(merged.reverse());
  return {
    "lead": prefixSpace === "first" && startsWithWord ? " " : "",
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.scores": Float32Array.from(
      tokens,
      (text) => -(firstRank.get(text) ?? merged.length),
    ),
    "tokenizer.ggml.add_space_prefix": prefixSpace === "always" || prefixSpace === "unspaced",
  };
}
