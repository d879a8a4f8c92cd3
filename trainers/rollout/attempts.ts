/** The attempt loop: play, reflect, play again. It checks everything that an environment returns. */

import type {
  Environment,
  Line,
  Outcome,
  Play,
  Seat,
  TextStyle,
  Turn,
} from "../../envs/environment.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { freshInstance } from "../algorithm/keys.ts";
import type { Config } from "../config/schema.ts";
import { isLegal } from "./action_trie.ts";
import type { Player, Reply } from "./player.ts";
import { REFUSAL } from "./prompts.ts";
import { Watchdog } from "./watchdog.ts";

export interface RolloutConfig extends
  Pick<
    Config,
    "attempts" | "maxTurns" | "timeoutReward" | "stepTimeout" | "stopOnWin" | "freshInstances"
  > {
  /** Default `terse`. */
  text?: TextStyle;
}

/** An opponent within one attempt. `key` seeds its move. */
export interface OpponentFn {
  (turn: Turn, key: number): string | Promise<string>;
  /** A script must answer within `stepTimeout`. A model or a person may take any time. */
  isScript?: boolean;
}

/** What one rollout plays. */
export interface RolloutSeed {
  instance: number;
  seat: Seat;
  /** Keys everything random in the rollout that the instance does not fix. */
  key: number;
}

export interface Move extends Reply {
  turn: Turn;
  /** Moves with one anchor share a baseline. */
  anchor: string;
  reward: number;
}

export interface Attempt {
  /** Written before this attempt, to which it therefore belongs. */
  reflection?: Reply;
  moves: Move[];
  outcome: Outcome;
  /** The sum of all its rewards. */
  reward: number;
}

export function toLine({ moves }: Attempt): Line {
  return { turns: moves.map(({ turn }) => turn), actions: moves.map(({ text }) => text) };
}

/** Plays up to `protocol.attempts` attempts. `seatOpponent` is called anew for each. */
export async function playRollout(
  env: Environment,
  protocol: RolloutConfig,
  match: RolloutSeed,
  player: Player,
  seatOpponent: () => OpponentFn,
): Promise<Attempt[]> {
  const attempts: Attempt[] = [];
  for (let index = 0; index < protocol.attempts; index++) {
    const reflection = index > 0 ? await player.reflect() : undefined;
    const instance = index > 0 && protocol.freshInstances
      ? freshInstance(match.instance, index)
      : match.instance;
    const replay = { instance, seat: match.seat, key: hash(match.key, index) };
    const attempt = await playAttempt(env, protocol, replay, player, seatOpponent());
    player.conclude(attempt.outcome);
    attempt.reflection = reflection;
    attempts.push(attempt);
    if (attempt.outcome.won && protocol.stopOnWin) break;
  }
  return attempts;
}

