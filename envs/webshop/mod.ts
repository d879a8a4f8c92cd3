/** WebShop (Yao, Chen, Yang and Narasimhan, 2022) on its own catalogue files. */

import { z } from "npm:zod@4.6.7";
import { validate } from "../../util/schema.ts";
import { requireData } from "../data_folder.ts";
import type { Environment, Line, Outcome, Setup } from "../environment.ts";
import { loadCatalogue } from "./catalogue.ts";
import { ceiling } from "./ceiling.ts";
import { type Goal, Goals } from "./goals.ts";
import { BUY, click, NEXT } from "./pages.ts";
import { Reading } from "./reading.ts";
import { PER_PAGE, Session, Shop } from "./session.ts";
import { defaults, presets } from "./settings.ts";
import { terseVocabulary, wordingFor } from "./wording.ts";

export const webshopOptions = z.strictObject({
  data: z.string().min(1).optional(),
  goals: z.enum(["synthetic", "human"]).default("synthetic"),
  split: z.enum(["validation", "tuning", "all"]).default("validation"),
  reward: z.enum(["win", "score"]).default("win"),
});

const rules = {
  terse: "shop",
  full: "You are in an online shop, and must buy the product that the instruction asks for. " +
    "search[words] searches the catalogue. click[label] clicks a button, a product's code or an " +
    "option value on the page. On a product's page, click each option that you want, which leaves " +
    "the page looking the same, and then click[buy now]. You win if the product, its options and " +
    "its price all fit the instruction.",
};

export async function webshop(options: unknown = {}): Promise<Environment> {
  const { data, goals: kind, split, reward } = validate(
    webshopOptions,
    options,
    "bad setting: env",
  );
  const catalogue = await loadCatalogue(data ?? await requireData("webshop"), kind);
  const goals = new Goals(catalogue, split), shop = new Shop(catalogue.products);
  return {
    name: "webshop",
    rules,
    *play({ instance, random, text }) {
      const goal = goals.of(instance);
      const session = new Session(shop, goal, random), wording = wordingFor(text, goal.text);
      for (;;) {
        const action = yield {
          ...wording.show(session.page, session.chosen),
          state: session.state,
        };
        const receipt = session.act(wording.take(action));
        if (!receipt) continue;
        const won = receipt.score === 1;
        const observation = wording.conclude(receipt);
        return { observation, won, reward: reward === "win" ? Number(won) : receipt.score };
      }
    },
    demonstrate: (setup) => demonstrate(shop, goals.of(setup.instance), setup),
    ceiling: () => ceiling(goals.evaluation, catalogue.products),
    recap,
    vocabulary: terseVocabulary,
    defaults,
    presets,
  };
}

/** Searches for the goal's words, and buys its own product and options. Undefined unless that wins. */
function demonstrate(
  shop: Shop,
  goal: Goal,
  { random, text }: Pick<Setup, "random" | "text">,
): string[] | undefined {
  const { query } = new Reading(goal.text);
  const rank = shop.find(query, random).indexOf(goal.product);
  if (rank < 0) return undefined;
  const plan = [
    `search[${query}]`,
    ...Array<string>(Math.floor(rank / PER_PAGE)).fill(click(NEXT)),
    click(goal.product.asin),
    ...goal.options.map(({ value }) => click(value)),
    click(BUY),
  ];
  const session = new Session(shop, goal, random), wording = wordingFor(text, goal.text);
  const actions: string[] = [];
  for (const real of plan) {
    wording.show(session.page, session.chosen);
    const action = wording.nameOf(real);
    if (action === undefined) return undefined;
    actions.push(action);
    if (session.act(wording.take(action))?.score === 1) return actions;
  }
}

/** The last product opened, and how the attempt ended. */
function recap({ actions }: Line, { observation }: Outcome): string {
  return [actions.findLast((action) => /^\d+:/.test(action)) ?? [], observation].flat().join(" ");
}
