/** A domain's actions, compiled once for all the games that share it. */

import { Cache } from "../../util/cache.ts";
import type { Inquiry, Tuple } from "./facts.ts";
import { type Action, type Atom, type Condition, type Domain, parseDomain } from "./pddl.ts";
import { conjuncts, evaluateTerm, evaluateTuple, Solver } from "./solver.ts";

export interface Change {
  predicate: string;
  tuple: Tuple;
  adds: boolean;
}

export interface Rule {
  name: string;
  parameters: readonly string[];
  /** Lists the arguments with which the action applies. Some may come more than once. */
  uses(inquiry: Inquiry): Tuple[];
  /** Deletions come first, so that a fact both deleted and added stays. */
  changes(inquiry: Inquiry, args: Tuple): Change[];
}

export interface Rules extends Omit<Domain, "actions"> {
  actions: Rule[];
  /** The predicates that some action changes. */
  fluents: ReadonlySet<string>;
  /** The predicates that some precondition reads. */
  tested: ReadonlySet<string>;
}

const domains = new Cache<string, Rules>(16);
/** The work that one solution counts as. It is stored, so it costs more than testing a fact. */
const USE_COST = 100;

export function compileDomain(text: string): Rules {
  return domains.get(text, () => {
    const { actions, ...domain } = parseDomain(text);
    const fluents = new Set(
      actions.flatMap(({ effects }) => effects.map(({ atom }) => atom.predicate)),
    );
    const tested = new Set(
      actions.flatMap(({ precondition }) => listAtoms(precondition)).map(({ predicate }) =>
        predicate
      ),
    );
    return {
      ...domain,
      fluents,
      tested,
      actions: actions.map((action) => compileAction(action, fluents)),
    };
  });
}

function listAtoms(condition: Condition): Atom[] {
  if (condition.kind === "atom") return [condition];
  return "part" in condition ? listAtoms(condition.part) : condition.parts.flatMap(listAtoms);
}

function compileAction(action: Action, fluents: ReadonlySet<string>): Rule {
  const { name, parameters, types, precondition, effects } = action;
  const solver = new Solver(types, fluents), slots = parameters.map((_, slot) => slot);
  const isIdle = idleTest(action);
  let uses: Tuple[] = [], changes: Change[] = [];

  const findUses = solver.search([precondition], [], slots, (inquiry) => {
    inquiry.spend(USE_COST + slots.length);
    if (!isIdle(inquiry)) uses.push(inquiry.values.slice(0, slots.length));
    return false;
  });
  const findChanges = effects.toSorted((a, b) => Number(a.adds) - Number(b.adds)).map((effect) =>
    solver.search(effect.when, slots, effect.slots, (inquiry) => {
      const { atom: { predicate, terms }, adds } = effect, tuple = evaluateTuple(terms, inquiry);
      inquiry.spend(USE_COST + tuple.length);
      if (tuple.includes(-1)) throw new Error(`${name} changes an object that is not declared`);
      changes.push({ predicate, tuple, adds });
      return false;
    })
  );
  return {
    name,
    parameters,
    uses(inquiry): Tuple[] {
      uses = [];
      findUses(inquiry);
      return uses;
    },
    changes(inquiry, args): Change[] {
      changes = [];
      inquiry.values = [...args];
      for (const find of findChanges) find(inquiry);
      return changes;
    },
  };
}

/**
 * The original's planner drops an action that can never change anything: one that adds only what it
 * requires, and deletes only what it adds. That is why no one can go to where they are.
 */
function idleTest({ precondition, effects }: Action): (inquiry: Inquiry) => boolean {
  if (effects.some(({ slots, when }) => slots.length + when.length > 0)) return () => false;
  const required = conjuncts(precondition).filter((part) => part.kind === "atom");
  const added = effects.filter(({ adds }) => adds).map(({ atom }) => atom);
  const twins = effects.map(({ atom, adds }): [Atom, Atom[]] => [
    atom,
    (adds ? required : added).filter(({ predicate }) => predicate === atom.predicate),
  ]);
  return (inquiry) =>
    twins.every(([atom, others]) =>
      others.some((other) => {
        inquiry.spend(atom.terms.length);
        return atom.terms.every((term, at) =>
          evaluateTerm(term, inquiry) === evaluateTerm(other.terms[at], inquiry)
        );
      })
    );
}
