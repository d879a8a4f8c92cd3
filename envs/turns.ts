/** What a turn offers: listed actions, an open one, numbers, or nothing but free text. */

import type { Turn } from "./environment.ts";
import { describeNumbers } from "./numeric_actions.ts";

/** Whether a turn takes any text and offers nothing to choose from. */
export function isFreeText({ actions, open, numbers, lenient }: Turn): boolean {
  return !!lenient && actions.length === 0 && !open?.words.length && !numbers;
}

/** The choices for a reader. In an open action, `…` stands for the part that the player writes. */
export function listChoices({ actions, open, numbers }: Turn): readonly string[] {
  return [
    ...actions,
    ...numbers ? [describeNumbers(numbers)] : [],
    ...open ? [`${open.prefix}…${open.suffix}`] : [],
  ];
}
