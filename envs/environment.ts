/** What a task or game gives the trainer. An environment knows text, never tokens or tensors. */

/** Evaluation has the instances from here on to itself, so nothing else ever sees one. */
export const FIRST_HELD_OUT = 2 ** 31;

/** Seeded random numbers. Drawing from here, not `Math.random`, keeps a run repeatable. */
export interface Random {
  /** A number in [0, 1). */
  float(): number;
  /** A whole number in [0, bound). */
  int(bound: number): number;
  /** One of the items, each as likely. */
  pick<T>(items: readonly T[]): T;
}

/** `terse` is a few space-separated words for the built-in model; `full` is prose for people and pretrained models. */
export type TextStyle = "terse" | "full";

/** Who moves first in a two-player game: the agent is `first` or `second`. */
export type Seat = "first" | "second";

/** An action with a part that the player writes, such as `search[…]`. */
export interface OpenAction {
  /** The action is this, then the player's text, then `suffix`. */
  prefix: string;
  /** It may be empty. */
  suffix: string;
  /** In `choose` mode, the text is some of these, joined by spaces. In `free` mode it is anything. */
  words: readonly string[];
  /** The most words in `choose` mode. Default 8. */
  maxWords?: number;
}

/** The numbers from `min` to `max`, both included, that a player may give. */
export interface NumberRange {
  /** At least -1e9. */
  min: number;
  /** At most 1e9. */
  max: number;
  /** The digits after the point, at most 6. Default 0, for whole numbers. */
  decimals?: number;
  /** Says what the number is, to a person or a pretrained model. */
  name?: string;
}

/** A moment at which a player must act. */
export interface Turn {
  /** What is new since the player's last action. It may be empty: earlier text stays in context. */
  observation: string;
  /** The legal actions: at least one, unless the turn has `open`, `numbers` or `lenient`. */
  actions: readonly string[];
  /** One more legal action, part of which the player writes. */
  open?: OpenAction;
  /** One more legal action: a number from each range, joined by spaces, as in `45 0.70`. */
  numbers?: readonly NumberRange[];
  /** Whether the environment answers any text itself. If not, it only ever gets a legal action. */
  lenient?: boolean;
  /** The reward for the player's last action. Default 0. */
  reward?: number;
  /**
   * The position as this player knows it, however it was reached. Moves from equal states share a
   * baseline, and scripted opponents read it. Default: everything seen and done in this attempt.
   */
  state?: string;
  /** What holds for the whole instance, such as a goal. Read from an attempt's first turn only. */
  task?: string;
}

/** How an attempt ended. */
export interface Outcome {
  /** The result and whatever the rules reveal, such as a showdown card. */
  observation: string;
  /** The reward for the last action, in the game's own units. */
  reward: number;
  /** Whether the attempt counts as a success. */
  won: boolean;
  /** Whether it was a draw. An attempt that is neither won nor drawn is lost. */
  drawn?: boolean;
}

/** What both players have done in an attempt so far. */
export interface History {
  /** The agent's actions, in order, with one that it has just taken. */
  agent: readonly string[];
  /** The opponent's own actions, in order. */
  own: readonly string[];
}

/** A scripted player: given a turn as seen from its own seat, it returns one of the actions. */
export type Opponent = (turn: Turn, random: Random, history: History) => string | Promise<string>;

/** An opponent that needs only the turn, so that a solver can ask it about any position. */
export type TurnOpponent = (turn: Turn, random: Random) => string | Promise<string>;

/** What one attempt starts from. */
export interface Setup {
  /** Names the instance. Training and evaluation draw from ranges that do not overlap. */
  instance: number;
  /** The attempt's number, from 1. */
  attempt: number;
  /** For secrets. It is seeded by the instance, so every attempt at it sees the same numbers. */
  random: Random;
  /** For luck, such as a payout. It is seeded too, but gives other numbers in each attempt. */
  dice: Random;
  /** Which wording to write. An environment with only one may ignore it. */
  text: TextStyle;
  /** The agent's seat. Always `first` in an environment without opponents. */
  seat: Seat;
  /** Asks the opponent to act on a turn worded as the agent would see it from that seat. */
  opponent(turn: Turn): Promise<string>;
}

/** One attempt as a coroutine: it yields each turn, receives the action and returns the outcome. */
export type Play = Generator<Turn, Outcome, string> | AsyncGenerator<Turn, Outcome, string>;

