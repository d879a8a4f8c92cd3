/** BM25 as Lucene scores it, over an inverted index in flat typed arrays. */

import { splitWords, termsOf, toTerm } from "./words.ts";

const K1 = 0.9, B = 0.4;
const EXACT_LENGTHS = 24;
const STOP = -1;
const BLOCK = 2 ** 20;
/** The most distinct words in an index. A `Map` holds no more than 2²⁴ entries. */
const MAX_WORDS = 16_000_000;

/** Lucene keeps a length in one byte: what is over 24 keeps only its four highest bits. */
export function storedLength(length: number): number {
  const excess = length - EXACT_LENGTHS;
  if (excess < 16) return length;
  const dropped = 28 - Math.clz32(excess);
  return EXACT_LENGTHS + (excess >>> dropped << dropped);
}

export class SearchIndex {
  readonly #terms = new Map<string, number>();
  /** Term `t` is in `#documents[#starts[t] .. #starts[t + 1]]`, and adds `#weights` of its idf. */
  readonly #starts: Uint32Array;
  readonly #documents: Uint32Array;
  readonly #weights: Float32Array;
  readonly #scores: Float32Array;

  constructor(texts: Iterable<string>) {
    const { documents, frequencies } = this.#analyze(texts);
    const starts = new Uint32Array(frequencies.length + 1);
    frequencies.forEach((frequency, term) => starts[term + 1] = starts[term] + frequency);
    this.#starts = starts;
    this.#documents = new Uint32Array(starts.at(-1)!);
    this.#weights = new Float32Array(starts.at(-1)!);
    this.#scores = new Float32Array(documents.length);

    const average = documents.reduce((total, { length }) => total + length, 0) / documents.length;
    const next = starts.slice();
    documents.forEach((terms, document) => {
      const damping = K1 * (1 - B + B * storedLength(terms.length) / average);
      for (let from = 0, to = 0; from < terms.length; from = to) {
        while (terms[to] === terms[from]) to++;
        const at = next[terms[from]]++;
        this.#documents[at] = document;
        this.#weights[at] = (to - from) / (to - from + damping);
      }
    });
  }

  /** Each text's term numbers, sorted, and in how many texts each term is. */
  #analyze(texts: Iterable<string>): { documents: Int32Array[]; frequencies: number[] } {
    const documents: Int32Array[] = [], frequencies: number[] = [];
    const known = new Map<string, number>();
    const learn = (word: string): number => {
      if (known.size === MAX_WORDS) {
        throw new Error(`the catalogue has more than the limit of ${MAX_WORDS} distinct words`);
      }
      // A matched word is a view that would keep its whole text alive.
      const copy = structuredClone(word), term = toTerm(copy);
      if (term !== undefined && !this.#terms.has(term)) {
        this.#terms.set(term, frequencies.push(0) - 1);
      }
      const id = term === undefined ? STOP : this.#terms.get(term)!;
      known.set(copy, id);
      return id;
    };
    let block = new Int32Array(0);
    for (const text of texts) {
      const words = splitWords(text);
      if (block.length < words.length) block = new Int32Array(Math.max(BLOCK, words.length));
      let length = 0;
      for (const word of words) {
        const id = known.get(word) ?? learn(word);
        if (id !== STOP) block[length++] = id;
      }
      const terms = block.subarray(0, length).sort();
      block = block.subarray(length);
      for (let at = 0; at < length; at++) if (terms[at] !== terms[at - 1]) frequencies[terms[at]]++;
      documents.push(terms);
    }
    return { documents, frequencies };
  }

  /** The numbers of the best texts that share a term with the query. Of equals, the earlier is first. */
  search(query: string, limit: number): number[] {
    const scores = this.#scores.fill(0), documents = this.#documents, weights = this.#weights;
    for (const [text, { length: repeats }] of Map.groupBy(termsOf(query), (term) => term)) {
      const term = this.#terms.get(text);
      if (term === undefined) continue;
      const from = this.#starts[term], to = this.#starts[term + 1];
      const idf = repeats * Math.log(1 + (scores.length - (to - from) + 0.5) / (to - from + 0.5));
      for (let at = from; at < to; at++) scores[documents[at]] += idf * weights[at];
    }
    const best: number[] = [];
    for (let document = 0, floor = 0; document < scores.length; document++) {
      if (scores[document] <= floor) continue;
      const place = best.findLastIndex((other) => scores[other] >= scores[document]) + 1;
      best.splice(place, 0, document);
      if (best.length > limit) best.pop();
      if (best.length === limit) floor = scores[best[limit - 1]];
    }
    return best;
  }
}
