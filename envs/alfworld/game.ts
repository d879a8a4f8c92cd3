/** One game, played by its own domain and grammar. Positions never change, so rollouts share them. */

import { Cache } from "../../util/cache.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { type Entities, type Facts, Inquiry, setFact, type Tuple } from "./facts.ts";
import type { GameFile } from "./game_file.ts";
import { type Grammar, parseGrammar, type Piece, type Wording } from "./grammar.ts";
import { type Bindings, Narrator } from "./narrator.ts";
import { parseProblem, type Problem, substitute } from "./pddl.ts";
import { furnish } from "./room.ts";
import { compileDomain, type Rule, type Rules } from "./rules.ts";
import { excerpt } from "./sexpr.ts";
import { type Search, Solver, STOP } from "./solver.ts";

/** The predicate that records where the agent has looked, which nothing in a real game reads. */
const BOOKKEEPING = "checked";

export interface Move {
  action: Spoken;
  args: Tuple;
}

/** An action that the grammar has words for. */
interface Spoken extends Wording {
  rule: Rule;
  /** The action's commands by their arguments, if they do not depend on the position. */
  commands?: Map<string, string>;
}

interface Menu {
  /** The admissible commands, sorted. */
  readonly commands: readonly string[];
  readonly moves: ReadonlyMap<string, Move>;
}

export interface Position extends Menu {
  /** The opening text, or the reply to the last command. */
  readonly text: string;
  readonly won: boolean;
  readonly facts: Facts;
  /** The facts that differ from the start, all of them the agent's own doing. */
  readonly changed: ReadonlySet<string>;
  /** `changed` as one text, whatever the order of the changes. */
  readonly state: string;
}

const MAX_CACHED_COMMANDS = 2 ** 18;
/** The admissible commands by room and state. Listing them is most of a step's work. */
const menus = new Cache<string, Menu>(MAX_CACHED_COMMANDS, ({ commands }) => commands.length + 1);
let rooms = 0;

/** The compiled contents of a game file. */
interface Parts {
  path: string;
  /** The game's key in `menus`. It has none if its commands' wording depends on more than the state. */
  room?: number;
  rules: Rules;
  actions: readonly Spoken[];
  symbols: Grammar["symbols"];
  entities: Entities;
  facts: Facts;
  goal: Problem["goal"];
  opening: Piece[];
  walkthrough?: readonly string[];
}

export function compileGame(file: GameFile, path: string): Game {
  const rules = blame(path, "pddl_domain", () => compileDomain(file.pddl_domain));
  const { symbols, wordings } = blame(path, "grammar", () => parseGrammar(file.grammar));
  const problem = blame(path, "pddl_problem", () => parseProblem(file.pddl_problem));
  const { entities, facts } = blame(path, "pddl_problem", () => furnish(rules, problem));
  const actions = rules.actions.map((rule): Spoken => {
    const wording = wordings.get(rule.name);
    if (!wording) throw new InputError(`${path}: grammar: it has no action ${excerpt(rule.name)}`);
    const isFixed = wording.command.every((piece) => isFixedPiece(piece, rules));
    return { ...wording, rule, commands: isFixed ? new Map() : undefined };
  });
  // Some walkthroughs use ids in place of names.
  const walkthrough = file.walkthrough?.map((command) =>
    command.replace(/\S+/g, (word) => entities.names[entities.numbers.get(word) ?? -1] ?? word)
  );
  const opening: Piece[] = [{ kind: "symbol", symbol: "intro" }], { goal } = problem;
  const room = actions.every(({ commands }) => commands) ? rooms++ : undefined;
  return new Game({
    path,
    room,
    rules,
    actions,
    symbols,
    entities,
    facts,
    goal,
    opening,
    walkthrough,
  });
}

export class Game {
  readonly start: Position;
  readonly entities: Entities;
  /** The file's winning commands, in the words that a player types. */
  readonly walkthrough?: readonly string[];
  readonly #goal: Search;

  constructor(private readonly parts: Parts) {
    const { path, rules, facts, goal, opening } = parts;
    this.entities = parts.entities;
    this.walkthrough = parts.walkthrough;
    this.#goal = new Solver(goal.types, rules.fluents).search([goal.condition], [], [], STOP);
    this.start = blame(
      path,
      "the opening",
      () => this.#position(facts, new Set(), opening, new Map()),
    );
  }

  /** Makes a game in the same room, with another opening text, and `template`'s goal with other constants. */
  retasked(text: string, template: Game, constants: ReadonlyMap<string, string>): Game {
    const { condition, types } = template.parts.goal;
    return new Game({
      ...this.parts,
      goal: { condition: substitute(condition, constants), types },
      opening: [{ kind: "text", text }],
      walkthrough: undefined,
    });
  }

