/** The built-in model's tokenizer: one token per space-separated word, in `tokenizer.json` form. */

import { Tokenizer } from "npm:@huggingface/tokenizers@0.2.0";
import { InputError } from "../errors.ts";

/** The tokens that structure a transcript. They come first in every vocabulary. */
export const CONTROL_WORDS = ["<unk>", "<start>", "<attempt>", "<reflect>", "<end>"] as const;
export const [UNKNOWN, START, ATTEMPT, REFLECT, END] = CONTROL_WORDS.map((_, id) => id);

export const MAX_VOCABULARY = 32768;
const MAX_REMEMBERED_TEXTS = 65536;

export class WordTokenizer {
  /** The contents of `tokenizer.json`. */
  readonly json: object;
  readonly #tokenizer: Tokenizer;
  /** Environments say the same few things over and over. */
  readonly #encoded = new Map<string, readonly number[]>();

  /** `words[id]` is the token's text; `CONTROL_WORDS` come first. */
  constructor(readonly words: readonly string[]) {
    this.json = {
      version: "1.0",
      truncation: null,
      padding: null,
      added_tokens: [],
      normalizer: null,
      pre_tokenizer: { type: "WhitespaceSplit" },
      post_processor: null,
      decoder: null,
      model: {
        type: "WordLevel",
        vocab: Object.fromEntries(words.map((word, id) => [word, id])),
        unk_token: words[UNKNOWN],
      },
    };
    this.#tokenizer = new Tokenizer(this.json, {});
  }

  /** A tokenizer for exactly the words of some texts. */
  static learn(texts: Iterable<string>): WordTokenizer {
    const found = new Set<string>();
    for (const text of texts) for (const word of text.match(/\S+/g) ?? []) found.add(word);
    const words = [...new Set([...CONTROL_WORDS, ...[...found].sort()])];
    if (words.length > MAX_VOCABULARY) {
      throw new InputError(
        `the environment uses ${words.length} distinct words, and the built-in model's limit is ${MAX_VOCABULARY}`,
      );
    }
    return new WordTokenizer(words);
  }

  /** Text stays text: a word that spells a control token is `<unk>`, like any unknown word. */
  encode(text: string): readonly number[] {
    let ids = this.#encoded.get(text);
    if (!ids) {
      ids = this.#tokenizer.encode(text).ids.map((id: number) =>
        id >= CONTROL_WORDS.length ? id : UNKNOWN
      );
      if (this.#encoded.size >= MAX_REMEMBERED_TEXTS) this.#encoded.clear();
      this.#encoded.set(text, ids!);
    }
    return ids!;
  }

  decode(ids: readonly number[]): string {
    return ids.map((id) => this.words[id]).join(" ");
  }
}
