/**
 * The short text of the built-in model. Observations are cut from the game's own replies, and each
 * action stands for one admissible command, so it shows nothing that the original hides.
 */

import type { Line, Outcome } from "../environment.ts";
import type { Game, Move, Position } from "./game.ts";
import { describeTask, kindOf, taskOf } from "./task.ts";

const FOUND = "here";

/** The actions that only show a receptacle: going to it, and examining it. */
const FACING = ["gotolocation", "examinereceptacle"];
/** The verb of each action that can help with a task, and the parameter that it names. */
const VERBS: ReadonlyMap<string, readonly [verb: string, parameter?: string]> = new Map([
  ["openobject", ["open"]],
  ["pickupobject", ["take", "o"]],
  ["putobject", ["put"]],
  ["cleanobject", ["clean"]],
  ["heatobject", ["heat"]],
  ["coolobject", ["cool"]],
  ["toggleobject", ["use", "o"]],
  ["sliceobject", ["slice", "co"]],
]);

export const TERSE_WORDS: readonly string[] = [
  ...[...VERBS.values()].map(([verb]) => verb),
  `two light closed nothing won ${FOUND}`,
];

/** A move as a terse action, if it is one, whichever receptacle is faced. */
export function terseAction(game: Game, move: Move): string | undefined {
  const { name } = move.action.rule;
  if (FACING.includes(name)) return game.nameIn(move, "r");
  const [verb, parameter] = VERBS.get(name) ?? [];
  return parameter ? `${verb} ${kindOf(game.nameIn(move, parameter) ?? "")}` : verb;
}

/** One attempt in terse text. */
export class TerseView {
  readonly task: string;
  position: Position;
  observation = "";
  /** The receptacle last gone to or examined. The verbs act on it. */
  faced?: string;
  /** The command that each action stands for. */
  commands = new Map<string, string>();
  /** The objects that the agent has brought to the task's target, which no longer interest it. */
  readonly delivered = new Set<string>();
  readonly #taskWords: string[];

  constructor(private readonly game: Game) {
    this.position = game.start;
    const task = taskOf(game.start.text);
    this.task = task ? `${task.verb} ${task.object} ${task.target}` : describeTask(game.start.text);
    this.#taskWords = this.task.split(" ");
    this.#listActions();
  }

  act(action: string): void {
    const { game } = this, command = this.commands.get(action)!;
    const move = this.position.moves.get(command)!, faces = FACING.includes(move.action.rule.name);
    this.position = game.step(this.position, command);
    if (faces) this.faced = action;
    if (action === "put" && this.#taskWords.includes(kindOf(this.faced ?? ""))) {
      this.delivered.add(game.nameIn(move, "o") ?? "");
    }
    this.observation = faces || action === "open" ? this.#sight() : "";
    this.#listActions();
  }

  #sight(): string {
    const { text } = this.position;
    if (text.includes(" is closed")) return "closed";
    const names = text.split("you see ")[1]?.match(/\b\w+ \d+/g) ?? [];
    const kinds = names.filter((name) => !this.delivered.has(name)).map(kindOf)
      .filter((kind) => this.#taskWords.includes(kind));
    // No task needs more than two of a kind.
    const shown = kinds.filter((kind, at) => kind !== kinds[at - 2]);
    return shown.length > 0 ? `${shown.join(" ")} ${FOUND}` : "nothing";
  }

  #listActions(): void {
    const { game, position } = this;
    const commands = this.commands = new Map<string, string>();
    for (const command of position.commands) {
      const move = position.moves.get(command)!, action = terseAction(game, move);
      const receptacle = game.nameIn(move, "r") ?? this.faced;
      if (action === undefined || (receptacle !== action && receptacle !== this.faced)) continue;
      // Of two alike, `take` means one that is still to be delivered.
      if (!commands.has(action) || !this.delivered.has(game.nameIn(move, "o") ?? "")) {
        commands.set(action, command);
      }
    }
  }
}

/** Summarizes an attempt by where the task's objects were seen. */
export function recap({ turns, actions }: Line, outcome: Outcome): string {
  const sightings = new Map<string, string>();
  let faced = "";
  actions.forEach((action, at) => {
    if (/\d$/.test(action)) faced = action;
    const { observation } = turns[at + 1] ?? outcome, kind = kindOf(observation);
    if (observation.endsWith(FOUND) && !sightings.has(kind)) sightings.set(kind, faced);
  });
  return [...sightings.values()].join(" ") || "nothing";
}
