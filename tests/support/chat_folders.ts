/** Tiny model folders in the many forms that tokenizers and chat templates take on the hub. */

import { join } from "node:path";
import type { Random } from "../../envs/environment.ts";
import type { Architecture } from "../../models/decoder/architecture.ts";
import { WORD_PATTERNS } from "../../models/tokenizers/chat_pipeline.ts";
import { BYTE_LETTERS, HEADED, NO_SYSTEM, THINKING } from "./chat.ts";
import { editJson } from "./folders.ts";
import { architecture, llama, writePretrained } from "./models.ts";

const sizes = { vocabulary: 512, width: 32, mlpWidth: 64, headDim: 16, maxPositions: 2048 };
export const FAMILIES = {
  llama: { ...llama, ...sizes },
  qwen2: { ...architecture, ...sizes, headDim: 8, headNorms: false, biases: ["qkv"] },
  qwen3: { ...architecture, ...sizes },
} satisfies Record<string, Architecture>;

const each = (body: string) => `{% for m in messages %}${body}{% endfor %}`;

export const TEMPLATES = {
  thinking: THINKING,
  headed: HEADED,
  noSystem: NO_SYSTEM,
  /** DeepSeek's: every reply starts inside a thought. */
  opensThinking: each("<|open|>{{ m.role }}\n{{ m.content }}<|close|>\n") +
    "<|open|>assistant\n<think>\n",
  /** Zephyr's: the roles are plain text. */
  plainRoles: each("<|{{ m.role }}|>{{ '\\n' + m.content + eos_token }}\n") +
    "{{ '<|assistant|>\\n' }}",
  /** Llama 2's: spaces around a reply. */
  bracketed: "{{ bos_token }}" + each(
    "{% if m.role == 'assistant' %} {{ m.content.strip() }} {{ eos_token }}" +
      "{% else %}[INST] {{ m.content }} [/INST]{% endif %}",
  ),
  /** Alpaca's: no token between messages, and a prompt that ends in a space. */
  headings: each("## {{ m.role }}: {{ m.content }}\n\n") + "## assistant: ",
  /** Phi's: a message touches a token. It also names a token of its own, and is saved by Windows. */
  touching: each("\r\n  {{- turn_token }}{{ m.content }}<|close|>") + "{{ turn_token }}\r\n",
};

/** Pieces that reach across the places where one tokenizer or another cuts a text. */
const WORDS = [
  " heads",
  "heads",
  " tails",
  "tails",
  "  1",
  "123",
  "'s",
  "'LL",
  ".\n\n",
  "\n\n",
  "é",
]
  .concat(" [INST]", "assistant\n", "s.", "a b", ": h", "²3", "\u0085 ", " Rules");
const CONTROLS = ["<s>", "<|open|>", "<|close|>", "<|stop|>"];
const OTHERS = ["<think>", "</think>", "<action>", "<tool>", "o'clock"];

const byteLevel = (more = {}) => (
  { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false, ...more }
);
const sequence = (...pretokenizers: object[]) => ({ type: "Sequence", pretokenizers });
const split = (Regex: string, behavior = "Isolated") => (
  { type: "Split", pattern: { Regex }, behavior, invert: behavior === "Removed" }
);
const metaspace = (prepend_scheme: string, split = false) => (
  { type: "Metaspace", replacement: "▁", prepend_scheme, split }
);
const replace = (String: string, content: string) => (
  { type: "Replace", pattern: { String }, content }
);

export const BYTE_LEVEL_STEPS = {
  gpt2: { pre_tokenizer: byteLevel({ use_regex: true }) },
  spaced: { pre_tokenizer: byteLevel({ use_regex: true, add_prefix_space: true }) },
  smollm: {
    pre_tokenizer: sequence(
      { type: "Digits", individual_digits: true },
      byteLevel({ use_regex: true }),
    ),
  },
  qwen2: {
    normalizer: { type: "NFC" },
    pre_tokenizer: sequence(split(WORD_PATTERNS.qwen2), byteLevel()),
  },
  llama3: { pre_tokenizer: sequence(split(WORD_PATTERNS.llama3), byteLevel()) },
  olmo: { pre_tokenizer: sequence(split(WORD_PATTERNS.llama3, "Removed"), byteLevel()) },
  falcon: {
    pre_tokenizer: sequence(
      { type: "Punctuation", behavior: "Contiguous" },
      byteLevel({ use_regex: true }),
      { type: "Digits", individual_digits: false },
    ),
  },
};
export const SENTENCEPIECE_STEPS = {
  prepend: {
    normalizer: {
      type: "Sequence",
      normalizers: [{ type: "Prepend", prepend: "▁" }, replace(" ", "▁")],
    },
  },
  first: { pre_tokenizer: metaspace("first") },
  always: { pre_tokenizer: metaspace("always", true) },
  never: { pre_tokenizer: metaspace("never") },
};
const STEPS = { ...BYTE_LEVEL_STEPS, ...SENTENCEPIECE_STEPS };

