/** The part of PDDL that ALFWorld uses: typed ADL. Costs are read and ignored. */

import { asList, asWord, excerpt, type Expression, parseList } from "./sexpr.ts";

/** A variable's slot, or a constant's id. */
export type Term = number | string;

export interface Atom {
  kind: "atom";
  predicate: string;
  terms: Term[];
}

export type Condition =
  | Atom
  | { kind: "not"; part: Condition }
  | { kind: "and" | "or"; parts: Condition[] }
  | { kind: "exists"; slots: number[]; part: Condition };

/** Adds or deletes an atom, for every value of `slots` that meets the condition. */
export interface Effect {
  atom: Atom;
  adds: boolean;
  slots: number[];
  when: Condition[];
}

export interface Action {
  name: string;
  /** The parameters' names without the "?". They take the first slots. */
  parameters: string[];
  /** The type of each slot. */
  types: string[];
  precondition: Condition;
  effects: Effect[];
}

export interface Domain {
  supertypes: Map<string, string>;
  constants: Map<string, string>;
  actions: Action[];
}

export interface Problem {
  /** The type of each id. */
  objects: Map<string, string>;
  /** The initial facts, each as a predicate followed by ids. */
  facts: string[][];
  goal: { condition: Condition; types: string[] };
}

/** The type from which every other type descends. */
export const ROOT_TYPE = "object";
const MAX_ACTIONS = 256;
/** The most parts in an action or a goal, which bounds how deep its solver recurses. */
const MAX_PARTS = 256;

export function parseDomain(text: string): Domain {
  const sections = parseSections(text, "domain");
  const actions = sections.filter(([head]) => head === ":action");
  if (actions.length === 0 || actions.length > MAX_ACTIONS) {
    throw new Error(`it has ${actions.length} actions, not 1 to ${MAX_ACTIONS}`);
  }
  return {
    supertypes: typedNames(parseBody(sections, ":types") ?? []),
    constants: typedNames(parseBody(sections, ":constants") ?? []),
    actions: actions.map(parseAction),
  };
}

export function parseProblem(text: string): Problem {
  const sections = parseSections(text, "problem");
  const [objects, init, goal] = [":objects", ":init", ":goal"].map((head) => {
    const body = parseBody(sections, head);
    if (!body) throw new Error(`it has no ${head}`);
    return body;
  });
  const reader = new FormulaReader();
  return {
    objects: typedNames(objects),
    facts: init.map(asList).filter(([head]) => head !== "=").map((
      fact,
    ) => [asWord(fact[0]), ...fact.slice(1).map(asWord)]),
    goal: { condition: reader.condition(goal[0], new Map()), types: reader.types },
  };
}

export function substitute(condition: Condition, constants: ReadonlyMap<Term, string>): Condition {
  if (condition.kind === "atom") {
    return { ...condition, terms: condition.terms.map((term) => constants.get(term) ?? term) };
  }
  return "part" in condition
    ? { ...condition, part: substitute(condition.part, constants) }
    : { ...condition, parts: condition.parts.map((part) => substitute(part, constants)) };
}

function parseSections(text: string, kind: string): Expression[][] {
  const [define, title, ...sections] = parseList(text);
  if (define !== "define" || title?.[0] !== kind) {
    throw new Error(`expected (define (${kind} …) …)`);
  }
  return sections.map(asList);
}

function parseBody(sections: Expression[][], head: string): Expression[] | undefined {
  return sections.find(([first]) => first === head)?.slice(1);
}

/** Reads `a b - type c`. */
function typedNames(list: Expression[]): Map<string, string> {
  const types = new Map<string, string>();
  let waiting: string[] = [];
  for (let at = 0; at < list.length; at++) {
    if (list[at] !== "-") {
      waiting.push(asWord(list[at]));
      continue;
    }
    const type = asWord(list[++at]);
    for (const name of waiting) types.set(name, type);
    waiting = [];
  }
  for (const name of waiting) types.set(name, ROOT_TYPE);
  return types;
}

function parseAction([, name, ...fields]: Expression[]): Action {
  const field = (key: string): Expression => {
    const at = fields.indexOf(key);
    return at < 0 ? [] : asList(fields[at + 1]);
  };
  const reader = new FormulaReader();
  const [, scope] = reader.declare(field(":parameters"), new Map());
  return {
    name: asWord(name),
    parameters: [...scope.keys()].map((variable) => variable.slice(1)),
    types: reader.types,
    precondition: reader.condition(field(":precondition"), scope),
    effects: reader.effects(field(":effect"), scope, [], []),
  };
}

type Scope = ReadonlyMap<string, number>;

/** Reads the formulas of one action or goal, giving every variable a slot of its own. */
class FormulaReader {
  readonly types: string[] = [];
  #parts = 0;

  declare(variables: Expression, outer: Scope): [slots: number[], scope: Scope] {
    const scope = new Map(outer), slots: number[] = [];
    for (const [name, type] of typedNames(asList(variables))) {
      this.#count();
      scope.set(name, this.types.length);
      slots.push(this.types.push(type) - 1);
    }
    return [slots, scope];
  }

  condition(expression: Expression, scope: Scope): Condition {
    this.#count();
    const [head = "and", ...rest] = asList(expression);
    const not = (part: Condition): Condition => ({ kind: "not", part });
    const read = (part: Expression): Condition => this.condition(part, scope);
    switch (head) {
      case "and":
      case "or":
        return { kind: head, parts: rest.map(read) };
      case "not":
        return not(read(rest[0]));
      case "imply":
        return { kind: "or", parts: [not(read(rest[0])), read(rest[1])] };
      case "exists":
      case "forall": {
        const [slots, inner] = this.declare(rest[0], scope), part = this.condition(rest[1], inner);
        return head === "exists"
          ? { kind: "exists", slots, part }
          : not({ kind: "exists", slots, part: not(part) });
      }
      default:
        return this.#atom(expression, scope);
    }
  }

  effects(expression: Expression, scope: Scope, slots: number[], when: Condition[]): Effect[] {
    this.#count();
    const [head = "and", ...rest] = asList(expression);
    switch (head) {
      case "and":
        return rest.flatMap((part) => this.effects(part, scope, slots, when));
      case "increase":
        return [];
      case "when":
        return this.effects(rest[1], scope, slots, [...when, this.condition(rest[0], scope)]);
      case "forall": {
        const [more, inner] = this.declare(rest[0], scope);
        return this.effects(rest[1], inner, [...slots, ...more], when);
      }
      case "not":
        return [{ atom: this.#atom(rest[0], scope), adds: false, slots, when }];
      default:
        return [{ atom: this.#atom(expression, scope), adds: true, slots, when }];
    }
  }

  #atom(expression: Expression, scope: Scope): Atom {
    const [predicate, ...words] = asList(expression);
    if (words.length > MAX_PARTS || (predicate === "=" && words.length !== 2)) {
      throw new Error(`${excerpt(expression)} has the wrong number of arguments`);
    }
    const terms = words.map(asWord).map((word) => {
      if (word[0] === "?" && !scope.has(word)) throw new Error(`${excerpt(word)} is not declared`);
      return scope.get(word) ?? word;
    });
    return { kind: "atom", predicate: asWord(predicate), terms };
  }

  #count(): void {
    if (++this.#parts > MAX_PARTS) {
      throw new Error(`an action or goal has more than ${MAX_PARTS} parts`);
    }
  }
}
