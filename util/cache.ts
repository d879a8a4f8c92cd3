/** In-memory caches that drop their least recently used entries to stay within a size. */

import { LRUCache } from "npm:lru-cache@11.5.3";

/** Any value besides null and undefined. */
type Defined = NonNullable<unknown>;

export class Cache<Key extends Defined, Value extends Defined> {
  readonly #entries: LRUCache<Key, Value>;

  /** `measure` gives an entry's size in the unit of `maxSize`. By default each entry counts as 1. */
  constructor(maxSize: number, measure: (value: Value, key: Key) => number = () => 1) {
    this.#entries = new LRUCache({ maxSize, sizeCalculation: measure });
  }

  /** Returns the value for `key`, which is computed and stored if the cache lacks it. */
  get(key: Key, compute: (key: Key) => Value): Value {
    let value = this.#entries.get(key);
    if (value === undefined) this.#entries.set(key, value = compute(key));
    return value;
  }
}

/** An entry's own bookkeeping takes about as much memory as this many letters and their results. */
const LETTERS_PER_ENTRY = 16;

/** Caches a function of a text, for texts of at most `maxLetters` in all. */
export function memoize<Value extends Defined>(
  compute: (text: string) => Value,
  maxLetters = 2 ** 21,
): (text: string) => Value {
  const cache = new Cache<string, Value>(maxLetters, (_, text) => text.length + LETTERS_PER_ENTRY);
  return (text) => cache.get(text, compute);
}
