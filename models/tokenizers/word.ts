/** The built-in model's tokenizer: one token per space-separated word, in `tokenizer.json` form. */

import { Tokenizer } from "npm:@huggingface/tokenizers@0.2.0";
import { InputError } from "../../util/errors.ts";

/** The tokens that structure a transcript. They come first in every vocabulary. */
export const CONTROL_WORDS = ["<unk>", "<start>", "<attempt>", "<reflect>", "<end>"] as const;
export const [UNKNOWN, START, ATTEMPT, REFLECT, END] = CONTROL_WORDS.map((_, id) => id);

export const MAX_VOCABULARY = 32768;
const MAX_REMEMBERED_LETTERS = 2 ** 21;

/** What a player needs of any tokenizer. */
export interface TextTokenizer {
  /** Each ends a reply. */
  readonly ends: readonly number[];
  /** Text stays text: it never gives a control token. */
  encode(text: string): readonly number[];
  decode(ids: readonly number[]): string;
}

/** Environments say the same few things over and over. */
export function memoize(encode: TextTokenizer["encode"]): TextTokenizer["encode"] {
  const known = new Map<string, readonly number[]>();
  let letters = 0;
  return (text) => {
    let ids = known.get(text);
    if (!ids) {
      if ((letters += text.length + 16) > MAX_REMEMBERED_LETTERS) {
        known.clear();
        letters = 0;
      }
      known.set(text, ids = encode(text));
    }
    return ids;
  };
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

  /** A word that spells a control token is `<unk>`, like any unknown word. */
  readonly encode: (text: string) => readonly number[] = memoize((text) =>
    this.#tokenizer.encode(text).ids.map((id: number) => id >= CONTROL_WORDS.length ? id : UNKNOWN)
  );

  decode(ids: readonly number[]): string {
    return ids.map((id) => this.words[id]).join(" ");
  }
}
