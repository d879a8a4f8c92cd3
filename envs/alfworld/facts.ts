/** What is true in a room. Entities are numbered in the order of their ids, so facts sort as text. */

export type Tuple = readonly number[];

/** A predicate's tuples, sorted. A step copies only those it changes, and shares the rest. */
export type Facts = ReadonlyMap<string, readonly Tuple[]>;

export interface Entities {
  ids: readonly string[];
  /** Each entity's name in the text, such as "cabinet 3". */
  names: readonly string[];
  numbers: ReadonlyMap<string, number>;
  /** Each entity's type and the types above that. */
  types: readonly (readonly string[])[];
  /** The entities of each type. */
  members: ReadonlyMap<string, readonly number[]>;
}

export const NO_TUPLES: readonly Tuple[] = [];

/** The most work for one question about the facts. A real game's step takes a few thousand. */
const MAX_WORK = 2_000_000;

/** One question about the facts, with a bound on the work that a file can ask for. */
export class Inquiry {
  /** The entity in each slot of the formula at hand. */
  values: number[] = [];
  #work = 0;

  constructor(readonly entities: Entities, readonly facts: Facts) {}

  spend(amount: number): void {
    if ((this.#work += amount) > MAX_WORK) {
      throw new Error(`one step takes more than ${MAX_WORK} operations`);
    }
  }
}

export function compareTuples(a: Tuple, b: Tuple): number {
  for (let at = 0; at < a.length && at < b.length; at++) if (a[at] !== b[at]) return a[at] - b[at];
  return a.length - b.length;
}

/** Finds the first index of a sorted list at which `tuple`, or a tuple that it begins, belongs. */
export function lowerBound(tuples: readonly Tuple[], tuple: Tuple): number {
  let low = 0, high = tuples.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (compareTuples(tuples[middle], tuple) < 0) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function holds(facts: Facts, predicate: string, tuple: Tuple): boolean {
  const tuples = facts.get(predicate) ?? NO_TUPLES, found = tuples[lowerBound(tuples, tuple)];
  return found !== undefined && compareTuples(found, tuple) === 0;
}

/** Makes a fact true or false, and says whether that changed anything. */
export function setFact(
  facts: Map<string, readonly Tuple[]>,
  predicate: string,
  tuple: Tuple,
  truth: boolean,
): boolean {
  if (holds(facts, predicate, tuple) === truth) return false;
  const tuples = facts.get(predicate) ?? NO_TUPLES, at = lowerBound(tuples, tuple);
  facts.set(predicate, truth ? tuples.toSpliced(at, 0, tuple) : tuples.toSpliced(at, 1));
  return true;
}
