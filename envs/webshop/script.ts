/** A fixed way to shop from the summary, which is the baseline and the start of a demonstration. */

import type { Turn } from "../environment.ts";

/**
 * Opens the next result that it has not opened in any attempt, clicks the named options and buys.
 * It passes over what is above the price limit or lacks an option.
 */
export function createScript(): (turn: Turn) => string {
  const opened = new Set<number>();
  return ({ observation, actions }) => {
    if (actions.includes("search")) return "search";
    if (observation === "lacks") return "back";
    if (actions.includes("buy")) return actions.find((name) => name.endsWith(":named")) ?? "buy";
    const link = actions.find((name) =>
      /^\d/.test(name) && !opened.has(parseInt(name)) && !name.endsWith(":dear")
    );
    if (link) opened.add(parseInt(link));
    return link ?? "home";
  };
}
