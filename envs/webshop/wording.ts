/**
 * The two ways to word a visit. `full` is the original's text. `terse` has no product words, which
 * the built-in model could not know: it names links by place and by how they compare with the goal.
 */

import type { TextStyle, Turn } from "../environment.ts";
import {
  click,
  clickableIn,
  listButtons,
  listClicks,
  type Page,
  pageText,
  type Receipt,
  receiptText,
} from "./pages.ts";
import { MAX_QUERY_WORDS, OVERLAPS, Reading } from "./reading.ts";
import { PER_PAGE } from "./session.ts";
import { splitWords } from "./words.ts";

/** The text of one attempt's turns, and the meaning of its actions. */
export interface Wording {
  /** `chosen` is what the shopper has clicked on this item. */
  show(page: Page, chosen: ReadonlyMap<string, string>): Turn;
  /** Takes an action of the last turn shown, and returns it as a `search[…]` or `click[…]`. */
  take(action: string): string;
  /** The action of the last turn shown that stands for a `search[…]` or `click[…]`. */
  nameOf(real: string): string | undefined;
  conclude(receipt: Receipt): string;
}

export function wordingFor(style: TextStyle, goal: string): Wording {
  return style === "terse" ? new Terse(goal) : full(goal);
}

function full(goal: string): Wording {
  const words = [...new Set(splitWords(goal))];
  const open = { prefix: "search[", suffix: "]", words, maxWords: MAX_QUERY_WORDS };
  return {
    show: (page) => ({
      observation: pageText(page, goal),
      actions: listClicks(page),
      ...page.kind === "start" && { open },
      lenient: true,
    }),
    take: (action) => action,
    nameOf: (real) => real,
    conclude: receiptText,
  };
}

const BUTTONS: Readonly<Record<string, string>> = {
  "Back to Search": "home",
  "< Prev": "back",
  "Next >": "next",
  "Description": "description",
  "Features": "features",
  "Reviews": "reviews",
  "Buy Now": "buy",
};

class Terse implements Wording {
  readonly #reading: Reading;
  /** The clicks of this attempt. Earlier attempts are for the agent to remember. */
  readonly #taken = new Set<string>();
  #actions = new Map<string, string>();
  #title?: string;

  constructor(goal: string) {
    this.#reading = new Reading(goal);
  }

  show(page: Page, chosen: ReadonlyMap<string, string>): Turn {
    const buttons = listButtons(page).map((label): Link => [BUTTONS[label], click(label)]);
    this.#actions = new Map([...buttons, ...this.#linksOf(page, chosen)]);
    const title = page.kind === "item" ? page.title : undefined;
    const isUnchanged = title !== undefined && title === this.#title;
    this.#title = title;
    return {
      observation: isUnchanged ? "" : this.#summaryOf(page),
      actions: [...this.#actions.keys()],
    };
  }

  #summaryOf(page: Page): string {
    switch (page.kind) {
      case "start":
        return "";
      case "results":
        return page.number === 1 ? "results" : "more";
      case "item":
        return this.#reading.isOffered(page.options) ? "offers" : "lacks";
      case "section":
        return this.#reading.overlap(page.texts.join(" "));
    }
  }

  #linksOf(page: Page, chosen: ReadonlyMap<string, string>): Link[] {
    const reading = this.#reading;
    switch (page.kind) {
      case "start": {
        const links: Link[] = [["search", `search[${reading.query}]`]];
        if (reading.shortQuery === reading.query) return links;
        return [...links, ["search:short", `search[${reading.shortQuery}]`]];
      }
      case "results":
        return page.listings.map(({ asin, title, price }, at) => {
          const note = this.#taken.has(click(asin))
            ? "seen"
            : reading.isOverBudget(price)
            ? "dear"
            : reading.overlap(title);
          return [`${at + 1}:${note}`, click(asin)];
        });
      case "item":
        return page.options.flatMap((group, at) => {
          const named = reading.namedIn(group);
          const byNote = Map.groupBy(clickableIn(group, page.options), (value) => {
            if (value === chosen.get(group.name)) return "chosen";
            return value === named ? "named" : reading.mentions(value) ? "partly" : "other";
          });
          return [...byNote].flatMap(([note, values]) =>
            values.map((value, rank): Link => {
              const isUnique = note === "chosen" || note === "named";
              return [`option${at + 1}:${note}${isUnique ? "" : ` ${rank + 1}`}`, click(value)];
            })
          );
        });
      case "section":
        return [];
    }
  }

  take(action: string): string {
    const real = this.#actions.get(action) ?? "";
    this.#taken.add(real);
    return real;
  }

  nameOf(real: string): string | undefined {
    return [...this.#actions].find(([, other]) => other === real)?.[0];
  }

  conclude({ score }: Receipt): string {
    return score === 1 ? "right" : score >= 0.7 ? "close" : "wrong";
  }
}

/** A terse action and the real one that it stands for. */
type Link = [name: string, real: string];

/** Every terse word, for items of up to 4 options with up to 50 values each. */
export function terseVocabulary(): string[] {
  const upTo = (count: number): number[] => Array.from({ length: count }, (_, at) => at + 1);
  const noted = (name: string, notes: readonly string[]): string[] =>
    notes.map((note) => `${name}:${note}`);
  return [
    "search search:short results more offers lacks right close wrong",
    ...Object.values(BUTTONS),
    ...OVERLAPS,
    ...upTo(PER_PAGE).flatMap((place) => noted(`${place}`, ["seen", "dear", ...OVERLAPS])),
    ...upTo(4).flatMap((place) => noted(`option${place}`, ["chosen", "named", "partly", "other"])),
    ...upTo(50).map(String),
  ];
}
