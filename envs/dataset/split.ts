/** Holds out a part of a data set. The rows' order in the file does not matter. */

import { InputError } from "../../util/errors.ts";
import { sha256 } from "../../util/hash.ts";
import type { Example } from "./examples.ts";
import { normalize, questionKey } from "./match.ts";

/** Rows with one key are duplicates. A question such as "Which is odd?" is a new one with each answer. */
function duplicateKey({ question, choices, answer }: Example): string {
  const named = choices.length === 0 ? [] : answer === undefined ? choices : [answer];
  return sha256([JSON.stringify([questionKey(question), ...named.map(normalize).sort()])]);
}

/** Duplicates stay on one side. Held out, they count once, so that the rows are independent. */
export function splitExamples(
  examples: readonly Example[],
  share: number,
  path: string,
): { training: Example[]; heldOut: Example[] } {
  const byKey = Map.groupBy(examples, duplicateKey);
  if (byKey.size < 2) {
    throw new InputError(`${path} needs two or more different questions, so that one is held out`);
  }
  const groups = [...byKey.keys()].sort().map((key) => byKey.get(key)!);
  const count = Math.min(Math.ceil(share * groups.length), groups.length - 1);
  return {
    training: groups.slice(count).flat(),
    heldOut: groups.slice(0, count).map(([first]) => first),
  };
}