/** The turns of an attempt so far and the action taken at each. */
export interface Line {
  /** In order. */
  turns: readonly Turn[];
  /** `actions[i]` answered `turns[i]`. A last turn that awaits its action has none. */
  actions: readonly string[];
}

/** The conditions of an evaluation, for computing its ceilings. */
export interface Contest {
  /** The opponents by name, such as `mcts:100`, with weights that sum to 1. */
  population: readonly { name: string; weight: number; opponent: TurnOpponent }[];
  /** Each is as likely. */
  seats: readonly Seat[];
  /** How many attempts a rollout has. */
  attempts: number;
  /** Whether a win ends the rollout. */
  stopOnWin: boolean;
  /** Whether each attempt draws a new instance against the same opponent. */
  freshInstances: boolean;
  /** For sampling opponents. */
  random: Random;
  /** Aborts if the evaluation is stopped. A solver that takes long should then throw. */
  signal?: AbortSignal;
}

/** The best any agent can expect. Arrays have one entry per attempt; each is its own maximum. */
export interface Ceiling {
  /** The chance of a win within the first 1, 2, … attempts. */
  success?: number[];
  /** The mean reward of attempt 1, 2, … */
  reward?: number[];
  /** The mean reward of an attempt with no memory of earlier ones. */
  memorylessReward?: number;
  /** The share of instances that some line of play wins. */
  winnable?: number;
  /** True when it rests on samples of an opponent's moves, not on exact probabilities. */
  estimated?: boolean;
}

/** For each line in `terse` text, the chance of each action of its last turn in a first attempt. */
export type Policy = (lines: readonly Line[]) => Promise<number[][]>;

/** The actions of one attempt, or a list of them for each of several attempts at one instance. */
export type DemonstratedActions = readonly string[] | readonly (readonly string[])[];

/** A task or game that an agent plays in text. */
export interface Environment {
  /** Names it in results. */
  name: string;
  /** The text that opens every transcript. */
  rules: string | Readonly<Record<TextStyle, string>>;
  /** Plays one attempt. */
  play(setup: Setup): Play;
  /** Makes it a two-player game. The opponent `mcts:100` is `opponents.mcts("100")`. */
  opponents?: Readonly<Record<string, (argument?: string) => Opponent | Promise<Opponent>>>;
  /**
   * Says that its turns are `lenient` and list no actions, so that only `free` mode can play. The
   * text tells a user of the built-in model how to get a list, as in `Set env.actions`.
   */
  freeText?: string;
  /** How many held-out instances there are, if few. Evaluation then plays them in order, once each. */
  heldOutInstances?: number;
  /** Settings that train well here. The user's own settings override them. */
  defaults?: Readonly<Record<string, unknown>>;
  /** Named sets of settings that the `preset` setting lays over the defaults. */
  presets?: Readonly<Record<string, Readonly<Record<string, unknown>>>>;
  /**
   * A plain `terse` recap of a finished attempt, from which the built-in model learns what a
   * reflection looks like. Default: every observation and action, then the outcome.
   */
  recap?(line: Line, outcome: Outcome): string;
  /** `terse` texts whose words the built-in model should know even if random play never meets them. */
  vocabulary?(): Iterable<string>;
  /**
   * The actions of a good attempt at an instance, for `demonstrations.from = "environment"`.
   * Several lists are attempts in a row, which can show how to use what an earlier one revealed.
   * Undefined if it has none for this instance.
   */
  demonstrate?(
    setup: Pick<Setup, "instance" | "random" | "text">,
  ): DemonstratedActions | undefined | Promise<DemonstratedActions | undefined>;
  /**
   * Whether a step costs far more than a function call, as one in another process does. A run then
   * gets a smaller budget. Default: whether a step takes over a millisecond.
   */
  slow?: boolean;
  /** The most attempts that may be open at once. Default: no limit. */
  concurrency?: number;
  /**
   * Whether other threads may load its module too. If its steps or opponents are slow, the
   * built-in model then trains faster on `cpu`. The copies share no variables. It has no effect
   * beside `concurrency`, or on an environment that is passed as an object.
   */
  copyable?: boolean;
  /** Frees what it holds, such as connections. Called only if Rematch made it, from a name. */
  close?(): void | Promise<void>;
  /** The ceilings of an evaluation, or undefined where they cannot be computed. */
  ceiling?(contest: Contest): Ceiling | undefined | Promise<Ceiling | undefined>;
  /** What a best response gains on a policy beyond the game's value, averaged over both seats. */
  exploitability?(policy: Policy): Promise<number>;
}
