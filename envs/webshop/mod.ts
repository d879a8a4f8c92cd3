/** WebShop (Yao, Chen, Yang and Narasimhan, 2022) on its own catalogue files. */

import { z } from "npm:zod@4.6.7";
import { validate } from "../../util/schema.ts";
import { requireData } from "../data_folder.ts";
import type { Environment, Line, Outcome } from "../environment.ts";
import { styleOf, viewSchema } from "../view.ts";
import { loadCatalogue } from "./catalogue.ts";
import { ceiling } from "./ceiling.ts";
import { buyOwnProduct, planAttempts } from "./demonstrator.ts";
import { Goals } from "./goals.ts";
import { Session, Shop } from "./session.ts";
import { defaults, presets } from "./settings.ts";
import { terseVocabulary, wordingFor } from "./wording.ts";

export const webshopOptions = z.strictObject({
  data: z.string().min(1).optional(),
  view: viewSchema.default("summary"),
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
  const { data, view, goals: kind, split, reward } = validate(
    webshopOptions,
    options,
    "bad setting: env",
  );
  const catalogue = await loadCatalogue(data ?? await requireData("webshop"), kind);
  const goals = new Goals(catalogue, split), shop = new Shop(catalogue.products);
  return {
    name: "webshop",
    rules: view === "original" ? rules.full : rules,
    *play({ instance, random, text }) {
      const goal = goals.of(instance);
      const session = new Session(shop, goal, random),
        wording = wordingFor(styleOf(view, text), goal.text);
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
    demonstrate: ({ instance, random, text }) =>
      styleOf(view, text) === "terse"
        ? planAttempts(shop, goals.of(instance), random)
        : buyOwnProduct(shop, goals.of(instance), random, "full"),
    ceiling: () => ceiling(goals.evaluation, catalogue.products),
    ...view === "summary" && { recap, vocabulary: terseVocabulary },
    defaults: defaults[view],
    presets,
  };
}

/** The last product opened, and how the attempt ended. */
function recap({ actions }: Line, { observation }: Outcome): string {
  return [actions.findLast((action) => /^\d+:/.test(action)) ?? [], observation].flat().join(" ");
}
