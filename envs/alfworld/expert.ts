/** Scripted attempts to imitate. They are played in terse text, and so exist in both wordings. */

import type { Random, TextStyle } from "../environment.ts";
import type { Game } from "./game.ts";
import { kindOf, type Task, taskOf } from "./task.ts";
import { terseAction, TerseView } from "./terse.ts";

export type Demonstration = Record<TextStyle, string[]>;

const APPLIANCES: Partial<Record<Task["verb"], string>> = {
  clean: "sinkbasin",
  heat: "microwave",
  cool: "fridge",
};

/** The chance that a search tries a fitting receptacle next, which teaches where things are kept. */
const LUCK = 0.2;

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
  if (!task) return undefined;
  const { verb, object, target } = task, script = new Script(game, random);
  for (let left = verb === "two" ? 2 : 1; left > 0; left--) {
    script.find(object);
    script.act(`take ${object}`);
    const appliance = APPLIANCES[verb];
    if (appliance) {
      script.face(script.first(appliance));
      script.act(verb);
    }
    if (verb === "light") {
      script.find(target);
      script.act(`use ${target}`);
    } else {
      script.face(script.first(target));
      script.act("open");
      script.act("put");
    }
  }
  return script.result();
}

/** The kinds of receptacle that can hold a kind of object. */
function findContainers(game: Game, kind: string): string[] {
  return game.namedFacts(game.start, "cancontain")
    .filter(([, content]) => content === `${kind}type`)
    .map(([container]) => container.replace(/type$/, ""));
}

class Script {
  readonly #view: TerseView;
  readonly #lines: Demonstration = { terse: [], full: [] };
  /** The receptacles, in the order of the opening text. */
  readonly #receptacles: string[];
  readonly #searched = new Set<string>();

  constructor(private readonly game: Game, private readonly random?: Random) {
    this.#view = new TerseView(game);
    this.#receptacles = this.#pairs("receptacleatlocation").map(([receptacle]) => receptacle);
  }

  /** Takes the action if it is there to take. */
  act(action: string): void {
    const command = this.#view.commands.get(action);
    if (command === undefined || this.#view.position.won) return;
    this.#lines.terse.push(action);
    this.#lines.full.push(command);
    this.#view.act(action);
  }

  face(receptacle: string): void {
    if (this.#view.faced !== receptacle) this.act(receptacle);
  }

  first(kind: string): string {
    return this.#receptacles.find((name) => kindOf(name) === kind) ?? "";
  }

  /** Ends facing an object of the kind, if the room has one. */
  find(kind: string): void {
    const places = this.#pairs("inreceptacle")
      .filter(([object]) => kindOf(object) === kind && !this.#view.delivered.has(object))
      .map(([, receptacle]) => receptacle)
      .filter((receptacle) => this.#receptacles.includes(receptacle));
    const containers = this.random ? findContainers(this.game, kind) : [];
    while (places.length > 0) {
      const next = places.find((place) => this.#searched.has(place)) ??
        this.#guess(containers, places);
      this.face(next);
      this.act("open");
      this.#searched.add(next);
      if (places.includes(next)) return;
    }
  }

  /** Goes through the receptacles of one kind before it turns to another. */
  #guess(containers: readonly string[], places: readonly string[]): string {
    const { random } = this, { faced = "" } = this.#view;
    if (!random) return places[0];
    const left = this.#receptacles.filter((name) => !this.#searched.has(name));
    const nextOf = (other: string): string | undefined =>
      left.find((name) => kindOf(name) === other);
    const likely = containers.flatMap((container) => nextOf(container) ?? []);
    const sameKind = nextOf(kindOf(faced));
    if (sameKind && this.#searched.has(faced) && this.#view.observation) return sameKind;
    if (likely.length > 0 && random.float() >= LUCK) return random.pick(likely);
    return nextOf(kindOf(random.pick(places)))!;
  }

  result(): Demonstration | undefined {
    return this.#view.position.won ? this.#lines : undefined;
  }

  #pairs(predicate: string): string[][] {
    return this.game.namedFacts(this.#view.position, predicate);
  }
}
