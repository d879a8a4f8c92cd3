/**
 * The share of goals that some purchase wins. It is under 1 because the score reads a chosen
 * "rectangular" as the colour "tan", which then fails to match the goal's "rectangular".
 */

import type { Ceiling } from "../environment.ts";
import type { Goal, GoalList } from "./goals.ts";
import { clickableIn } from "./pages.ts";
import type { Product } from "./product.ts";
import { satisfies, scorePurchase } from "./score.ts";

/** The most pairs of a goal and a product to try. The small catalogue takes a second or two. */
const MAX_PAIRS = 10_000_000;

export function ceiling(goals: GoalList, products: readonly Product[]): Ceiling | undefined {
  if (goals.count === 0 || goals.count * products.length > MAX_PAIRS) return undefined;
  // Goals of one instruction share their `attributes`, and differ only in options.
  const substitutes = new Map<Goal["attributes"], Product[]>();
  let winnable = 0;
  for (const goal of goals) {
    if (
      scorePurchase(goal, goal.product, goal.options.map(({ value }) => value)) === 1 &&
      isListed(goal)
    ) {
      winnable++;
      continue;
    }
    const fitting = substitutes.get(goal.attributes) ??
      products.filter((product) => scorePurchase({ ...goal, options: [] }, product, []) === 1);
    substitutes.set(goal.attributes, fitting);
    if (fitting.some((product) => canSatisfy(product, goal.options))) winnable++;
  }
  return { winnable: winnable / goals.count };
}

/** Whether each wanted value can be clicked, in a group of its own. */
function isListed({ product, options }: Goal): boolean {
  const groups = options.map(({ value }) =>
    product.options.findLastIndex(({ values }) => values.includes(value))
  );
  return !groups.includes(-1) && new Set(groups).size === groups.length;
}

/** Whether at most one value from each group satisfies all the wanted options. */
function canSatisfy({ options }: Product, wanted: Goal["options"]): boolean {
  const maskOf = (value: string): number =>
    wanted.reduce((mask, option, bit) => mask | Number(satisfies(value, option)) << bit, 0);
  const reached = new Set([0]);
  for (const group of options) {
    const before = [...reached];
    for (const mask of new Set(clickableIn(group, options).map(maskOf))) {
      for (const other of before) reached.add(mask | other);
    }
  }
  return reached.has(2 ** wanted.length - 1);
}
