/** Suggestions for misspelled names. */

import { distance } from "npm:fastest-levenshtein@1.0.16";

const MAX_NAME_LENGTH = 200;

/**
 * ` (did you mean "kuhn"?)` for the choice that `word` most likely misspells, or else "". A choice
 * with dots is also near to its last part, so that `clip` finds `update.clip`.
 */
export function didYouMean(word: string, choices: Iterable<string>): string {
  if (word.length > MAX_NAME_LENGTH) return "";
  const plain = (text: string): string => text.toLowerCase().replace(/[\s_-]/g, "");
  const sorted = (text: string): string => [...text].sort().join("");
  const typed = plain(word);
  const gap = (name: string): number => {
    const edits = distance(typed, name);
    // Two letters that changed places are one slip, not two. A name cut short is a near miss.
    if (edits === 2 && sorted(typed) === sorted(name)) return 1;
    return typed.length >= 3 && name.startsWith(typed) ? Math.min(edits, 1.25) : edits;
  };
  let best: string | undefined, least = Math.min(3, Math.max(1, typed.length / 3)) + 0.6;
  for (const choice of choices) {
    const name = plain(choice), score = Math.min(gap(name), gap(name.split(".").at(-1)!) + 0.5);
    if (score < least && choice !== word) [best, least] = [choice, score];
  }
  return best === undefined ? "" : ` (did you mean "${best}"?)`;
}