  /** Makes a game in which some objects start in other receptacles. Both are given by name. */
  rearranged(places: ReadonlyMap<string, string>): Game {
    const { entities: { names }, room } = this.parts, facts = new Map(this.parts.facts);
    for (const [name, place] of places) {
      const object = names.indexOf(name);
      const old = (facts.get("inreceptacle") ?? []).filter(([inside]) => inside === object);
      for (const tuple of old) setFact(facts, "inreceptacle", tuple, false);
      setFact(facts, "inreceptacle", [object, names.indexOf(place)], true);
    }
    return new Game({ ...this.parts, facts, room: room === undefined ? room : rooms++ });
  }

  /** Makes a game whose text has other words for some kinds of thing. */
  renamed(words: ReadonlyMap<string, string>): Game {
    const { entities, actions, room } = this.parts;
    const rename = (text: string): string =>
      text.replace(/\b[a-z]+?(?=(type)?\b)/g, (word) => words.get(word) ?? word);
    return new Game({
      ...this.parts,
      entities: { ...entities, names: entities.names.map(rename) },
      actions: actions.map((action) => ({ ...action, commands: action.commands && new Map() })),
      room: room === undefined ? room : rooms++,
      opening: [{ kind: "text", text: rename(this.start.text) }],
      walkthrough: undefined,
    });
  }

  /** Every kind of object and of receptacle, which each game declares as `AppleType` and so on. */
  declaredKinds(): Record<"objects" | "receptacles", string[]> {
    const { members, ids } = this.entities;
    const [objects, receptacles] = ["otype", "rtype"].map((type) =>
      (members.get(type) ?? []).map((entity) => ids[entity].replace(/type$/, ""))
    );
    return { objects, receptacles };
  }

  /** The names in each of a predicate's facts. */
  namedFacts({ facts }: Position, predicate: string): string[][] {
    return (facts.get(predicate) ?? []).map((tuple) => tuple.map((at) => this.entities.names[at]));
  }

  step(position: Position, command: string): Position {
    const move = position.moves.get(command.trim());
    if (!move) return { ...position, text: "Nothing happens." };
    const { action: { rule, reply }, args } = move;
    return blame(this.parts.path, command, () => {
      const facts = new Map(position.facts), changed = new Set(position.changed);
      const inquiry = new Inquiry(this.entities, position.facts);
      for (const { predicate, tuple, adds } of rule.changes(inquiry, args)) {
        // The grammar's `not_p` is a fact of its own, which only a deletion of `p` makes true.
        setFact(facts, `not_${predicate}`, tuple, !adds);
        if (!setFact(facts, predicate, tuple, adds)) continue;
        if (predicate === BOOKKEEPING && !this.parts.rules.tested.has(predicate)) continue;
        const fact = `${predicate}(${tuple})`;
        if (!changed.delete(fact)) changed.add(fact);
      }
      return this.#position(facts, changed, reply, bindParameters(rule, args));
    });
  }

  /** The name of the entity that a move's parameter stands for, if it has that parameter. */
  nameIn({ action, args }: Move, parameter: string): string | undefined {
    return this.entities.names[args[action.rule.parameters.indexOf(parameter)]];
  }

  #position(facts: Facts, changed: Set<string>, reply: Piece[], cast: Bindings): Position {
    const { room, entities, symbols } = this.parts, state = [...changed].sort().join(" ");
    const inquiry = new Inquiry(entities, facts), narrator = new Narrator(symbols, inquiry);
    const list = (): Menu => this.#menu(inquiry, narrator);
    const { commands, moves } = room === undefined ? list() : menus.get(`${room} ${state}`, list);
    const text = narrator.tell(reply, cast), won = this.#goal(inquiry);
    return { text, won, commands, moves, facts, changed, state };
  }

  #menu(inquiry: Inquiry, narrator: Narrator): Menu {
    const moves = new Map<string, Move>();
    for (const action of this.parts.actions) {
      for (const args of action.rule.uses(inquiry)) {
        const key = String.fromCharCode(...args);
        let command = action.commands?.get(key);
        if (command === undefined) {
          command = narrator.tell(action.command, bindParameters(action.rule, args));
          action.commands?.set(key, command);
        }
        if (!moves.has(command)) moves.set(command, { action, args });
      }
    }
    return { commands: [...moves.keys()].sort(), moves };
  }
}

function blame<T>(path: string, part: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw new InputError(`${path}: ${part}: ${messageOf(error)}`, { cause: error });
  }
}

function bindParameters({ parameters }: Rule, args: Tuple): Bindings {
  return new Map(parameters.map((name, at) => [name, args[at]]));
}

function isFixedPiece(piece: Piece, rules: Rules): boolean {
  if (piece.kind !== "list") return piece.kind !== "symbol";
  return isFixedPiece(piece.item, rules) &&
    piece.query.every(({ predicate }) => !rules.fluents.has(predicate.replace(/^not_/, "")));
}
