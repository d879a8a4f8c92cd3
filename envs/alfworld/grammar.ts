/** Parses a game's grammar: each action's command and reply, and the symbols that they expand. */

import { z } from "npm:zod@4.6.7";
import { parseJson } from "../../util/schema.ts";
import { excerpt } from "./sexpr.ts";

/** `pred(v:type, …) & …` */
export type Query = readonly { predicate: string; variables: string[]; types: string[] }[];

export type Operand = string | { variable: string; field: "name" | "id" | "indefinite" };

export type Piece =
  | { kind: "text"; text: string }
  | { kind: "symbol"; symbol: string }
  /** The first of the `choices` whose operands join to something. */
  | { kind: "value"; choices: Operand[][] }
  | { kind: "list"; item: Piece; query: Query };

export interface Wording {
  command: Piece[];
  reply: Piece[];
}

export interface Grammar {
  /** The first alternative whose condition has a solution is the one expanded. */
  symbols: Map<string, { condition: Query; pieces: Piece[] }[]>;
  /** Each action's command and reply, by its name in lower case. */
  wordings: Map<string, Wording>;
}

const MAX_GRAMMAR_LENGTH = 2 ** 17;
const MAX_QUERY_TERMS = 32;

const tableSchema = z.record(
  z.string(),
  z.array(z.object({ condition: z.string().optional(), rhs: z.string() })),
);

/** A statement of a grammar: the start of an action, its end, or a field. */
const STATEMENT =
  /\s*(?:action\s+([\w-]+)\s*\{|(\})|(\w+)\s*::\s*(?:"""([^]*?)"""|"([^"]*)")\s*;|$)/y;
const PIECE = /#([^#]+)#|\[\{([^{}|]+)\|([^{}]+)\}\]|\{([^{}]+)\}|([^#[{]+|\[(?!\{))/y;

export function parseGrammar(text: string): Grammar {
  if (text.length > MAX_GRAMMAR_LENGTH) {
    throw new Error(`it has more than ${MAX_GRAMMAR_LENGTH} characters`);
  }
  const grammar: Grammar = { symbols: new Map(), wordings: new Map() };
  let action: Wording | undefined;
  for (const [, name, close, field, long, short] of tokens(text, STATEMENT)) {
    if (name && !action) {
      grammar.wordings.set(name.toLowerCase(), action = { command: [], reply: [] });
    } else if (close && action) action = undefined;
    else if (field === "grammar") addSymbols(grammar, long ?? short);
    else if (field === "template" && action) action.command = parsePieces(long ?? short);
    else if (field === "feedback" && action) action.reply = parsePieces(long ?? short);
    else if (name ?? close ?? field) {
      throw new Error(`${excerpt(name ?? close ?? field)} is out of place`);
    }
  }
  if (action) throw new Error("an action is never closed");
  return grammar;
}

function addSymbols({ symbols }: Grammar, json: string): void {
  for (const [symbol, alternatives] of Object.entries(parseJson(tableSchema, json, "a table"))) {
    symbols.set(
      symbol,
      alternatives.map(({ condition, rhs }) => ({
        condition: condition ? parseQuery(condition) : [],
        pieces: parsePieces(rhs),
      })),
    );
  }
}

/** Cuts all of `text` into matches of a sticky pattern. */
function tokens(text: string, pattern: RegExp): RegExpExecArray[] {
  const found: RegExpExecArray[] = [];
  for (let at = 0; at < text.length; at = pattern.lastIndex) {
    pattern.lastIndex = at;
    const match = pattern.exec(text);
    if (!match) throw new Error(`cannot read ${excerpt(text.slice(at).trim())}`);
    found.push(match);
  }
  return found;
}

/** The original's parser skips blank space at the start, so its `help` opens with no empty line. */
function parsePieces(text: string): Piece[] {
  return tokens(text.trimStart(), PIECE).map(([, symbol, item, query, value, text]): Piece => {
    if (symbol) return { kind: "symbol", symbol };
    if (value) return parseValue(value);
    if (!item) return { kind: "text", text };
    const inner = /^#([^#]+)#$/.exec(item.trim())?.[1];
    return {
      kind: "list",
      item: inner ? { kind: "symbol", symbol: inner } : parseValue(item),
      query: parseQuery(query),
    };
  });
}

/** The original evaluates these as Python. Here they are data: operands, `+` and `or`. */
function parseValue(text: string): Piece {
  const choices: Operand[][] = [[]];
  const operand = /\s*(?:'([^']*)'|(\w+)(?:\.(name|id|indefinite))?)\s*(\+|or\b|$)/y;
  for (const [, quoted, variable, field = "name", operator] of tokens(text, operand)) {
    choices.at(-1)!.push(quoted ?? { variable: variable.toLowerCase(), field } as Operand);
    if (operator === "or") choices.push([]);
  }
  return { kind: "value", choices };
}

function parseQuery(text: string): Query {
  const terms = tokens(text.toLowerCase(), /\s*([\w-]+)\(([^()]*)\)\s*(?:&|$)/y);
  if (terms.length > MAX_QUERY_TERMS) {
    throw new Error(`a query has more than ${MAX_QUERY_TERMS} terms`);
  }
  return terms.map(([, predicate, list]) => {
    const typed = tokens(list, /\s*(\w+)\s*:\s*([\w-]+)\s*(?:,|$)/y);
    return {
      predicate,
      variables: typed.map(([, variable]) => variable),
      types: typed.map(([, , type]) => type),
    };
  });
}
