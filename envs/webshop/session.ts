/** One visit to the shop: where the shopper is, and what `search[…]` and `click[…]` do. */

import type { Random } from "../environment.ts";
import type { Goal } from "./goals.ts";
import { BACK, BUY, click, listButtons, NEXT, type Page, PREVIOUS, type Receipt } from "./pages.ts";
import { detailsOf, documentOf, priceTag, type Product } from "./product.ts";
import { scorePurchase } from "./score.ts";
import { SearchIndex } from "./search.ts";

const MAX_RESULTS = 50;
export const PER_PAGE = 10;

export class Shop {
  readonly #index: SearchIndex;

  constructor(private readonly products: readonly Product[]) {
    this.#index = new SearchIndex(products.values().map(documentOf));
  }

  /** A first word of `<r>`, `<c>`, `<q>` or `<a>` asks for a sample, category, query or attribute. */
  find(query: string, random: Random): readonly Product[] {
    const { products } = this;
    const [mode, ...words] = query.split(" "), rest = words.join(" ").trim();
    if (mode === "<c>") return products.filter(({ category }) => category === words[0]);
    if (mode === "<q>") return products.filter((product) => product.query === rest);
    if (mode === "<a>") return products.filter(({ attributes }) => attributes.includes(rest));
    if (mode !== "<r>") return this.#index.search(query, MAX_RESULTS).map((at) => products[at]);
    const sample = new Set<Product>();
    while (sample.size < Math.min(MAX_RESULTS, products.length)) sample.add(random.pick(products));
    return [...sample];
  }
}

export class Session {
  #results?: { query: string; products: readonly Product[]; page: number };
  #item?: { product: Product; chosen: Map<string, string>; section?: string };

  constructor(
    private readonly shop: Shop,
    private readonly goal: Goal,
    private readonly random: Random,
  ) {}

  get page(): Page {
    if (!this.#results) return { kind: "start" };
    if (!this.#item) {
      const listings = this.#listed.map((product) => ({
        asin: product.asin,
        title: product.title,
        price: priceTag(product),
      }));
      const { page: number, products } = this.#results;
      return { kind: "results", number, total: products.length, listings };
    }
    const { product, section } = this.#item;
    if (!section) {
      const { title, options } = product;
      return { kind: "item", title, price: priceTag(product), options };
    }
    const { description, bullets } = detailsOf(product);
    const texts = section === "Description" ? [description] : section === "Features" ? bullets : [];
    return { kind: "section", texts };
  }

  /** The values that the shopper has clicked on this item, by option name. */
  get chosen(): ReadonlyMap<string, string> {
    return this.#item?.chosen ?? new Map();
  }

  /** A key for the current page and choices, which does not depend on how they were reached. */
  get state(): string {
    const results = this.#results, item = this.#item;
    const chosen = [...this.chosen].sort();
    return JSON.stringify([
      results?.query,
      results?.page,
      item?.product.asin,
      item?.section,
      chosen,
    ]);
  }

  get #listed(): readonly Product[] {
    const { products, page } = this.#results!;
    return products.slice((page - 1) * PER_PAGE, page * PER_PAGE);
  }

  /** Returns a receipt if the action was a purchase. One that the page does not offer does nothing. */
  act(action: string): Receipt | undefined {
    const [, verb, argument] = /^(search|click)\[(.+)\]/s.exec(action.trim().toLowerCase()) ?? [];
    if (verb === "click") return this.#click(argument);
    if (verb !== "search") return;
    this.#results = { query: argument, products: this.shop.find(argument, this.random), page: 1 };
    this.#item = undefined;
  }

  #click(label: string): Receipt | undefined {
    const results = this.#results, item = this.#item;
    if (!results) return;
    const button = listButtons(this.page).find((name) => click(name) === click(label));
    if (button === BACK) {
      this.#results = this.#item = undefined;
    } else if (!item) {
      if (button) results.page += button === NEXT ? 1 : -1;
      const product = this.#listed.find(({ asin }) => asin.toLowerCase() === label);
      if (product) this.#item = { product, chosen: new Map() };
    } else if (button === BUY) {
      const score = scorePurchase(this.goal, item.product, [...item.chosen.values()]);
      return { asin: item.product.asin, options: item.chosen, score };
    } else if (button === PREVIOUS) {
      if (item.section) item.section = undefined;
      else this.#item = undefined;
    } else if (button) {
      item.section = button;
    } else if (!item.section) {
      const group = item.product.options.findLast(({ values }) => values.includes(label));
      if (group) item.chosen.set(group.name, label);
    }
  }
}
