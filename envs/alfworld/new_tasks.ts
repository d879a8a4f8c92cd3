/**
 * More tasks from few games: one game's room, another's type of task, and any object and target. The
 * object is usually moved too. A model could otherwise tell the room, and recall the rest by heart.
 */

import type { Random } from "../environment.ts";
import { APPLIANCES, plan } from "./expert.ts";
import type { Game } from "./game.ts";
import { drawPlace, listPlaces } from "./places.ts";
import { describeTask, kindOf, type Task, taskOf } from "./task.ts";

const ABILITIES: Partial<Record<Task["verb"], string>> = {
  clean: "cleanable",
  heat: "heatable",
  cool: "coolable",
};

/** The things that a task uses for what they do, which keep their names. */
const TOOLS = [...Object.values(APPLIANCES), "desklamp"];

/** Some tasks keep the room as it is, which teaches where each kind of object is usually found. */
const KEEP_PLACES_ONE_IN = 4;
const RENAMED_SHARE = 0.5;
const MAX_TRIES = 3;

/** A random task in `game`'s room, of the type of `template`'s. Undefined if it finds none to be won. */
export function withNewTask(game: Game, template: Game, random: Random): Game | undefined {
  const { text } = game.start, task = taskOf(template.start.text);
  if (!task || !taskOf(text)) return undefined;
  const tasks = tasksIn(game, task), wording = describeTask(template.start.text);
  for (let tried = 0; tried < Math.min(tasks.length, MAX_TRIES); tried++) {
    const drawn = random.pick(tasks);
    const swaps = new Map([[task.object, drawn.object], [task.target, drawn.target]]);
    const sentence = wording.replace(/\w+/g, (word) => swaps.get(word) ?? word);
    const room = random.int(KEEP_PLACES_ONE_IN) === 0 ? game : moveObjects(game, drawn, random);
    const other = room.retasked(
      text.replace(describeTask(text), () => sentence),
      template,
      new Map([...swaps].map(([from, to]) => [`${from}type`, `${to}type`])),
    );
    if (!other.start.won && plan(other)) return other;
  }
}

/** Moves every object of the task's kind, but not to where that would do a part of the task. */
function moveObjects(game: Game, { verb, object, target }: Task, random: Random): Game {
  const places = listPlaces(game, object)
    .filter(({ name }) => verb in ABILITIES || kindOf(name) !== target);
  if (places.length === 0) return game;
  const moved = game.namedFacts(game.start, "pickupable").filter(([name]) =>
    kindOf(name) === object
  );
  return game.rearranged(new Map(moved.map(([name]) => [name, drawPlace(places, random)])));
}

/** In some games, gives each kind of thing the name of another, so that every name meets every role. */
export function shuffleNames(game: Game, random: Random): Game {
  if (random.float() >= RENAMED_SHARE) return game;
  const { objects, receptacles } = game.declaredKinds();
  const words = [objects.filter((kind) => !receptacles.includes(kind)), receptacles]
    .flatMap((all) => {
      const kinds = all.filter((kind) => !TOOLS.includes(kind)), left = [...kinds];
      return kinds.map((kind) => [kind, left.splice(random.int(left.length), 1)[0]] as const);
    });
  return game.renamed(new Map(words));
}

function tasksIn(game: Game, { verb, target }: Task): Task[] {
  const facts = (predicate: string): string[][] => game.namedFacts(game.start, predicate);
  const kindsIn = (predicate: string): string[] => facts(predicate).map(([name]) => kindOf(name));
  const pickupable = kindsIn("pickupable"), able = kindsIn(ABILITIES[verb] ?? "pickupable");
  const objects = [...new Set(able)].filter((kind) =>
    pickupable.filter((other) => other === kind).length >= (verb === "two" ? 2 : 1)
  );
  if (verb === "light") return objects.map((object) => ({ verb, object, target }));
  const receptacles = new Set(kindsIn("receptacleatlocation"));
  return facts("cancontain")
    .map((types) => types.map((type) => type.replace(/type$/, "")))
    .filter(([receptacle, object]) => receptacles.has(receptacle) && objects.includes(object))
    .map(([target, object]) => ({ verb, object, target }));
}
