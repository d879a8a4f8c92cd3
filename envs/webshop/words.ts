/** Lucene's English analysis: Unicode words, no possessives, no stop words, Porter stems. */

import { stemmer } from "npm:stemmer@2.0.1";

export const STOP_WORDS: ReadonlySet<string> = new Set(
  ("a an and are as at be but by for if in into is it no not of on or such that the their then " +
    "there these they this to was will with").split(" "),
);

const IDEOGRAPH = String.raw`[\p{sc=Han}\p{sc=Hiragana}]`;
const LETTER = String.raw`[\p{Alphabetic}--${IDEOGRAPH}]`;
/** Marks and invisible characters belong to whatever comes before them. */
const TRAILER = String.raw`[[\p{M}\p{Cf}]--\u200b]`;
const RUN = String.raw`[${LETTER}\p{Nd}_][${LETTER}\p{Nd}_${TRAILER}]*`;
const JOINT = String
  .raw`(?<=${LETTER})[.:'’‘·：．](?=${LETTER})|(?<=\p{Nd})[.,;'’‘，；．](?=\p{Nd})`;
const EMOJI = String.raw`\p{Extended_Pictographic}[\p{Emoji_Modifier}\ufe0f]?`;
const WORD = new RegExp(`${RUN}(?:(?:${JOINT})${RUN})*|${IDEOGRAPH}|${EMOJI}`, "gv");

/** The words of a text, lower-cased, by the rules of Unicode's annex 29. */
export function splitWords(text: string): string[] {
  return text.toLowerCase().match(WORD) ?? [];
}

/** Returns the term under which a word is indexed, or undefined for a stop word. */
export function toTerm(word: string): string | undefined {
  const bare = word.replace(/['’]s$/, "");
  return STOP_WORDS.has(bare) || /^_+$/.test(bare) ? undefined : stemmer(bare);
}

export function termsOf(text: string): string[] {
  return splitWords(text).flatMap((word) => toTerm(word) ?? []);
}
