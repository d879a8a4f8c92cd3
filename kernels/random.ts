/**
 * Counter-based random numbers. A draw is a pure function of a key and a counter, so it is the same
 * on every backend and in any batch, and a resumed run has no generator state to restore.
 */

/** A bijection of 32-bit words in which every input bit reaches every output bit (MurmurHash3's). */
function mix(word: number): number {
  word = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  word = Math.imul(word ^ (word >>> 13), 0xc2b2ae35);
  return (word ^ (word >>> 16)) >>> 0;
}

function combine(key: number, word: number): number {
  return mix(key ^ mix(word + 0x9e3779b9));
}

/** One 32-bit key for a sequence of 32-bit words. */
export function hash(...words: number[]): number {
  return words.reduce((key, word) => combine(mix(key + 1), word), 0);
}

/** A number in [0, 1) with 24 random bits, so that f32 holds it exactly. */
export function uniform(key: number, counter: number): number {
  return (combine(key, counter) >>> 8) / 2 ** 24;
}

/** The draws of one key, in order. */
export class RandomStream {
  #counter = 0;

  constructor(private readonly key: number) {}

  float(): number {
    return uniform(this.key, this.#counter++);
  }

  int(bound: number): number {
    return Math.floor(combine(this.key, this.#counter++) / 2 ** 32 * bound);
  }

  pick<T>(items: readonly T[]): T {
    return items[this.int(items.length)];
  }

  /** A standard normal draw (Box–Muller). */
  normal(): number {
    return Math.sqrt(-2 * Math.log(1 - this.float())) * Math.cos(2 * Math.PI * this.float());
  }
}
