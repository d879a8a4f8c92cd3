/**
 * The built-in model's tokenizer, as a `tokenizer.json`. It is a Unigram model over bytes, which
 * spends the fewest tokens on a text: a learned phrase or word is one, and anything else is spelled.
 */

import { ByteLevelPreTokenizer, Tokenizer } from "npm:@huggingface/tokenizers@0.2.0";
import { memoize } from "../../util/cache.ts";

/** The tokens that structure a transcript. They come first in every vocabulary. */
export const CONTROL_WORDS = ["<pad>", "<start>", "<attempt>", "<reflect>", "<end>"] as const;
export const [PAD, START, ATTEMPT, REFLECT, END] = CONTROL_WORDS.map((_, id) => id);

/** A text is tokenized in parts of this many bytes, so no longer piece is of any use. */
export const MAX_PIECE_BYTES = 2000;

/** Whole numbers, so that every implementation adds them alike. A control token never pays. */
const SCORES = { known: -1, spelled: -3, control: -100 };

const BYTE_LEVEL = {
  type: "ByteLevel",
  add_prefix_space: false,
  trim_offsets: false,
  use_regex: false,
} as const;

/** What a player needs of any tokenizer. */
export interface TextTokenizer {
  /** The tokens that end a reply. */
  readonly ends: readonly number[];
  /** Encodes plain text. The result never holds a control token. */
  encode(text: string): readonly number[];
  decode(ids: readonly number[]): string;
}

/** The `model` of a `tokenizer.json`. Run folders of format 1 have a token per word, and `<unk>`. */
export type TokenizerModel =
  | { type: "Unigram"; vocab: [piece: string, score: number][] }
  | { type: "WordLevel"; vocab: Record<string, number> };

export class WordTokenizer implements TextTokenizer {
  /** Any control token ends a reflection, so none is ever part of one. */
  readonly ends: readonly number[] = [END, PAD, START, ATTEMPT, REFLECT];
  /** Each token's entry in the vocabulary, by id. */
  readonly words: readonly string[];
  /** The contents of `tokenizer.json`. */
  readonly json: object;
  readonly #tokenizer: Tokenizer;

  constructor(readonly model: TokenizerModel) {
    this.words = model.type === "Unigram"
      ? model.vocab.map(([piece]) => piece)
      : Object.keys(model.vocab).sort((a, b) => model.vocab[a] - model.vocab[b]);
    this.json = toJson(model);
    this.#tokenizer = new Tokenizer(this.json, { clean_up_tokenization_spaces: false });
  }

  /** A tokenizer with a token for each piece of text, and for each byte. */
  static withPieces(pieces: Iterable<string>): WordTokenizer {
    const scores = new Map<string, number>(CONTROL_WORDS.map((word) => [word, SCORES.control]));
    for (const byte of listBytes()) {
      scores.set(byte, /[!-@[-`{-~]/.test(byte) ? SCORES.known : SCORES.spelled);
    }
    const byteLevel = new ByteLevelPreTokenizer(BYTE_LEVEL);
    for (const piece of [" ", "\n", ...pieces]) {
      const [bytes] = byteLevel.pre_tokenize_text(piece);
      if (bytes && scores.get(bytes) !== SCORES.control) scores.set(bytes, SCORES.known);
    }
    return new WordTokenizer({ type: "Unigram", vocab: [...scores] });
  }

  readonly encode: (text: string) => readonly number[] = memoize((text) =>
    // In format 1, a word that spells a control token is `<unk>`, which has the id of `<pad>`.
    this.#tokenizer.encode(text).ids.map((id: number) => id >= CONTROL_WORDS.length ? id : PAD)
  );

  decode(ids: readonly number[]): string {
    return ids.length > 0 ? this.#tokenizer.decode([...ids]) : "";
  }

  /** Counts the words that have no token of their own. */
  countUnknownWords(ids: readonly number[]): number {
    const { model } = this;
    if (model.type === "WordLevel") return ids.filter((id) => id === PAD).length;
    const isSpelled = (at: number): boolean => model.vocab[ids[at]]?.[1] === SCORES.spelled;
    let count = 0;
    for (let at = 0; at < ids.length; at++) if (isSpelled(at) && !isSpelled(at + 1)) count++;
    return count;
  }
}

/** The characters that stand for the 256 bytes in a byte-level vocabulary. */
function listBytes(): string[] {
  const ranges = [[33, 126], [161, 172], [174, 323]];
  return ranges.flatMap(([first, last]) =>
    Array.from({ length: last - first + 1 }, (_, index) => String.fromCharCode(first + index))
  );
}

function toJson(model: TokenizerModel): object {
  const shared = {
    version: "1.0",
    truncation: null,
    padding: null,
    added_tokens: [],
    post_processor: null,
  };
  if (model.type === "WordLevel") {
    return {
      ...shared,
      normalizer: null,
      pre_tokenizer: { type: "WhitespaceSplit" },
      decoder: null,
      model: { ...model, unk_token: "<unk>" },
    };
  }
  const parts = { Regex: `.{1,${MAX_PIECE_BYTES}}` };
  return {
    ...shared,
    // The space gives a word the same token at the start of a text as in its middle.
    normalizer: { type: "Prepend", prepend: " " },
    pre_tokenizer: {
      type: "Sequence",
      pretokenizers: [
        BYTE_LEVEL,
        { type: "Split", pattern: parts, behavior: "Isolated", invert: false },
      ],
    },
    decoder: {
      type: "Sequence",
      decoders: [BYTE_LEVEL, { type: "Strip", content: " ", start: 1, stop: 0 }],
    },
    model: { ...model, unk_id: null, byte_fallback: false },
  };
}
