/**
 * Actions that are numbers. A number has one spelling: exactly its range's decimals, no leading zero
 * and no minus before zero. Several are joined by spaces.
 */

import { memoize } from "../util/cache.ts";
import type { NumberRange, Random } from "./environment.ts";

export const MAX_NUMBERS = 64;
export const MAX_DECIMALS = 6;
export const MAX_MAGNITUDE = 1e9;

const MAX_CACHED_LETTERS = 2 ** 14;
const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** A number in units of its last decimal. The rounding keeps 0.07 × 100 from being above 7. */
function toUnits(value: number, decimals: number): number {
  return Number((value * 10 ** decimals).toPrecision(15));
}

/** A range's least and greatest numbers, in units of its last decimal. */
export function unitBounds({ min, max, decimals = 0 }: NumberRange): [low: number, high: number] {
  return [Math.ceil(toUnits(min, decimals)), Math.floor(toUnits(max, decimals))];
}

function spell(units: number, { decimals = 0 }: NumberRange): string {
  return (units / 10 ** decimals).toFixed(decimals);
}

export function randomNumbers(ranges: readonly NumberRange[], random: Random): string {
  return ranges.map((range) => {
    const [low, high] = unitBounds(range);
    return spell(low + random.int(high - low + 1), range);
  }).join(" ");
}

/** The action that some typed numbers mean, rounded to their decimals. Undefined if they do not fit. */
export function readNumbers(ranges: readonly NumberRange[], text: string): string | undefined {
  const words = text.trim().replace(/^[[(](.*)[\])]$/s, "$1").trim().split(/\s*[,;]\s*|\s+/);
  const fits = (word: string, index: number): boolean =>
    DECIMAL.test(word) && Number(word) >= ranges[index].min && Number(word) <= ranges[index].max;
  if (words.length !== ranges.length || !words.every(fits)) return undefined;
  return ranges.map((range, index) => {
    const [low, high] = unitBounds(range);
    const units = Math.round(toUnits(Number(words[index]), range.decimals ?? 0));
    return spell(Math.min(Math.max(units, low), high), range);
  }).join(" ");
}

/** The ranges for a reader, as in `(angle: 0 to 90) (0.0 to 1.0)`. */
export function describeNumbers(ranges: readonly NumberRange[]): string {
  return ranges.map((range) => {
    const [low, high] = unitBounds(range).map((units) => spell(units, range));
    return `(${range.name ? `${range.name}: ` : ""}${low} to ${high})`;
  }).join(" ");
}

/** The spellings of a range's numbers, which tells for any start of one how it may go on. */
export class Spellings {
  /**
   * The first and last of each run of spellings with one sign and one length, such as `-1` to `-9`.
   * Within a run, the order of the texts is that of the magnitudes.
   */
  readonly runs: (readonly [first: string, last: string])[] = [];
  /** The most characters in a spelling. */
  readonly longest: number;

  constructor(range: NumberRange) {
    const [low, high] = unitBounds(range), whole = 10 ** (range.decimals ?? 0);
    for (
      const [sign, least, most] of [[1, Math.max(low, 0), high], [-1, Math.max(-high, 1), -low]]
    ) {
      for (let from = 0, to = 10 * whole; from <= most; from = to, to *= 10) {
        const first = Math.max(from, least), last = Math.min(to - 1, most);
        if (first <= last) this.runs.push([spell(sign * first, range), spell(sign * last, range)]);
      }
    }
    this.longest = Math.max(...this.runs.map(([first]) => first.length));
  }

  /** The characters that may follow `start`. */
  readonly after: (start: string) => readonly string[] = memoize(
    (start) => [..."-.0123456789"].filter((next) => this.#matching(start + next).length > 0),
    MAX_CACHED_LETTERS,
  );

  isWhole(start: string): boolean {
    return this.#matching(start).some(([first]) => first.length === start.length);
  }

  #matching(start: string): (readonly [string, string])[] {
    const shape = (text: string): string => text.replace(/\d/g, "0"), { length } = start;
    return this.runs.filter(([first, last]) =>
      shape(first).startsWith(shape(start)) &&
      first.slice(0, length) <= start && start <= last.slice(0, length)
    );
  }
}
