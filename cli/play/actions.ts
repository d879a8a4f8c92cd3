/** Matches what a person typed to a legal action. */

import type { OpenAction, Turn } from "../../envs/environment.ts";

type Reading = { action: string } | { error: string };

function folded(text: string): string {
  return text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim();
}

/** From strict to lenient. The last reads `(2, 3)` and `2 3` alike. */
const READINGS: readonly ((text: string) => string)[] = [
  (text) => text.trim(),
  folded,
  (text) => folded(folded(text).replace(/[,;()[\]"']|\.$/g, " ")),
];

/** The listed actions, then the open one with `…` for the part that the player writes. */
export function choicesOf({ actions, open }: Turn): readonly string[] {
  return open ? [...actions, `${open.prefix}…${open.suffix}`] : actions;
}

/** The one action that `typed` can mean, or why there is none. A lenient turn takes any text. */
export function readAction(typed: string, turn: Turn): Reading {
  const quoted = (texts: readonly string[]): string =>
    texts.map((text) => JSON.stringify(text)).join(", ");
  const text = typed.trim(), written = turn.open && asOpen(text, turn.open);
  let error = `is not a legal action: choose from ${quoted(choicesOf(turn))}`;
  // What a person writes into an open action is theirs, even if it resembles a listed one.
  for (const read of written ? READINGS.slice(0, 2) : READINGS) {
    const meant = read(typed);
    const matches = [...new Set(turn.actions)].filter((action) => read(action) === meant);
    if (matches.length === 1) return { action: matches[0] };
    if (matches.length === 0) continue;
    error = `could mean any of ${quoted(matches)}`;
    break;
  }
  if (written) return { action: written };
  return turn.lenient ? { action: text } : { error: `${quoted([text])} ${error}` };
}

function asOpen(text: string, { prefix, suffix }: OpenAction): string | undefined {
  const end = text.length - suffix.length;
  const fits = end > prefix.length && folded(text.slice(0, prefix.length)) === folded(prefix) &&
    folded(text.slice(end)) === folded(suffix);
  return fits ? prefix + text.slice(prefix.length, end) + suffix : undefined;
}
