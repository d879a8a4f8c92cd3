/** Where in a room a kind of object may be, and how likely each place is. */

import type { Random } from "../environment.ts";
import { indexAt, sum } from "../numbers.ts";
import type { Game } from "./game.ts";
import { kindOf } from "./task.ts";

/** The weight of an empty receptacle. Each other object in one adds 1, as a full one has more room. */
const EMPTY_WEIGHT = 0.3;

export interface Place {
  name: string;
  isOpenable: boolean;
  weight: number;
}

/** The receptacles that can hold a kind of object. */
export function listPlaces(game: Game, kind: string): Place[] {
  const facts = (predicate: string): string[][] => game.namedFacts(game.start, predicate);
  const types = facts("cancontain").filter(([, content]) => content === `${kind}type`)
    .map(([type]) => type);
  const contents = Map.groupBy(
    facts("inreceptacle").filter(([object]) => kindOf(object) !== kind),
    ([, receptacle]) => receptacle,
  );
  const openable = facts("openable").flat();
  return facts("receptacleatlocation").map(([name]) => name)
    .filter((name) => types.includes(`${kindOf(name)}type`))
    .map((name) => ({
      name,
      isOpenable: openable.includes(name),
      weight: EMPTY_WEIGHT + (contents.get(name)?.length ?? 0),
    }));
}

/** Draws the name of one of the places, by weight. */
export function drawPlace(places: readonly Place[], random: Random): string {
  const weights = places.map(({ weight }) => weight);
  return places[indexAt(weights, random.float() * sum(weights))].name;
}
