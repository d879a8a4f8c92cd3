/** Expands a grammar's pieces into text, given the facts. Nothing in it is random. */

import { MAX_NESTING } from "../../util/schema.ts";
import { type Inquiry, NO_TUPLES } from "./facts.ts";
import type { Grammar, Operand, Piece, Query } from "./grammar.ts";
import { excerpt } from "./sexpr.ts";

/** The entity that each variable stands for. */
export type Bindings = ReadonlyMap<string, number>;

export class Narrator {
  #depth = 0;

  constructor(private readonly symbols: Grammar["symbols"], private readonly inquiry: Inquiry) {}

  tell(pieces: readonly Piece[], cast: Bindings): string {
    let text = "";
    for (const piece of pieces) {
      const part = this.#piece(piece, cast);
      this.inquiry.spend(1 + part.length);
      text += part;
    }
    return text;
  }

  expand(symbol: string, cast: Bindings): string {
    const alternatives = this.symbols.get(symbol);
    if (!alternatives) throw new Error(`the grammar has no symbol ${excerpt(symbol)}`);
    if (++this.#depth > MAX_NESTING) {
      throw new Error(`the grammar's ${excerpt(symbol)} is nested more than ${MAX_NESTING} deep`);
    }
    const chosen = alternatives.find(({ condition }) => this.#solve(condition, cast).length > 0);
    const text = this.tell(chosen?.pieces ?? [], cast);
    this.#depth--;
    return text;
  }

  #piece(piece: Piece, cast: Bindings): string {
    switch (piece.kind) {
      case "text":
        return piece.text;
      case "symbol":
        return this.expand(piece.symbol, cast);
      case "value":
        for (const operands of piece.choices) {
          const text = operands.map((operand) => this.#operand(operand, cast)).join("");
          if (text) return text;
        }
        return "";
      case "list": {
        const items = this.#solve(piece.query, cast).map((one) => this.tell([piece.item], one));
        if (items.length < 2) return items[0] ?? this.#listWord("list_empty", "nothing");
        return items.slice(0, -1).join(this.#listWord("list_separator", ", ")) +
          this.#listWord("list_last_separator", ", and ") + items.at(-1);
      }
    }
  }

  #listWord(symbol: string, otherwise: string): string {
    return this.symbols.has(symbol) ? this.expand(symbol, new Map()) : otherwise;
  }

  #operand(operand: Operand, cast: Bindings): string {
    if (typeof operand === "string") return operand;
    const entity = cast.get(operand.variable);
    if (entity === undefined) {
      throw new Error(`the grammar's variable ${excerpt(operand.variable)} stands for nothing`);
    }
    const { ids, names } = this.inquiry.entities;
    // Always "a", even before a vowel, as in the original.
    return operand.field === "indefinite" ? "a" : (operand.field === "id" ? ids : names)[entity];
  }

  /** Terms are solved left to right, and different variables take different entities. */
  #solve(query: Query, cast: Bindings): Bindings[] {
    const { inquiry } = this;
    let solutions = [cast];
    for (const { predicate, variables, types } of query) {
      const tuples = inquiry.facts.get(predicate) ?? NO_TUPLES;
      solutions = solutions.flatMap((known) => {
        inquiry.spend(1 + tuples.length * (1 + variables.length));
        const given = variables.map((variable) => known.get(variable));
        return tuples.filter((tuple) =>
          tuple.length === given.length &&
          tuple.every((entity, at) => entity === (given[at] ?? entity))
        ).flatMap((tuple) => {
          inquiry.spend(tuple.length * (known.size + tuple.length));
          const wider = new Map(known);
          for (const [at, entity] of tuple.entries()) {
            const fits = wider.has(variables[at])
              ? wider.get(variables[at]) === entity
              : inquiry.entities.types[entity][0] === types[at] &&
                ![...wider.values()].includes(entity);
            if (!fits) return [];
            wider.set(variables[at], entity);
          }
          return [wider];
        });
      });
    }
    return solutions;
  }
}