async function playAttempt(
  env: Environment,
  protocol: RolloutConfig,
  { instance, seat, key }: RolloutSeed,
  player: Player,
  respond: OpponentFn,
): Promise<Attempt> {
  const moves: Move[] = [];
  let opponentMoves = 0, reward = 0, history = "";
  using watchdog = new Watchdog(protocol.stepTimeout);
  const opponent = async (turn: Turn): Promise<string> => {
    if (!respond.isScript) watchdog.stop();
    // An opening move is part of the instance, so a restart repeats it. Later moves are drawn anew.
    const action = await respond(turn, hash(moves.length === 0 ? instance : key, opponentMoves++));
    watchdog.start();
    if (typeof action === "string" && isLegal(turn, action)) return action;
    const legal = turn.actions.join(", ");
    throw new Error(`the opponent chose ${JSON.stringify(action)}, which is not one of ${legal}`);
  };

  const failure = (cause: unknown): InputError => {
    const place = `instance ${instance}, step ${moves.length}`;
    return new InputError(`${env.name} failed at ${place}: ${messageOf(cause)}`, { cause });
  };
  const located = async <T>(call: () => T | Promise<T>): Promise<T> => {
    try {
      return await watchdog.enter(call, instance, moves.length);
    } catch (error) {
      throw failure(error);
    } finally {
      watchdog.stop();
    }
  };
  let play: Play | undefined;
  const advance = async (): Promise<IteratorResult<Turn, Outcome>> => {
    const last = moves.at(-1);
    // A reply that names no action uses up its turn, and the environment never sees it.
    if (last?.valid === false) return { value: { ...last.turn, observation: REFUSAL, reward: 0 } };
    const random = new RandomStream(hash(instance));
    play ??= env.play({ instance, random, text: protocol.text ?? "terse", seat, opponent });
    if (typeof play?.next !== "function") {
      throw new Error("play() must be a generator, declared as *play or async *play");
    }
    const step = await (last ? play.next(last.text) : play.next());
    if (step.done) checkOutcome(step.value);
    else checkTurn(step.value);
    return step;
  };
  const credit = (amount: number): void => {
    reward += amount;
    if (moves.length > 0) moves.at(-1)!.reward += amount;
  };

  const playToEnd = async (): Promise<Attempt> => {
    const observation = protocol.text === "full" ? "You ran out of turns." : "timeout";
    const timeout: Outcome = { observation, reward: protocol.timeoutReward, won: false };
    try {
      for (;;) {
        const { done, value } = await located(advance);
        credit(value.reward ?? 0);
        if (done) return { moves, outcome: value, reward };
        if (moves.length === protocol.maxTurns) {
          credit(timeout.reward);
          return { moves, outcome: timeout, reward };
        }
        if (moves.at(-1)?.valid !== false) history += `${value.observation}\n`;
        const { text, decisions, valid, length, written } = await player.act(value);
        const anchor = value.state ?? history;
        moves.push({ text, decisions, valid, length, written, turn: value, anchor, reward: 0 });
        if (valid) history += `${text}\n`;
      }
    } finally {
      // Runs the environment's own `finally` blocks if the attempt was cut short.
      await located(() => play?.return?.(timeout));
    }
  };
  const attempt = await Promise.race([playToEnd(), watchdog.alarm]);
  if (attempt) return attempt;
  throw failure(`it gave no answer in ${protocol.stepTimeout} s. If it is slow, raise stepTimeout`);
}

/** Rewards are summed and squared in f32. */
const MAX_REWARD = 1e9;

function checkReport(report: Turn | Outcome, kind: string, reward: unknown): void {
  if (typeof report?.observation !== "string") {
    throw new Error(`${kind} needs an observation that is a string`);
  }
  if (typeof reward !== "number" || !(Math.abs(reward) <= MAX_REWARD)) {
    throw new Error(`the reward is ${String(reward)}, not a finite number within ±${MAX_REWARD}`);
  }
}

function isTexts(value: unknown): boolean {
  return Array.isArray(value) && value.every((item) => typeof item === "string");
}

export function checkTurn(turn: Turn): void {
  checkReport(turn, "a turn", turn?.reward ?? 0);
  const { actions, open, state = "", task = "" } = turn;
  if (
    open && !(isTexts([open.prefix, open.suffix]) && isTexts(open.words) &&
      open.words.every((word) => /^\S+$/.test(word)) && (open.maxWords ?? 1) >= 1)
  ) {
    throw new Error("an open action needs a prefix, a suffix, and words that hold no space");
  }
  if (!isTexts(actions) || actions.length + (open?.words.length ?? 0) === 0) {
    throw new Error("a turn needs actions: an array of at least one string");
  }
  if (typeof state !== "string" || typeof task !== "string") {
    throw new Error("a turn's state and task must be strings");
  }
}

export function checkOutcome(outcome: Outcome): void {
  checkReport(outcome, "the returned outcome", outcome?.reward);
  if (typeof outcome.won !== "boolean") {
    throw new Error("the returned outcome needs won: true or false");
  }
}
