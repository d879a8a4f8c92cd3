/** Markdown in which outside text stays text. */

/** Returns a row of backticks that is longer than any in the text. */
function fenceFor(text: string, shortest: number): string {
  const runs = text.match(/`+/g) ?? [];
  return "`".repeat(runs.reduce((most, { length }) => Math.max(most, length + 1), shortest));
}

export function code(text: string): string {
  const fence = fenceFor(text, 1), gap = fence.length > 1 ? " " : "";
  return fence + gap + text.replace(/\s+/g, " ") + gap + fence;
}

export function codeBlock(language: string, text: string): string {
  const fence = fenceFor(text, 3);
  return `${fence}${language}\n${text}\n${fence}`;
}

export function table(headings: readonly string[], rows: readonly (readonly string[])[]): string {
  return [headings, headings.map(() => "---"), ...rows].map((row) => `| ${row.join(" | ")} |`).join(
    "\n",
  );
}
