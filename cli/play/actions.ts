/** Matches what a person typed to a legal action. */

import type { OpenAction, Turn } from "../../envs/environment.ts";
import { readNumbers } from "../../envs/numeric_actions.ts";
import { listChoices } from "../../envs/turns.ts";

type ActionMatch = { action: string } | { error: string };

function foldCase(text: string): string {
  return text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim();
}

/** Ways to normalize text, from strict to lenient. The last reads `(2, 3)` and `2 3` alike. */
const NORMALIZERS: readonly ((text: string) => string)[] = [
  (text) => text.trim(),
  foldCase,
  (text) => foldCase(foldCase(text).replace(/[,;()[\]"']|\.$/g, " ")),
];

/** The one action that `typed` can mean, or why there is none. A lenient turn takes any text. */
export function readAction(typed: string, turn: Turn): ActionMatch {
  const quoted = (texts: readonly string[]): string =>
    texts.map((text) => JSON.stringify(text)).join(", ");
  const text = typed.trim(),
    written = (turn.numbers && readNumbers(turn.numbers, text)) ??
      (turn.open && matchOpenAction(text, turn.open));
  let error = `is not a legal action: choose from ${quoted(listChoices(turn))}`;
  // Numbers and the text of an open action are kept, even if they differ from a listed action only
  // in punctuation.
  for (const read of written ? NORMALIZERS.slice(0, 2) : NORMALIZERS) {
    const normalized = read(typed);
    const matches = [...new Set(turn.actions)].filter((action) => read(action) === normalized);
    if (matches.length === 1) return { action: matches[0] };
    if (matches.length === 0) continue;
    error = `could mean any of ${quoted(matches)}`;
    break;
  }
  if (written) return { action: written };
  return turn.lenient ? { action: text } : { error: `${quoted([text])} ${error}` };
}

function matchOpenAction(text: string, { prefix, suffix }: OpenAction): string | undefined {
  const end = text.length - suffix.length;
  const fits = end > prefix.length && foldCase(text.slice(0, prefix.length)) === foldCase(prefix) &&
    foldCase(text.slice(end)) === foldCase(suffix);
  return fits ? prefix + text.slice(prefix.length, end) + suffix : undefined;
}
