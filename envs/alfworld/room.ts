/** A problem's entities, with the names that the text gives them, and its first facts. */

import { MAX_NESTING } from "../../util/schema.ts";
import { compareTuples, type Entities, type Facts, type Tuple } from "./facts.ts";
import { type Problem, ROOT_TYPE } from "./pddl.ts";
import type { Rules } from "./rules.ts";
import { excerpt } from "./sexpr.ts";

const MAX_ENTITIES = 4096;

export function furnish(rules: Rules, problem: Problem): { entities: Entities; facts: Facts } {
  const declared = new Map([...rules.constants, ...problem.objects]);
  if (declared.size > MAX_ENTITIES) throw new Error(`it has more than ${MAX_ENTITIES} objects`);
  const ids = [...declared.keys()].sort(), numbers = new Map(ids.map((id, at) => [id, at]));

  const facts = new Map<string, Tuple[]>(), mentioned = new Set<string>();
  for (const [predicate, ...words] of problem.facts) {
    if (!facts.has(predicate)) facts.set(predicate, []);
    facts.get(predicate)!.push(words.map((id) => {
      if (!numbers.has(id)) throw new Error(`${excerpt(id)} is not declared`);
      mentioned.add(id);
      return numbers.get(id)!;
    }));
  }
  for (const [predicate, tuples] of facts) {
    tuples.sort(compareTuples);
    facts.set(
      predicate,
      tuples.filter((tuple, at) => at === 0 || compareTuples(tuples[at - 1], tuple)),
    );
  }

  const lineages = new Map(
    [...new Set(declared.values())].map((type) => [type, lineage(rules, type)]),
  );
  const types = ids.map((id) => lineages.get(declared.get(id)!)!);
  const members = new Map<string, number[]>();
  types.forEach((lineage, entity) => {
    for (const type of lineage) {
      (members.get(type) ?? members.set(type, []).get(type)!).push(entity);
    }
  });
  return { entities: { ids, numbers, types, members, names: nameEntities(ids, mentioned) }, facts };
}

function lineage({ supertypes }: Rules, type: string): string[] {
  const types = [type];
  while (type !== ROOT_TYPE) {
    if (types.length > MAX_NESTING) {
      throw new Error(`types are nested more than ${MAX_NESTING} deep`);
    }
    types.push(type = supertypes.get(type) ?? ROOT_TYPE);
  }
  return types;
}

/** Those of a kind are numbered downwards: the last id is number 1. */
function nameEntities(ids: readonly string[], mentioned: ReadonlySet<string>): string[] {
  const counts = new Map<string, number>();
  return ids.toReversed().map((id) => {
    if (!mentioned.has(id) || !id.includes("_bar_")) return id;
    const kind = id.split("_bar_")[0] + (id.includes("basin") ? "basin" : "");
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return `${kind} ${counts.get(kind)}`;
  }).reverse();
}
