/**
 * Learns a token for each row of a board, such as "Row 2: ? 3 ? 2 . .", and for each clause of other
 * text, such as "take mug 1". Most of these are too rare to be learned one by one, so a model that
 * reads them starts from [composed embeddings](../composed_embeddings.ts).
 */

import { Buffer } from "node:buffer";
import {
  type Corpus,
  DIGITS,
  listWords,
  MAX_LETTERS,
  ROLLOUTS_PER_OPENING,
  withSpace,
  WORD,
} from "./phrases.ts";
import { WordTokenizer } from "./word.ts";

const MAX_CLAUSES = 20_000;
/** The most bytes in all clauses, which keeps `tokenizer.json` far smaller than a pretrained one. */
const MAX_BYTES = 2 ** 20;
const MIN_CELLS = 3;
/** A clause that has been seen with this many different rows or names is given all the others. */
const MIN_FILLERS = 16;
/** A numbered name at the end of a clause, such as "mug 1". */
const NAME = /\p{L}+ \d+(?=\p{P}?$)/u;
/** A clause ends at a punctuation mark or a number, before a space. */
const CLAUSE_END = /(?<=[.,:;!?\d])(?= )/;

/** A line that ends in cells of one character each, with spaces between them. */
export function parseRow(line: string): { label: string; cells: string[] } | undefined {
  const words = line.trim().split(/ +/),
    first = words.findLastIndex((word) => !/^.$/u.test(word)) + 1;
  if (words.length - first < MIN_CELLS) return undefined;
  return { label: words.slice(0, first).join(" "), cells: words.slice(first) };
}

/** Each clause keeps the space or the line break before it. */
function splitClauses(text: string): string[] {
  return withSpace(text).split(/(?=\n)/)
    .flatMap((line) => parseRow(line) ? line : line.split(CLAUSE_END));
}

/** A clause as the part that varies, which is a row's cells or a name, and the text around that. */
function findSlot(clause: string): { before: string; filler: string; after: string } | undefined {
  const filler = parseRow(clause)?.cells.join(" ") ?? NAME.exec(clause)?.[0];
  const at = filler ? clause.lastIndexOf(filler) : -1;
  if (!filler || at < 0) return undefined;
  return { before: clause.slice(0, at), filler, after: clause.slice(at + filler.length) };
}

/** Puts each filler into every clause that takes many, as a sample misses most such pairs. */
function* recombine(clauses: readonly string[]): Generator<string> {
  const slots = clauses.flatMap((clause) => findSlot(clause) ?? []);
  const frames = [...Map.groupBy(slots, ({ before, after }) => `${before}\0${after}`).values()]
    .filter(({ length }) => length >= MIN_FILLERS);
  for (const filler of new Set(slots.map((slot) => slot.filler))) {
    for (const [{ before, after }] of frames) yield before + filler + after;
  }
}

function withinLimits(clauses: ReadonlySet<string>): string[] {
  let bytes = 0;
  return [...clauses].slice(0, MAX_CLAUSES)
    .filter((clause) => (bytes += Buffer.byteLength(clause)) <= MAX_BYTES);
}

export function learnClauses(corpus: Corpus): WordTokenizer {
  const { passages, rollouts, listed = [], constants = [] } = corpus;
  const counts = new Map<string, number>(), kept = new Set<string>();
  const add = (text: string, count: number, minCount: number): void => {
    for (const clause of splitClauses(text).filter(({ length }) => length < MAX_LETTERS)) {
      const total = (counts.get(clause) ?? 0) + count;
      counts.set(clause, total);
      if (total >= minCount || parseRow(clause)) kept.add(clause);
    }
  };
  for (const text of listed) add(text, 1, 1);
  for (const { action, observation, count } of passages) {
    add(action, count, 1);
    add(observation, count, action ? 2 : Math.max(2, rollouts / ROLLOUTS_PER_OPENING));
  }
  const clauses = [...kept].sort((a, b) => counts.get(b)! - counts.get(a)!);
  return WordTokenizer.withPieces([
    ...DIGITS,
    ...listWords(corpus, WORD, 2),
    ...withinLimits(new Set([...clauses, ...recombine(clauses).take(MAX_CLAUSES)])),
    ...constants.filter((text) => text.length < MAX_LETTERS).map(withSpace),
  ]);
}