export interface FolderForm {
  family: keyof typeof FAMILIES;
  steps: keyof typeof STEPS;
  template: keyof typeof TEMPLATES;
  /** More of tokenizer_config.json. */
  settings?: object;
  /** The files that list the added tokens, and whether the template has a file of its own. */
  layout?: "tokenizer" | "config" | "both" | "older";
  /** More fields of each control token. */
  flags?: object;
}

export function drawForm(random: Random): FolderForm {
  const pickKey = <T extends object>(table: T) => random.pick(Object.keys(table)) as keyof T;
  const steps = pickKey(STEPS), isByteLevel = steps in BYTE_LEVEL_STEPS;
  const classes = isByteLevel ? ["GPT2Tokenizer", "Qwen2TokenizerFast"] : ["LlamaTokenizer"];
  return {
    family: isByteLevel ? pickKey(FAMILIES) : "llama",
    steps,
    template: pickKey(TEMPLATES),
    layout: random.pick(["tokenizer", "config", "both", "older"] as const),
    flags: random.pick([{}, {}, { lstrip: true }, { rstrip: true }, { normalized: true }]),
    settings: {
      tokenizer_class: random.pick([
        ...[undefined, "PreTrainedTokenizerFast", "TokenizersBackend", "LlamaTokenizerFast"],
        ...classes,
      ]),
      legacy: random.pick([undefined, true, false]),
      add_prefix_space: random.pick([undefined, undefined, false, true]),
    },
  };
}

/** A BPE model in which every start of a word is a token, and any two tokens merge that make a third. */
function bpe(isByteLevel: boolean) {
  const spell = (word: string) =>
    isByteLevel
      ? Array.from(new TextEncoder().encode(word), (byte) => BYTE_LETTERS[byte])
      : [...word.replaceAll(" ", "▁")];
  const bytes = BYTE_LETTERS.map((_, byte) =>
    `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`
  );
  const words = WORDS.map(spell), letters = isByteLevel ? BYTE_LETTERS : ["<unk>", ...bytes];
  const pieces = words.flatMap((word) => word.map((_, end) => word.slice(0, end + 1).join("")));
  const tokens = [...new Set([...letters, CONTROLS[0], ...words.flat(), ...pieces])];
  const merges = tokens.filter((token) => pieces.includes(token)).flatMap((token) =>
    Array.from(token, (_, at) => [token.slice(0, at), token.slice(at)])
      .filter((pair) => pair.every((part) => tokens.includes(part)))
  );
  const vocab = Object.fromEntries(tokens.map((token, id) => [token, id]));
  return { type: "BPE", vocab, merges, byte_fallback: !isByteLevel };
}

/** Writes a folder, and returns it. */
export async function writeChatFolder(folder: string, form: FolderForm) {
  const { family, steps, template, settings, layout = "both", flags } = form;
  const save = (name: string, value: unknown) =>
    Deno.writeTextFileSync(join(folder, name), JSON.stringify(value));
  const isByteLevel = steps in BYTE_LEVEL_STEPS, model = bpe(isByteLevel);
  let next = Object.keys(model.vocab).length;
  const added = [...CONTROLS, ...OTHERS].map((content) => ({
    id: model.vocab[content] ?? next++,
    content,
    special: CONTROLS.includes(content),
    ...{ single_word: false, lstrip: false, rstrip: false, normalized: false },
    ...CONTROLS.includes(content) && flags,
  }));
  await writePretrained(folder, FAMILIES[family]);
  editJson(join(folder, "config.json"), { bos_token_id: added[0].id, eos_token_id: added[3].id });
  save("tokenizer.json", {
    version: "1.0",
    added_tokens: layout === "tokenizer" || layout === "both" ? added : added.slice(0, 1),
    ...{ normalizer: null, pre_tokenizer: null, post_processor: null, ...STEPS[steps] },
    decoder: isByteLevel ? byteLevel() : {
      type: "Sequence",
      decoders: [replace("▁", " "), { type: "ByteFallback" }, { type: "Fuse" }],
    },
    model: { ...model, ignore_merges: steps === "llama3" },
  });

  const named = { bos_token: "<s>", eos_token: "<|close|>" };
  save("tokenizer_config.json", {
    tokenizer_class: "PreTrainedTokenizerFast",
    turn_token: "<|open|>",
    ...layout !== "older" && { ...named, chat_template: TEMPLATES[template] },
    ...(layout === "config" || layout === "both") &&
      { added_tokens_decoder: Object.fromEntries(added.map(({ id, ...token }) => [id, token])) },
    ...settings,
  });
  if (layout !== "older") return folder;
  save("special_tokens_map.json", { ...named, eos_token: { content: named.eos_token } });
  save("added_tokens.json", Object.fromEntries(added.slice(1).map((t) => [t.content, t.id])));
  Deno.writeTextFileSync(join(folder, "chat_template.jinja"), TEMPLATES[template]);
  return folder;
}
