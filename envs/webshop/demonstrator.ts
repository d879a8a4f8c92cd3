/** Attempts to imitate. */

import type { Random, TextStyle } from "../environment.ts";
import type { Goal } from "./goals.ts";
import { BUY, click, NEXT } from "./pages.ts";
import { Reading } from "./reading.ts";
import { createScript } from "./script.ts";
import { PER_PAGE, Session, type Shop } from "./session.ts";
import { MAX_TURNS } from "./settings.ts";
import { wordingFor } from "./wording.ts";

const SCRIPTED_ATTEMPTS = 3;

/** Searches for the goal's words, and buys its own product and options. Undefined unless that wins. */
export function buyOwnProduct(
  shop: Shop,
  goal: Goal,
  random: Random,
  style: TextStyle,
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
  const session = new Session(shop, goal, random), wording = wordingFor(style, goal.text);
  const actions: string[] = [];
  for (const real of plan) {
    wording.show(session.page, session.chosen);
    const action = wording.nameOf(real);
    if (action === undefined) return undefined;
    actions.push(action);
    if (session.act(wording.take(action))?.score === 1) return actions;
  }
}

/** The script's attempts in the summary's words. If none wins, a last one buys the goal's product. */
export function planAttempts(shop: Shop, goal: Goal, random: Random): string[][] | undefined {
  const choose = createScript(), attempts: string[][] = [];
  while (attempts.length < SCRIPTED_ATTEMPTS) {
    const session = new Session(shop, goal, random), wording = wordingFor("terse", goal.text);
    const actions: string[] = [];
    attempts.push(actions);
    while (actions.length < MAX_TURNS) {
      actions.push(choose(wording.show(session.page, session.chosen)));
      const receipt = session.act(wording.take(actions.at(-1)!));
      if (receipt?.score === 1) return attempts;
      if (receipt) break;
    }
  }
  const last = buyOwnProduct(shop, goal, random, "terse");
  return last && [...attempts, last];
}
