/** Matches what a person typed to a legal action. */

function folded(text: string): string {
  return text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim();
}

/** From strict to lenient. The last reads `(2, 3)` and `2 3` alike. */
const READINGS: readonly ((text: string) => string)[] = [
  (text) => text.trim(),
  folded,
  (text) => folded(folded(text).replace(/[,;()[\]"']|\.$/g, " ")),
];

/** The one action that `typed` can mean, or why there is none. */
export function matchAction(
  typed: string,
  actions: readonly string[],
): { action: string } | { error: string } {
  const quoted = (texts: readonly string[]): string =>
    texts.map((text) => JSON.stringify(text)).join(", ");
  const shown = quoted([typed.trim()]);
  for (const read of READINGS) {
    const meant = read(typed);
    const matches = [...new Set(actions)].filter((action) => read(action) === meant);
    if (matches.length === 1) return { action: matches[0] };
    if (matches.length > 1) return { error: `${shown} could mean any of ${quoted(matches)}` };
  }
  return { error: `${shown} is not a legal action: choose from ${quoted(actions)}` };
}
