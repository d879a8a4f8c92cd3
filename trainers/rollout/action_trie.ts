/** The legal actions of a turn as a trie of tokens, down which `choose` mode decodes. */

import type { OpenAction, Turn } from "../../envs/environment.ts";
import { readNumbers } from "../../envs/numeric_actions.ts";
import { isFreeText } from "../../envs/turns.ts";
import { encodeReply } from "../../models/tokenizers/chat.ts";
import { type TextTokenizer, WordTokenizer } from "../../models/tokenizers/word.ts";
import { Cache, memoize } from "../../util/cache.ts";
import { encodeNumbers, numberPieces } from "./number_tokens.ts";

export const DEFAULT_OPEN_WORDS = 8;
/** The most tokens in one tokenizer's cached tries. A token takes up to about 400 bytes. */
const MAX_CACHED_TOKENS = 2 ** 18;
/** How many letters of a trie's key count as much as one of its tokens. */
const LETTERS_PER_TOKEN = 64;

/** An action, a word of an open action or a digit, of which the first `at` tokens have been chosen. */
interface Prefix {
  tokens: readonly number[];
  /** Defaults to 0. */
  at?: number;
  /** The action so far, these tokens included. */
  text: string;
  /** Lists what may follow in an open action or a number. Without it, these tokens end the action. */
  next?: () => Prefix[];
}

/** A point in the trie. Its children are made when first visited, as an open action has very many. */
export class TrieNode {
  /** The tokens that may come next, ascending. The list is empty once the action is whole. */
  readonly allowed: readonly number[];
  /** The actions that end here: several if they differ only in words that the model does not know. */
  readonly actions: string[] = [];
  readonly #prefixes: (Prefix & { at: number })[] = [];
  readonly #children = new Map<number, TrieNode>();

  /** `end` is the token that closes an action which begins another, as "go" begins "go north". */
  constructor(prefixes: readonly Prefix[], private readonly end: number) {
    const add = (prefix: Prefix): void => {
      const { tokens, at = 0 } = prefix;
      if (at < tokens.length) this.#prefixes.push({ ...prefix, at });
      else if (prefix.next) prefix.next().forEach(add);
      else this.actions.push(prefix.text);
    };
    prefixes.forEach(add);
    if (this.#prefixes.length > 0) {
      for (const text of this.actions.splice(0)) {
        this.#prefixes.push({ tokens: [end], at: 0, text });
      }
    }
    this.allowed = [...new Set(this.#prefixes.map(({ tokens, at }) => tokens[at]))]
      .sort((a, b) => a - b);
  }

  after(token: number): TrieNode {
    let child = this.#children.get(token);
    if (!child) {
      const prefixes = this.#prefixes.filter(({ tokens, at }) => tokens[at] === token);
      child = new TrieNode(prefixes.map((prefix) => ({ ...prefix, at: prefix.at + 1 })), this.end);
      // Each open action that is sampled takes a new path, so keeping those would grow without end.
      if (!prefixes.some(({ next }) => next)) this.#children.set(token, child);
    }
    return child;
  }
}

export interface ActionTrie {
  root: TrieNode;
  /** The most tokens on a path from the root. */
  longest: number;
  /** The number of tokens in the listed actions, plus the number of the open action's words. */
  size: number;
}

/** Makes one tokenizer's tries. Recent ones are cached, and all share their actions' prefixes. */
class TrieCache {
  readonly #tries = new Cache<string, ActionTrie>(
    MAX_CACHED_TOKENS,
    ({ size }, key) => size + Math.ceil(key.length / LETTERS_PER_TOKEN),
  );
  readonly #encode = memoize((text): Prefix => ({
    tokens: encodeReply(this.tokenizer, text),
    text,
  }));

  /** The last trie of listed actions alone. Comparing with those is quicker than making a key. */
  #last?: { actions: readonly string[]; trie: ActionTrie };

  constructor(private readonly tokenizer: TextTokenizer) {}

  get({ actions, open, numbers }: Turn): ActionTrie {
    const isListed = !open && !numbers, last = isListed ? this.#last : undefined;
    if (last?.actions.length === actions.length && last.actions.every((a, i) => a === actions[i])) {
      return last.trie;
    }
    const trie = this.#tries.get(
      JSON.stringify([actions, open, numbers]),
      () => buildTrie(this.tokenizer, actions.map(this.#encode), { open, numbers }),
    );
    if (isListed) this.#last = { actions: [...actions], trie };
    return trie;
  }
}

const caches = new WeakMap<TextTokenizer, TrieCache>();

/** Returns the trie of a turn's actions, from a cache if a recent turn had the same ones. */
export function actionTrie(tokenizer: TextTokenizer, turn: Turn): ActionTrie {
  if (!caches.has(tokenizer)) caches.set(tokenizer, new TrieCache(tokenizer));
  return caches.get(tokenizer)!.get(turn);
}

