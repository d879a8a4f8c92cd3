/** Scripted attempts to imitate. They are played in terse text, and so exist in both wordings. */

import type { Random, TextStyle } from "../environment.ts";
import type { Game } from "./game.ts";
import { drawPlace, listPlaces } from "./places.ts";
import { kindOf, type Task, taskOf } from "./task.ts";
import { terseAction, TerseView } from "./terse.ts";

export type Demonstration = Record<TextStyle, string[]>;

export const APPLIANCES: Partial<Record<Task["verb"], string>> = {
  clean: "sinkbasin",
  heat: "microwave",
  cool: "fridge",
};

/** The chance that a search tries the right receptacle next, which teaches where things are kept. */
const LUCK = 0.1;
const MAX_ATTEMPTS = 6;

/** The game's own walkthrough if it has one, and else a plan that knows where everything is. */
export function walkthrough(game: Game): Demonstration | undefined {
  if (!game.walkthrough) return plan(game);
  const script = new Script(game);
  let position = game.start;
  for (const command of game.walkthrough) {
    const move = position.moves.get(command);
    if (!move) return plan(game);
    const receptacle = game.nameIn(move, "r"), action = terseAction(game, move);
    if (receptacle) script.face(receptacle);
    if (action && action !== receptacle) script.act(action);
    position = game.step(position, command);
  }
  const terse = (script.result() ?? plan(game))?.terse;
  return position.won && terse ? { terse, full: [...game.walkthrough] } : plan(game);
}

/** Plans an attempt. With `random` it searches for things, as an agent must, and else goes straight. */
export function plan(game: Game, random?: Random): Demonstration | undefined {
  const task = taskOf(game.start.text);
  return task &&
    perform(task, new Script(game, { random, searched: new Set(), maxTurns: Infinity })).result();
}

/** Plans attempts of `maxTurns` turns until one wins. Each remembers where the others have looked. */
export function planAttempts(
  game: Game,
  random: Random,
  maxTurns: number,
): Demonstration[] | undefined {
  const task = taskOf(game.start.text),
    searched = new Set<string>(),
    attempts: Demonstration[] = [];
  while (task && attempts.length < MAX_ATTEMPTS) {
    const script = perform(task, new Script(game, { random, searched, maxTurns }));
    attempts.push(script.lines);
    if (script.result()) return attempts;
  }
}

function perform({ verb, object, target }: Task, script: Script): Script {
  for (let left = verb === "two" ? 2 : 1; left > 0; left--) {
    script.find(object);
    script.act(`take ${object}`);
    const appliance = APPLIANCES[verb];
    if (appliance) {
      script.face(`${appliance} 1`);
      script.act(verb);
    }
    if (verb === "light") {
      script.find(target);
      script.act(`use ${target}`);
    } else {
      script.face(`${target} 1`);
      script.act("open");
      script.act("put");
    }
  }
  return script;
}

interface ScriptOptions {
  /** With this it searches for things, as an agent must. Without, it goes straight to them. */
  random?: Random;
  /** The receptacles whose contents have been seen, in this attempt or an earlier one. */
  searched: Set<string>;
  maxTurns: number;
}

class Script {
  readonly #view: TerseView;
  readonly lines: Demonstration = { terse: [], full: [] };
  /** The receptacles, in the order of the opening text. */
  readonly #receptacles: string[];

  constructor(
    private readonly game: Game,
    private readonly options: ScriptOptions = { searched: new Set(), maxTurns: Infinity },
  ) {
    this.#view = new TerseView(game);
    this.#receptacles = this.#pairs("receptacleatlocation").map(([receptacle]) => receptacle);
  }

  /** Takes the action if it is there to take. */
  act(action: string): void {
    const command = this.#view.commands.get(action);
    if (command === undefined || this.#isOver) return;
    this.lines.terse.push(action);
    this.lines.full.push(command);
    this.#view.act(action);
  }

  face(receptacle: string): void {
    if (this.#view.faced !== receptacle) this.act(receptacle);
  }

  /** Ends facing an object of the kind, if the room has one and the turns suffice. */
  find(kind: string): void {
    const { searched } = this.options;
    const places = this.#pairs("inreceptacle")
      .filter(([object]) => kindOf(object) === kind && !this.#view.delivered.has(object))
      .map(([, receptacle]) => receptacle)
      .filter((receptacle) => this.#receptacles.includes(receptacle));
    while (places.length > 0 && !this.#isOver) {
      const next = places.find((place) => searched.has(place)) ?? this.#guess(kind, places);
      this.face(next);
      if (this.#isOver && this.#view.commands.has("open")) return;
      this.act("open");
      searched.add(next);
      if (places.includes(next)) return;
    }
  }

  /** Draws a receptacle that has not been searched. One that must be opened costs twice the turns. */
  #guess(kind: string, places: readonly string[]): string {
    const { random, searched } = this.options;
    if (!random) return places[0];
    const left = listPlaces(this.game, kind).filter(({ name }) => !searched.has(name))
      .map((place) => ({ ...place, weight: place.weight / (place.isOpenable ? 2 : 1) }));
    return left.length > 0 && random.float() >= LUCK
      ? drawPlace(left, random)
      : random.pick(places);
  }

  get #isOver(): boolean {
    return this.#view.position.won || this.lines.full.length >= this.options.maxTurns;
  }

  result(): Demonstration | undefined {
    return this.#view.position.won ? this.lines : undefined;
  }

  #pairs(predicate: string): string[][] {
    return this.game.namedFacts(this.#view.position, predicate);
  }
}
