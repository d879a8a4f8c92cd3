/** One record of `items_shuffle.json`, cleaned as WebShop's loader cleans it. */

import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { z } from "npm:zod@4.6.7";

const DEFAULT_PRICE = 100;

export interface OptionGroup {
  name: string;
  values: readonly string[];
}

export interface Details {
  description: string;
  bullets: readonly string[];
}

export interface Product {
  asin: string;
  title: string;
  /** One price, or the ends of a range. */
  prices: readonly number[];
  options: readonly OptionGroup[];
  category: string;
  /** The search by which the product was scraped. */
  query: string;
  /** Categories joined by `›`. */
  path: string;
  attributes: readonly string[];
  /** The long texts. They are most of a catalogue and seldom read, so they stay off the heap. */
  packedDetails: Buffer;
}

/** The numbers after the first two dollar signs. */
function pricesIn(pricing: string): number[] {
  const amounts = pricing.split("$").slice(1, 3);
  return amounts.length === 0
    ? [DEFAULT_PRICE]
    : amounts.map((amount) => Number(amount.replace(/[^\d.]/g, "") || NaN));
}

export const recordSchema = z.object({
  asin: z.string().min(1),
  name: z.string(),
  full_description: z.string(),
  small_description: z.union([z.array(z.string()), z.string()], "expected text or a list of texts"),
  pricing: z.string().nullish().transform((text) => pricesIn(text ?? "")).refine(
    (prices) => prices.every(Number.isFinite),
    "expected a number after each $",
  ),
  customization_options: z.preprocess(
    (options) => options || {},
    z.record(z.string(), z.array(z.object({ value: z.string() })).nullable()),
  ),
  category: z.string(),
  query: z.string(),
  product_category: z.string(),
});

export function productOf(record: z.output<typeof recordSchema>): Product {
  const groups = new Map<string, string[]>();
  for (const [name, choices] of Object.entries(record.customization_options)) {
    if (choices === null) continue;
    const values = choices.map(({ value }) => value.trim().replaceAll("/", " | ").toLowerCase());
    groups.set(name.toLowerCase(), values);
  }
  const details: Details = {
    description: record.full_description,
    bullets: [record.small_description].flat(),
  };
  return {
    asin: record.asin,
    title: record.name,
    prices: record.pricing,
    options: Array.from(groups, ([name, values]) => ({ name, values })),
    category: record.category,
    query: record.query.toLowerCase().trim(),
    path: record.product_category,
    attributes: [],
    packedDetails: Buffer.from(JSON.stringify(details)),
  };
}

export function detailsOf({ packedDetails }: Product): Details {
  return JSON.parse(packedDetails.toString());
}

/** A number as Python prints a float: `34.0`, `20.66`. */
export function asFloat(value: number): string {
  return Number.isInteger(value) ? value.toFixed(1) : String(value);
}

export function priceTag({ prices }: Product): string {
  return prices.map((price) => `$${asFloat(price)}`).join(" to ");
}

/** A number in [0, 1) that depends only on the product and the purpose, so every load agrees. */
export function drawFor({ asin }: Product, purpose: string): number {
  return createHash("sha256").update(`${purpose} ${asin}`).digest().readUInt32BE(0) / 2 ** 32;
}

/** Computes the price of a purchase: a fixed, hidden point of the product's range. */
export function priceOf(product: Product): number {
  const [low, high = low] = product.prices;
  return low + (high - low) * drawFor(product, "price");
}

/** The text that the search engine indexes. */
export function documentOf(product: Product): string {
  const { description, bullets } = detailsOf(product);
  const options = product.options.map(({ name, values }) => `${name}: ${values.join(", ")}`);
  return [product.title, description, bullets[0] ?? "", options.join(", and ")].join(" ");
}
