/** What a page shows and what can be clicked on it, in the original's text form. */

import { asFloat, type OptionGroup } from "./product.ts";

export const BACK = "Back to Search", PREVIOUS = "< Prev", NEXT = "Next >", BUY = "Buy Now";
export const SECTIONS = ["Description", "Features", "Reviews"] as const;

export interface Listing {
  asin: string;
  title: string;
  price: string;
}

/** A page's contents. They hold only what the shopper can see, so no wording can leak more. */
export type Page =
  | { kind: "start" }
  | { kind: "results"; number: number; total: number; listings: readonly Listing[] }
  | { kind: "item"; title: string; price: string; options: readonly OptionGroup[] }
  | { kind: "section"; texts: readonly string[] };

export interface Receipt {
  asin: string;
  options: ReadonlyMap<string, string>;
  score: number;
}

export function listButtons(page: Page): string[] {
  switch (page.kind) {
    case "start":
      return [];
    case "results":
      return page.number > 1 ? [BACK, PREVIOUS, NEXT] : [BACK, NEXT];
    case "item":
      return [BACK, PREVIOUS, ...SECTIONS, BUY];
    case "section":
      return [BACK, PREVIOUS];
  }
}

export function click(label: string): string {
  return `click[${label.toLowerCase()}]`;
}

/** Lists what can be clicked: buttons, then products, then option values. */
export function listClicks(page: Page): string[] {
  const asins = page.kind === "results" ? page.listings.map(({ asin }) => asin) : [];
  const values = page.kind === "item" ? page.options.flatMap(({ values }) => values) : [];
  return [...new Set([...listButtons(page), ...asins, ...values].filter(Boolean).map(click))];
}

/** The values whose click goes to this group. Of two groups with one value, the later gets it. */
export function clickableIn(group: OptionGroup, groups: readonly OptionGroup[]): string[] {
  const later = groups.slice(groups.indexOf(group) + 1).flatMap(({ values }) => values);
  return [...new Set(group.values).difference(new Set(["", ...later]))];
}

export function pageText(page: Page, goal: string): string {
  if (page.kind === "start") return joined(["WebShop", "Instruction:", goal, "Search"]);
  return joined(["Instruction:", goal, BACK, ...renderBody(page)]);
}

function renderBody(page: Exclude<Page, { kind: "start" }>): string[] {
  switch (page.kind) {
    case "results":
      return [
        `Page ${page.number} (Total results: ${page.total})`,
        ...listButtons(page).slice(1),
        ...page.listings.flatMap(({ asin, title, price }) => [asin, title, price]),
      ];
    case "item":
      return [
        PREVIOUS,
        ...page.options.flatMap(({ name, values }) => [name, ...values]),
        page.title,
        `Price: ${page.price}`,
        "Rating: N.A.",
        ...SECTIONS,
        BUY,
      ];
    case "section":
      return [PREVIOUS, ...page.texts];
  }
}

export function receiptText({ asin, options, score }: Receipt): string {
  return joined([
    "Thank you for shopping with us!",
    "Purchased",
    "asin",
    asin,
    "options",
    JSON.stringify(Object.fromEntries(options)),
    "Your score (min 0.0, max 1.0)",
    asFloat(score),
  ]);
}

function joined(strings: readonly string[]): string {
  return strings.map((text) => text.trim()).filter(Boolean).join(" [SEP] ");
}
