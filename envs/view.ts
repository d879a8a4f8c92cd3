/**
 * The `env.view` option, which says what the built-in model reads: a task's `original` text, or a
 * `summary` in which the environment has picked out what matters. An environment lists its view
 * among its `defaults`, so that a run saves it.
 */

import { z } from "npm:zod@4.6.7";
import type { TextStyle } from "./environment.ts";

export const viewSchema = z.enum(["original", "summary"]);

export type View = z.output<typeof viewSchema>;

/** The wording to write when `text` is asked for. */
export function styleOf(view: View, text: TextStyle): TextStyle {
  return view === "original" ? "full" : text;
}
