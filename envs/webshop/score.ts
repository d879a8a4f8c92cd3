/** WebShop's score of a purchase, from 0 to 1. */

import { COLOURS } from "./colours.ts";
import { pairText, tokenSetRatio } from "./fuzzy.ts";
import type { Goal } from "./goals.ts";
import { detailsOf, priceOf, type Product } from "./product.ts";
import { STOP_WORDS } from "./words.ts";

type WantedOption = Goal["options"][number];

export function scorePurchase(goal: Goal, product: Product, chosen: readonly string[]): number {
  const { description, bullets } = detailsOf(product);
  const texts = [product.title, bullets.join(" "), description].map((text) => text.toLowerCase());
  const attributes = goal.attributes.filter((wanted) =>
    product.attributes.some((attribute) => isAlike(attribute, wanted)) ||
    texts.some((text) => text.includes(wanted))
  );
  const options = goal.options.filter((wanted) => chosen.some((value) => satisfies(value, wanted)));
  const matched = attributes.length + options.length + Number(priceOf(product) <= goal.priceLimit);
  const asked = goal.attributes.length + goal.options.length + 1;
  return matched / asked * typeFactor(goal.product, product);
}

export function satisfies(value: string, wanted: WantedOption): boolean {
  return isAlike(colourIn(value), wording(wanted));
}

function isAlike(a: string, b: string): boolean {
  return tokenSetRatio(a, b) > 85;
}

function colourIn(value: string): string {
  return COLOURS.find((colour) => value.includes(colour)) ?? value;
}

/** The original looks for a colour among a named option's two parts, not inside them. */
function wording({ name, value }: WantedOption): string {
  if (name === undefined) return colourIn(value);
  return COLOURS.find((colour) => colour === name || colour === value) ?? pairText(name, value);
}

/** Computes how well the bought product's kind matches the wanted one's, from 0 to 1. */
export function typeFactor(wanted: Product, bought: Product): number {
  const nouns = guessNouns(wanted.title);
  const shared = new Set(nouns).intersection(new Set(guessNouns(bought.title)));
  const titleScore = nouns.length === 0 ? 0.2 : shared.size / nouns.length;
  if (titleScore === 0) return 0;
  if (titleScore < 0.1) return 0.1;
  const [a, b] = [wanted, bought].map(({ path }) => new Set(path.split("›").map((s) => s.trim())));
  return wanted.query === bought.query || a.intersection(b).size >= 2 || titleScore > 0.2 ? 1 : 0.5;
}

/** Stands in for spaCy's tagger, which takes most capitalised words of a title for nouns. */
function guessNouns(title: string): string[] {
  const words = title.toLowerCase().replace(/['’]s\b/g, "").match(/[\p{L}\p{N}]+/gu) ?? [];
  return words.filter((word) => !STOP_WORDS.has(word) && !/^\p{N}/u.test(word));
}
