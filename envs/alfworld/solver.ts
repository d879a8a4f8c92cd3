/**
 * Compiles a condition into nested loops over the facts. Nothing is grounded in advance, so one
 * compiled domain serves every game, and a step looks only at what is near the agent.
 */

import { holds, type Inquiry, lowerBound, NO_TUPLES, type Tuple } from "./facts.ts";
import type { Atom, Condition, Term } from "./pddl.ts";

/** Fills slots of `inquiry.values` with one solution after another, until something returns true. */
export type Search = (inquiry: Inquiry) => boolean;

export const STOP: Search = () => true;

/** The entity that a term stands for, or -1. */
export function evaluateTerm(term: Term, { values, entities }: Inquiry): number {
  return (typeof term === "number" ? values[term] : entities.numbers.get(term)) ?? -1;
}

export function evaluateTuple(terms: readonly Term[], inquiry: Inquiry): Tuple {
  return terms.map((term) => evaluateTerm(term, inquiry));
}

export class Solver {
  constructor(
    /** The type of each slot. */
    private readonly types: readonly string[],
    /** The predicates that actions change. They have few facts, so a search starts from them. */
    private readonly fluents: ReadonlySet<string>,
  ) {}

  /** Calls `found` for every way to meet all `conditions` and fill `wanted`, given the `known` slots. */
  search(
    conditions: readonly Condition[],
    known: readonly number[],
    wanted: readonly number[],
    found: Search,
  ): Search {
    const slots = [...wanted], parts = conditions.flatMap((part) => conjuncts(part, slots));
    const unknownIn = (part: Condition): number[] =>
      freeSlots(part).filter((slot) => !known.includes(slot));
    const after = (done: Condition | undefined, filled: readonly number[]): Search =>
      this.search(parts.filter((part) => part !== done), [...known, ...filled], slots, found);

    const ready = parts.find((part) => unknownIn(part).length === 0);
    if (ready) {
      const test = this.#test(ready, known), next = after(ready, []);
      return (inquiry) => test(inquiry) && next(inquiry);
    }
    const atom = this.#narrowest(parts, known);
    if (atom) return this.#scan(atom, known, after(atom, unknownIn(atom)));

    const choice = parts.find((part) => part.kind === "or");
    if (choice?.kind === "or") {
      const filled = unknownIn(choice), next = after(choice, filled);
      const branches = choice.parts.map((part) => this.search([part], known, filled, next));
      return (inquiry) => branches.some((branch) => branch(inquiry));
    }
    const slot = slots.find((slot) => !known.includes(slot));
    return slot === undefined ? found : this.#enumerate(slot, after(undefined, [slot]));
  }

  #narrowest(parts: readonly Condition[], known: readonly number[]): Atom | undefined {
    const atoms = parts.filter((part): part is Atom =>
      part.kind === "atom" && part.predicate !== "="
    );
    const rank = ({ predicate, terms }: Atom): number =>
      (terms.some((term) => isKnown(term, known)) ? 2 : 0) + Number(this.fluents.has(predicate));
    return atoms.sort((a, b) => rank(b) - rank(a))[0];
  }

  #test(condition: Condition, known: readonly number[]): Search {
    if (condition.kind === "atom") {
      const { predicate, terms } = condition;
      return (inquiry) => {
        inquiry.spend(terms.length + 1);
        const tuple = evaluateTuple(terms, inquiry);
        return predicate === "=" ? tuple[0] === tuple[1] : holds(inquiry.facts, predicate, tuple);
      };
    }
    const parts = condition.kind === "not" ? [condition.part] : (condition as Junction).parts;
    const tests = parts.map((part) => this.search([part], known, [], STOP));
    const negated = condition.kind === "not";
    return (inquiry) => {
      inquiry.spend(tests.length + 1);
      return tests.some((test) => test(inquiry)) !== negated;
    };
  }

  #scan({ predicate, terms }: Atom, known: readonly number[], next: Search): Search {
    const isOpen = terms.map((term) => !isKnown(term, known));
    const leading = isOpen.indexOf(true);
    // A slot that comes twice is filled the first time and compared the second.
    const firsts = terms.map((term) => terms.indexOf(term));
    return (inquiry) => {
      const { values, entities, facts } = inquiry, tuples = facts.get(predicate) ?? NO_TUPLES;
      const given = evaluateTuple(terms, inquiry);
      const start = leading > 0 ? lowerBound(tuples, given.slice(0, leading)) : 0;
      candidates: for (let index = start; index < tuples.length; index++) {
        const tuple = tuples[index];
        inquiry.spend(terms.length);
        if (tuple.length !== terms.length) continue;
        for (let at = 0; at < terms.length; at++) {
          if (tuple[at] === (isOpen[at] ? tuple[firsts[at]] : given[at])) continue;
          if (at < leading) return false;
          continue candidates;
        }
        for (let at = leading; at < terms.length; at++) {
          if (!isOpen[at]) continue;
          const slot = terms[at] as number;
          if (!entities.types[tuple[at]].includes(this.types[slot])) continue candidates;
          values[slot] = tuple[at];
        }
        if (next(inquiry)) return true;
      }
      return false;
    };
  }

  #enumerate(slot: number, next: Search): Search {
    return (inquiry) => {
      const members = inquiry.entities.members.get(this.types[slot]) ?? [];
      inquiry.spend(members.length);
      return members.some((entity) => {
        inquiry.values[slot] = entity;
        return next(inquiry);
      });
    };
  }
}

type Junction = Extract<Condition, { parts: unknown }>;

function isKnown(term: Term, known: readonly number[]): boolean {
  return typeof term === "string" || known.includes(term);
}

/** Flattens `and` and `exists`, adding the latter's variables to `slots`. */
export function conjuncts(condition: Condition, slots: number[] = []): Condition[] {
  if (condition.kind === "and") return condition.parts.flatMap((part) => conjuncts(part, slots));
  if (condition.kind !== "exists") return [condition];
  slots.push(...condition.slots);
  return conjuncts(condition.part, slots);
}

function freeSlots(condition: Condition): number[] {
  switch (condition.kind) {
    case "atom":
      return [...new Set(condition.terms.filter((term) => typeof term === "number"))];
    case "not":
      return freeSlots(condition.part);
    case "exists":
      return freeSlots(condition.part).filter((slot) => !condition.slots.includes(slot));
    default:
      return [...new Set(condition.parts.flatMap(freeSlots))];
  }
}
