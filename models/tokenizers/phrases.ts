/**
 * Learns the built-in model's tokens from a sample of play: the words that recur, the phrases that
 * are common, and each action together with what followed it. "red red blue You have 2 in the right
 * place." can so become one token, whose embedding learns directly what that move reveals.
 */

import { memoize } from "../../util/cache.ts";
import { mergePairs, type Row } from "./merges.ts";
import { MAX_PIECE_BYTES, type TextTokenizer, WordTokenizer } from "./word.ts";

/** A word, a number or a mark, with any space before it; or some other white space. */
export const WORD = / ?[\p{L}\p{M}]+| ?\d+| ?\S|\s/gu;
/** The same, where only white space separates words. */
const SPACED_WORD = / ?\S+|\s/gu;
const NUMBER = /^ ?\d+$/;
/** A title such as "Dr." ends no sentence. */
const SENTENCE_END = /(?<=[.!?]["”']?)(?<!\b(?:[DM]r|Mr?s|St|Prof)\.)(?=\s)|(?<=\n)/;

/** Any number can be spelled with these and the bytes. */
export const DIGITS = Array.from("0123456789", withSpace);
export const MAX_OBSERVATION_LETTERS = 2 ** 16;
const MAX_WORDS = 8192;
/** A character takes at most 4 bytes. */
export const MAX_LETTERS = MAX_PIECE_BYTES / 4;
/** A phrase gets a token if it occurs once in this many moves, within a sentence or across some. */
const MOVES_PER_PHRASE = { within: 500, across: 50 };
const MIN_PHRASE_COUNT = 5;
/**
 * A phrase of an opening must also occur once in this many rollouts. Each question of a small data
 * set would otherwise become one token, from which nothing carries over to a new question.
 */
export const ROLLOUTS_PER_OPENING = 50;
/** The most tokens that join an action to its result, and that join a question to those. */
const MAX_JOINED = { results: 2048, questions: 512 };
/** Rare pairs get tokens only if those then cover this share of all pairs. */
const MIN_COVERAGE = 0.97;

/** A text that the model reads in one piece: an observation, after the action that led to it. */
export interface Passage {
  /** The last sentence before the action. */
  question: string;
  action: string;
  observation: string;
  /** The number of rollouts in which it occurred. */
  count: number;
}

export interface Corpus {
  passages: readonly Passage[];
  /** How many moves and rollouts the passages come from. */
  moves: number;
  rollouts: number;
  /** More texts whose words the model should know, such as the actions that were on offer. */
  listed?: Iterable<string>;
  /** Texts that never vary, such as the rules. Each becomes one token. */
  constants?: readonly string[];
}

/** An action and its result as one text. Of a very long observation, only the end is read. */
export function joinPassage(action: string | undefined, observation: string): string {
  return [action, observation.slice(-MAX_OBSERVATION_LETTERS)].filter(Boolean).join(" ");
}

/** The sentence that an action answers, if it follows this observation. */
export const lastSentence: (observation: string) => string = memoize((observation) =>
  observation.slice(-MAX_LETTERS).split(SENTENCE_END).at(-1)!.replace(/^ /, "")
);

/**
 * Encodes an action and the observation that followed it. The question that the action answered, at
 * the end of the observation `before`, is repeated ahead of them if that costs no further token.
 */
export function encodePassage(
  tokenizer: TextTokenizer,
  before: string,
  action: string,
  observation: string,
): readonly number[] {
  const plain = tokenizer.encode(joinPassage(action, observation));
  if (!action || !before) return plain;
  const asked = tokenizer.encode(
    joinPassage(joinPassage(lastSentence(before), action), observation),
  );
  return asked.length <= plain.length ? asked : plain;
}

/** A tokenizer with a token for each word that white space sets apart, and none that is longer. */
export function learnWords(corpus: Corpus): WordTokenizer {
  return WordTokenizer.withPieces([...DIGITS, ...listWords(corpus, SPACED_WORD, 1)]);
}

export function learnPhrases(corpus: Corpus): WordTokenizer {
  const { moves, rollouts, constants = [] } = corpus;
  const [within, across] = [MOVES_PER_PHRASE.within, MOVES_PER_PHRASE.across]
    .map((every) => Math.max(MIN_PHRASE_COUNT, moves / every));
  const openingWeight = Math.min(1, within * ROLLOUTS_PER_OPENING / rollouts);
  const passages = corpus.passages.map((passage) =>
    passage.action ? passage : { ...passage, count: Math.ceil(passage.count * openingWeight) }
  );
  const words = listWords({ ...corpus, passages }, WORD, within), pieces = [...words];
  const idOf = new Map(words.map((word, id) => [word, id]));

  // 1. Phrases within a sentence. An action counts as a sentence.
  const sentences = new Map<string, Row>();
  const toRow = (sentence: string, count: number): Row => {
    const row = sentences.get(sentence) ??
      { ids: (sentence.match(WORD) ?? []).map((word) => idOf.get(word) ?? -1), count: 0 };
    sentences.set(sentence, row);
    row.count += count;
    return row;
  };
  const parsed = passages.map(({ question, action, observation, count }) => ({
    question: toRow(withSpace(question), 0),
    action: toRow(withSpace(action), count),
    sentences: withSpace(observation).split(SENTENCE_END).map((text) => toRow(text, count)),
    count,
  }));
  mergePairs([...sentences.values()], pieces, { minCount: within, maxLetters: MAX_LETTERS });

  // 2. Phrases across the sentences of an observation.
  const results = parsed.map(({ sentences }, at) => (
    { ids: sentences.flatMap(({ ids }) => ids), count: corpus.passages[at].count }
  ));
  mergePairs(results, pieces, { minCount: across, maxLetters: MAX_LETTERS });

  // 3. An action with the start of its result, and then those with the question before them.
  const only = ({ ids }: Row): number => ids.length === 1 ? ids[0] : -1;
  const acted = joinPairs(
    parsed.map(({ action, count }, at) => ({
      ids: [only(action), results[at].ids[0] ?? -1],
      count,
    })),
    pieces,
    { most: MAX_JOINED.results, minCount: within },
  );
  const asked = joinPairs(
    parsed.map(({ question, count }, at) => ({ ids: [only(question), acted[at]], count })),
    pieces,
    { most: MAX_JOINED.questions, minCount: Infinity },
  );

  const used = new Set([
    ...[...sentences.values(), ...results].flatMap(({ ids }) => ids),
    ...asked.map((id, at) => id >= 0 ? id : acted[at]),
  ]);
  return WordTokenizer.withPieces([
    ...DIGITS,
    ...pieces.filter((_, id) => id < words.length || used.has(id)),
    ...constants.filter((text) => text.length < MAX_LETTERS).map(withSpace),
  ]);
}

/** A text as the tokenizer sees it. */
export function withSpace(text: string): string {
  return text && ` ${text}`;
}

/** The words that get a token. One that occurs once, such as an id, is spelled; so is a rare number. */
export function listWords(
  { passages, listed = [], constants = [] }: Corpus,
  pattern: RegExp,
  minNumberCount: number,
): string[] {
  const counts = new Map<string, number>();
  const add = (text: string, count: number): void => {
    for (const word of withSpace(text).match(pattern) ?? []) {
      counts.set(word, (counts.get(word) ?? 0) + count);
    }
  };
  for (const { action, observation, count } of passages) {
    add(joinPassage(action, observation), count);
  }
  for (const text of [...constants, ...listed]) add(text, 2);
  return [...counts].filter(([word, count]) => count >= (NUMBER.test(word) ? minNumberCount : 2))
    .sort((a, b) => b[1] - a[1]).slice(0, MAX_WORDS).map(([word]) => word);
}

/**
 * Adds pieces for rows of two pieces: for all that recur if the `most` commonest cover nearly all
 * rows, and else for those that occur `minCount` times. Returns each row's piece, or -1.
 */
function joinPairs(
  rows: readonly Row[],
  pieces: string[],
  { most, minCount }: { most: number; minCount: number },
): number[] {
  const texts = rows.map(({ ids }) => ids.includes(-1) ? "" : ids.map((id) => pieces[id]).join(""));
  const counts = new Map<string, number>();
  texts.forEach((text, at) => text && counts.set(text, (counts.get(text) ?? 0) + rows[at].count));
  const pairs = [...counts].sort((a, b) => b[1] - a[1]);
  const total = (some: typeof pairs): number => some.reduce((sum, [, count]) => sum + count, 0);
  // A pair that was seen once stands for those that were not, so this estimates new play's coverage.
  const recurring = pairs.filter(([, count]) => count > 1).slice(0, most);
  const isCovered = total(recurring) >= MIN_COVERAGE * total(pairs);
  const kept = recurring.filter(([, count]) => isCovered || count >= minCount);
  const ids = new Map(kept.map(([text]) => [text, pieces.push(text) - 1]));
  return texts.map((text) => ids.get(text) ?? -1);
}