function buildTrie(
  tokenizer: TextTokenizer,
  listed: readonly Prefix[],
  { open, numbers }: Pick<Turn, "open" | "numbers">,
): ActionTrie {
  const written = [
    open && encodeOpen(tokenizer, open),
    numbers && numberPieces(tokenizer, numbers),
  ];
  const prefixes = written.flatMap((part): Prefix[] => part?.prefixes ?? []);
  const longest = Math.max(...written.map((part) => part?.longest ?? 0));
  return {
    root: new TrieNode(listed.concat(prefixes), tokenizer.ends[0]),
    longest: 1 + listed.reduce((most, { tokens }) => Math.max(most, tokens.length), longest),
    size: listed.reduce((sum, { tokens }) => sum + tokens.length, open?.words.length ?? 0),
  };
}

/** Encodes the part of an open action that comes after the text `before`. */
function encodePart(tokenizer: TextTokenizer, before: string, text: string): readonly number[] {
  // The built-in tokenizer puts a space before any text.
  if (tokenizer instanceof WordTokenizer) return tokenizer.encode(text.trim());
  return before === "" && text !== "" ? encodeReply(tokenizer, text) : tokenizer.encode(text);
}

function encodeOpen(
  tokenizer: TextTokenizer,
  { prefix, suffix, words: all, maxWords = DEFAULT_OPEN_WORDS }: OpenAction,
): { prefixes: Prefix[]; longest: number } {
  // Of words that look alike to the model only the first is kept, or their prefixes would multiply.
  const words = [...Map.groupBy(all, (word) => `${tokenizer.encode(word)}`).values()]
    .map(([first]) => first);
  const part = (before: string, text: string, next?: () => Prefix[]): Prefix => (
    { tokens: encodePart(tokenizer, before, text), text: before + text, next }
  );
  const after = (before: string, count: number): Prefix[] => [
    ...count > 0 ? [part(before, suffix)] : [],
    ...(count < maxWords ? words : []).map((word) => {
      const text = count > 0 ? ` ${word}` : word;
      return part(before, text, () => after(before + text, count + 1));
    }),
  ];
  const size = (text: string): number => tokenizer.encode(text).length;
  const widest = words.reduce((most, word) => Math.max(most, size(word), size(` ${word}`)), 0);
  return {
    prefixes: words.length > 0 ? [part("", prefix, () => after(prefix, 0))] : [],
    longest: encodePart(tokenizer, "", prefix).length + maxWords * widest + size(suffix),
  };
}

/** Returns the text between an open action's prefix and suffix, if `action` has that form. */
export function openText(open: OpenAction | undefined, action: string): string | undefined {
  if (!open || action.length <= open.prefix.length + open.suffix.length) return undefined;
  if (!action.startsWith(open.prefix) || !action.endsWith(open.suffix)) return undefined;
  return action.slice(open.prefix.length, action.length - open.suffix.length);
}

function isNumbers({ numbers }: Turn, action: string): boolean {
  return !!numbers && readNumbers(numbers, action) === action;
}

export function isLegal(turn: Turn, action: string): boolean {
  return turn.actions.includes(action) || openText(turn.open, action) !== undefined ||
    isNumbers(turn, action) || isFreeText(turn);
}

/** The path down the trie to one action. */
export interface Route {
  steps: { token: number; allowed: readonly number[] }[];
  /** How many actions end there. */
  ties: number;
}

/** An action's tokens as the trie has them, or undefined if the turn has no such action. */
function encodeAction(
  tokenizer: TextTokenizer,
  turn: Turn,
  action: string,
): readonly number[] | undefined {
  if (turn.actions.includes(action)) return encodeReply(tokenizer, action);
  if (isNumbers(turn, action)) return encodeNumbers(tokenizer, action);
  const words = openText(turn.open, action)?.split(" ").map((word, n) => n > 0 ? ` ${word}` : word);
  const pieces = words && [turn.open!.prefix, ...words, turn.open!.suffix];
  return pieces?.flatMap((piece, n) => encodePart(tokenizer, pieces.slice(0, n).join(""), piece));
}

/** Finds the path to an action. Returns undefined if `choose` mode cannot produce the action. */
export function routeTo(tokenizer: TextTokenizer, turn: Turn, action: string): Route | undefined {
  const tokens = encodeAction(tokenizer, turn, action);
  const steps: Route["steps"] = [];
  let node = actionTrie(tokenizer, turn).root;
  const take = (token: number): boolean => {
    if (!node.allowed.includes(token)) return false;
    steps.push({ token, allowed: node.allowed });
    node = node.after(token);
    return true;
  };
  if (!tokens?.every(take)) return undefined;
  if (node.allowed.length > 0 && !take(tokenizer.ends[0])) return undefined;
  return { steps, ties: node.actions.length };
}
