/** Reads PDDL's parenthesised lists. */

import { MAX_NESTING } from "../../util/schema.ts";

export type Expression = string | Expression[];

/**
 * The one list in `text`, in lower case. A comma is part of a name, as for the original's planner.
 * So the domain's stray `location,` is a type with no members, and only what is held can be examined.
 */
export function parseList(text: string): Expression[] {
  const open: Expression[][] = [[]];
  for (const [token] of text.toLowerCase().matchAll(/;[^\r\n]*|[()]|[^\s();]+/g)) {
    if (token === "(") {
      if (open.length > MAX_NESTING) throw new Error(`it is nested more than ${MAX_NESTING} deep`);
      const list: Expression[] = [];
      open.at(-1)!.push(list);
      open.push(list);
    } else if (token === ")") {
      if (open.length === 1) throw new Error('a ")" closes nothing');
      open.pop();
    } else if (token[0] !== ";") open.at(-1)!.push(token);
  }
  if (open.length > 1) throw new Error('a "(" is never closed');
  if (open[0].length !== 1) throw new Error("expected one list, (define …)");
  return asList(open[0][0]);
}

export function asList(expression: Expression | undefined): Expression[] {
  if (Array.isArray(expression)) return expression;
  throw new Error(`expected a list, not ${excerpt(expression)}`);
}

export function asWord(expression: Expression | undefined): string {
  if (typeof expression === "string") return expression;
  throw new Error(`expected a name, not ${excerpt(expression)}`);
}

/** The start of an expression or a text, for an error. */
export function excerpt(expression: Expression | undefined): string {
  if (expression === undefined) return "nothing";
  const text = printList(expression);
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 60)}…` : text);
}

export function printList(expression: Expression): string {
  return Array.isArray(expression) ? `(${expression.map(printList).join(" ")})` : expression;
}
