/** The built-in model's tokenizer: one token per space-separated word, in `tokenizer.json` form. */

import { Tokenizer } from "npm:@huggingface/tokenizers@0.2.0";
import { memoize } from "../../util/cache.ts";
import { InputError } from "../../util/errors.ts";

/** The tokens that structure a transcript. They come first in every vocabulary. */
export const CONTROL_WORDS = ["<unk>", "<start>", "<attempt>", "<reflect>", "<end>"] as const;
export const [UNKNOWN, START, ATTEMPT, REFLECT, END] = CONTROL_WORDS.map((_, id) => id);

export const MAX_VOCABULARY = 32768;

/** What a player needs of any tokenizer. */
export interface TextTokenizer {
  /** The tokens that end a reply. */
  readonly ends: readonly number[];
  /** Encodes plain text. The result never holds a control token. */
  encode(text: string): readonly number[];
  decode(ids: readonly number[]): string;
}

/** The distinct words of some texts. It keeps no text, so its memory is bounded by the vocabulary. */
export class Vocabulary {
  /** The total length of the texts that were added. */
  letters = 0;
  readonly #words = new Set<string>(CONTROL_WORDS);

  add(text: string): void {
    this.letters += text.length;
    if (this.#words.has(text)) return;
    for (const word of text.match(/\S+/g) ?? []) {
      // The word is copied, because a slice of a text would keep the whole text in memory.
      if (!this.#words.has(word)) this.#words.add(structuredClone(word));
    }
    if (this.#words.size > MAX_VOCABULARY) {
      throw new InputError(
        `the environment uses at least ${this.#words.size} distinct words, and the built-in model's limit is ${MAX_VOCABULARY}`,
      );
    }
  }

  toTokenizer(): WordTokenizer {
    const words = [...this.#words].slice(CONTROL_WORDS.length).sort();
    return new WordTokenizer([...CONTROL_WORDS, ...words]);
  }
}

export class WordTokenizer implements TextTokenizer {
  readonly ends: readonly number[] = [END];
  /** The contents of `tokenizer.json`. */
  readonly json: object;
  readonly #tokenizer: Tokenizer;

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

  /** Makes a tokenizer for exactly the words of some texts. */
  static learn(texts: Iterable<string>): WordTokenizer {
    const vocabulary = new Vocabulary();
    for (const text of texts) vocabulary.add(text);
    return vocabulary.toTokenizer();
  }

  /** A word that spells a control token is `<unk>`, like any unknown word. */
  readonly encode: (text: string) => readonly number[] = memoize((text) =>
    this.#tokenizer.encode(text).ids.map((id: number) => id >= CONTROL_WORDS.length ? id : UNKNOWN)
  );

  decode(ids: readonly number[]): string {
    return ids.map((id) => this.words[id]).join(" ");
  }
}
