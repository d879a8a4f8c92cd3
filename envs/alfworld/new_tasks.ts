/** More tasks from few games: the same room and type of task, with another object and target. */

import { plan } from "./expert.ts";
import type { Game } from "./game.ts";
import { describeTask, kindOf, type Task, taskOf } from "./task.ts";

const ABILITIES: Partial<Record<Task["verb"], string>> = {
  clean: "cleanable",
  heat: "heatable",
  cool: "coolable",
};

const listed = new WeakMap<Game, Task[]>();

/** The task numbered `index` among those the room allows, or the next that can be won. */
export function withNewTask(game: Game, index: number): Game {
  const { text } = game.start, task = taskOf(text), sentence = describeTask(text);
  if (!task) return game;
  if (!listed.has(game)) listed.set(game, tasksIn(game, task));
  const tasks = listed.get(game)!;
  for (let tried = 0; tried < tasks.length; tried++) {
    const { object, target } = tasks[(index + tried) % tasks.length];
    const swaps = new Map([[task.object, object], [task.target, target]]);
    const other = game.retasked(
      text.replace(sentence, () => sentence.replace(/\w+/g, (word) => swaps.get(word) ?? word)),
      new Map([...swaps].map(([from, to]) => [`${from}type`, `${to}type`])),
    );
    if (!other.start.won && plan(other)) return other;
  }
  return game;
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
