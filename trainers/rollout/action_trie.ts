/** The legal actions of a turn as a trie of tokens, down which `choose` mode decodes. */

import type { OpenAction, Turn } from "../../envs/environment.ts";
import type { TextTokenizer } from "../../models/tokenizers/word.ts";

export const DEFAULT_OPEN_WORDS = 8;
const MAX_REMEMBERED_TURNS = 8192;

/** An action, or a word of an open one, part of whose tokens are chosen. */
interface Prefix {
  tokens: readonly number[];
  at: number;
  /** The action so far, these tokens included. */
  text: string;
  /** What may follow. Without it the action is whole. */
  next?: () => Prefix[];
}

/** A point in the trie. Its branches are made when first taken, as an open action has very many. */
export class TrieNode {
  /** Ascending. Empty once the action is whole. */
  readonly allowed: readonly number[];
  /** The actions that end here: several if they differ only in words that the model does not know. */
  readonly actions: string[] = [];
  readonly #strands: Prefix[] = [];
  readonly #branches = new Map<number, TrieNode>();

  /** An action that begins another, as "go" does "go north", is closed by the token `end`. */
  constructor(strands: readonly Prefix[], private readonly end: number) {
    const add = (strand: Prefix): void => {
      if (strand.at < strand.tokens.length) this.#strands.push(strand);
      else if (strand.next) strand.next().forEach(add);
      else this.actions.push(strand.text);
    };
    strands.forEach(add);
    if (this.#strands.length > 0) {
      for (const text of this.actions.splice(0)) this.#strands.push({ tokens: [end], at: 0, text });
    }
    this.allowed = [...new Set(this.#strands.map(({ tokens, at }) => tokens[at]))]
      .sort((a, b) => a - b);
  }

  after(token: number): TrieNode {
    let branch = this.#branches.get(token);
    if (!branch) {
      const strands = this.#strands.filter(({ tokens, at }) => tokens[at] === token);
      branch = new TrieNode(strands.map((strand) => ({ ...strand, at: strand.at + 1 })), this.end);
      this.#branches.set(token, branch);
    }
    return branch;
  }
}

/** A turn's trie, and the most tokens on a way down it. */
export interface ActionTrie {
  root: TrieNode;
  longest: number;
}

const spellings = new WeakMap<TextTokenizer, Map<string, ActionTrie>>();

export function actionTrie(tokenizer: TextTokenizer, { actions, open }: Turn): ActionTrie {
  const known = spellings.get(tokenizer) ?? spellings.set(tokenizer, new Map()).get(tokenizer)!;
  const key = JSON.stringify([actions, open]);
  let spelling = known.get(key);
  if (!spelling) {
    const strands: Prefix[] = actions.map((text) => ({
      tokens: tokenizer.encode(text),
      at: 0,
      text,
    }));
    let longest = strands.reduce((most, { tokens }) => Math.max(most, tokens.length), 0);
    if (open) {
      const opening = spellOpen(tokenizer, open);
      strands.push(...opening.strands);
      longest = Math.max(longest, opening.longest);
    }
    if (known.size >= MAX_REMEMBERED_TURNS) known.clear();
    known.set(
      key,
      spelling = { root: new TrieNode(strands, tokenizer.ends[0]), longest: longest + 1 },
    );
  }
  return spelling;
}

function spellOpen(
  tokenizer: TextTokenizer,
  { prefix, suffix, words: all, maxWords = DEFAULT_OPEN_WORDS }: OpenAction,
): { strands: Prefix[]; longest: number } {
  // Of words that look alike to the model only the first is kept, or their strands would multiply.
  const words = [...Map.groupBy(all, (word) => `${tokenizer.encode(word)}`).values()]
    .map(([first]) => first);
  const strand = (before: string, text: string, next?: () => Prefix[]): Prefix => (
    { tokens: tokenizer.encode(text), at: 0, text: before + text, next }
  );
  const after = (before: string, count: number): Prefix[] => [
    ...count > 0 ? [strand(before, suffix)] : [],
    ...(count < maxWords ? words : []).map((word) => {
      const text = count > 0 ? ` ${word}` : word;
      return strand(before, text, () => after(before + text, count + 1));
    }),
  ];
  const size = (text: string): number => tokenizer.encode(text).length;
  const widest = words.reduce((most, word) => Math.max(most, size(word), size(` ${word}`)), 0);
  return {
    strands: words.length > 0 ? [strand("", prefix, () => after(prefix, 0))] : [],
    longest: size(prefix) + maxWords * widest + size(suffix),
  };
}

/** The text between an open action's prefix and suffix, if `action` has that form. */
export function openText(open: OpenAction | undefined, action: string): string | undefined {
  if (!open || action.length <= open.prefix.length + open.suffix.length) return undefined;
  if (!action.startsWith(open.prefix) || !action.endsWith(open.suffix)) return undefined;
  return action.slice(open.prefix.length, action.length - open.suffix.length);
}

export function isLegal({ actions, open }: Turn, action: string): boolean {
  return actions.includes(action) || openText(open, action) !== undefined;
}

/** The way down the trie to one action. */
export interface Route {
  steps: { token: number; allowed: readonly number[] }[];
  /** How many actions end there. */
  ties: number;
}

/** Undefined if `choose` mode cannot say the action. */
export function routeTo(tokenizer: TextTokenizer, turn: Turn, action: string): Route | undefined {
  const words = turn.actions.includes(action) ? undefined : openText(turn.open, action)?.split(" ");
  if (!words && !turn.actions.includes(action)) return undefined;
  const pieces = words
    ? [turn.open!.prefix, ...words.map((word, n) => n > 0 ? ` ${word}` : word), turn.open!.suffix]
    : [action];
  const steps: Route["steps"] = [];
  let fork = actionTrie(tokenizer, turn).root;
  const take = (token: number): boolean => {
    if (!fork.allowed.includes(token)) return false;
    steps.push({ token, allowed: fork.allowed });
    fork = fork.after(token);
    return true;
  };
  if (!pieces.flatMap((piece) => tokenizer.encode(piece)).every(take)) return undefined;
  if (fork.allowed.length > 0 && !take(tokenizer.ends[0])) return undefined;
  return { steps, ties: fork.actions.length };
}
