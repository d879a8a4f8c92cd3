/** A turn's legal actions in GBNF, the grammar to which llama.cpp's server holds a reply. */

import type { NumberRange, OpenAction, Turn } from "../../envs/environment.ts";
import { Spellings } from "../../envs/numeric_actions.ts";
import { DEFAULT_OPEN_WORDS } from "../rollout/action_trie.ts";

/** The reply may start with a space, as it does with some tokenizers. */
export function toGrammar({ actions, open, numbers }: Turn): string {
  const hasOpen = !!open?.words.length;
  const choices = [
    ...actions.map(literal),
    ...numbers ? [numbers.map(numberIn).join(' " " ')] : [],
    ...hasOpen ? [openAction(open)] : [],
  ];
  const root = `root ::= " "? ${oneOf(choices)}`;
  return hasOpen ? `${root}\nword ::= ${oneOf(open.words.map(literal))}` : root;
}

function literal(text: string): string {
  const escape = (letter: string): string =>
    `\\x${letter.charCodeAt(0).toString(16).padStart(2, "0")}`;
  return `"${text.replace(/["\\\p{Cc}]/gu, escape)}"`;
}

function oneOf(choices: readonly string[]): string {
  return `(${choices.join(" | ")})`;
}

function openAction({ prefix, suffix, maxWords = DEFAULT_OPEN_WORDS }: OpenAction): string {
  return `${literal(prefix)} word (" " word){0,${maxWords - 1}} ${literal(suffix)}`;
}

function numberIn(range: NumberRange): string {
  return oneOf(new Spellings(range).runs.map(([first, last]) => between(first, last)));
}

/** The texts from `first` to `last`, which have their digits in the same places. */
function between(first: string, last: string): string {
  if (first === last) return literal(first);
  const [firstRest, lastRest] = [first.slice(1), last.slice(1)];
  if (first[0] === last[0]) return `${literal(first[0])} ${between(firstRest, lastRest)}`;

  const low = Number(first[0]), high = Number(last[0]);
  const zeros = firstRest.replace(/\d/g, "0"), nines = firstRest.replace(/\d/g, "9");
  if (firstRest === zeros && lastRest === nines) return `[${low}-${high}] ${between(zeros, nines)}`;
  return oneOf([
    between(first, `${low}${nines}`),
    ...high - low > 1 ? [between(`${low + 1}${zeros}`, `${high - 1}${nines}`)] : [],
    between(`${high}${zeros}`, last),
  ]);
}
