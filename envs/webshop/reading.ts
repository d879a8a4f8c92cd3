/** Compares a page's strings with the goal's text. It is given nothing but what a shopper sees. */

import { memoize } from "../../util/cache.ts";
import type { OptionGroup } from "./product.ts";
import { splitWords, termsOf } from "./words.ts";

export const MAX_QUERY_WORDS = 40;
export const OVERLAPS = ["weak", "fair", "strong"] as const;

// Rollouts meet the same titles and values over and over.
const wordsIn = memoize((text): ReadonlySet<string> => new Set(splitWords(text)));
const termsIn = memoize((text): ReadonlySet<string> => new Set(termsOf(text)));

export class Reading {
  /** The goal's words without its price limit, as a search. */
  readonly query: string;
  /** The search without the goal's `name: value` options. */
  readonly shortQuery: string;
  readonly #limit: number;
  readonly #wanted: string;
  readonly #words: ReadonlySet<string>;
  readonly #terms: ReadonlySet<string>;
  /** Each `name: value` that the goal spells out. */
  readonly #options: readonly string[];

  constructor(goal: string) {
    const price = /, and price lower than ([\d.]+) dollars$/.exec(goal);
    this.#limit = price ? Number(price[1]) : Infinity;
    this.#wanted = goal.slice(0, price?.index).toLowerCase().replace(/^find me /, "");
    const colon = this.#wanted.indexOf(": ");
    const cut = colon < 0 ? -1 : this.#wanted.lastIndexOf(" with ", colon);
    const kind = cut < 0 ? this.#wanted : this.#wanted.slice(0, cut);
    this.#options = cut < 0 ? [] : this.#wanted.slice(cut + " with ".length).split(", and ");
    this.#words = wordsIn(this.#wanted);
    this.#terms = termsIn(kind);
    [this.query, this.shortQuery] = [this.#wanted, kind].map((text) =>
      splitWords(text).slice(0, MAX_QUERY_WORDS).join(" ")
    );
  }

  /** Grades the share of the goal's terms, options aside, in a text: under 20%, under 40%, or more. */
  overlap(text: string): typeof OVERLAPS[number] {
    const share = this.#terms.intersection(termsIn(text)).size / (this.#terms.size || 1);
    return OVERLAPS[Math.min(2, Math.floor(5 * share))];
  }

  /** Whether even the lowest price on a tag is over the limit. */
  isOverBudget(tag: string): boolean {
    return parseFloat(tag.slice("$".length)) > this.#limit;
  }

  /** Whether an item lists every option that the goal spells out. */
  isOffered(groups: readonly OptionGroup[]): boolean {
    return this.#options.every((option) =>
      groups.some(({ name, values }) => values.some((value) => option === `${name}: ${value}`))
    );
  }

  /** The value that the goal spells out, or else the longest whose words are all in the goal. */
  namedIn({ name, values }: OptionGroup): string | undefined {
    return values.find((value) => this.#options.includes(`${name}: ${value}`)) ??
      values.filter((value) => this.#shareOf(value) === 1).sort((a, b) => b.length - a.length)[0];
  }

  mentions(value: string): boolean {
    return this.#shareOf(value) > 0;
  }

  #shareOf(value: string): number {
    const words = wordsIn(value);
    return words.intersection(this.#words).size / (words.size || 1);
  }
}
