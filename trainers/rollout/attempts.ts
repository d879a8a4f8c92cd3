/** The attempt loop: play, reflect, play again. */

import type {
  Environment,
  History,
  Line,
  Outcome,
  Seat,
  TextStyle,
  Turn,
} from "../../envs/environment.ts";
import { listChoices } from "../../envs/turns.ts";
import { hash } from "../../kernels/random.ts";
import { Watchdog } from "../../util/watchdog.ts";
import { freshInstance } from "../algorithm/keys.ts";
import type { Config } from "../config/schema.ts";
import { isLegal } from "./action_trie.ts";
import type { Player, Reply } from "./player.ts";
import { REFUSAL } from "./prompts.ts";
import { Stepper, type StepperSetup } from "./stepper.ts";

/** The observation that ends an attempt which is lost on time. */
export const TIMEOUT: Record<TextStyle, string> = {
  full: "You ran out of turns.",
  terse: "timeout",
};

export interface RolloutConfig extends
  Pick<
    Config,
    "attempts" | "maxTurns" | "timeoutReward" | "stepTimeout" | "stopOnWin" | "freshInstances"
  > {
  /** Default: no limit, as for a player that cannot give an invalid reply. */
  maxInvalid?: number;
  /** Default `terse`. */
  text?: TextStyle;
}

/** An opponent within one attempt. `key` seeds its move. */
export interface OpponentFn {
  (turn: Turn, key: number, history: History): string | Promise<string>;
  /** A script must answer within `stepTimeout`. A model or a person may take any time. */
  isScript?: boolean;
}

/** What one rollout plays. */
export interface RolloutSeed {
  /** The number that names the instance. */
  instance: number;
  /** The agent's seat. */
  seat: Seat;
  /** The seed of everything random in the rollout that the instance does not fix. */
  key: number;
}

/** What one attempt plays. */
export type AttemptSeed = RolloutSeed & Pick<StepperSetup, "attempt">;

/** One of the agent's actions. */
export interface Move extends Reply {
  /** The turn that it answered. */
  turn: Turn;
  /** The key of the state in which the move was made. Moves with one key share a baseline. */
  anchor: string;
  /** What the environment gave for it. An attempt's last move also gets the outcome's reward. */
  reward: number;
}

/** One play of an instance, from its start to its outcome. */
export interface Attempt {
  /** The reflection that was written before this attempt, and shares its credit. */
  reflection?: Reply;
  /** The agent's moves, in order. */
  moves: Move[];
  /** How it ended. */
  outcome: Outcome;
  /** The sum of all its rewards. */
  reward: number;
}

/** Whether an attempt was cut off by a limit, and not ended by its environment. */
export function isTimeout({ observation }: Outcome): boolean {
  return Object.values<string>(TIMEOUT).includes(observation);
}

export function toLine({ moves }: Attempt): Line {
  return { turns: moves.map(({ turn }) => turn), actions: moves.map(({ text }) => text) };
}

export function toLineWithOutcome(attempt: Attempt): Line & { outcome: Outcome } {
  return { ...toLine(attempt), outcome: attempt.outcome };
}

/** The seed of a rollout's attempt. `index` counts from 0. */
export function attemptSeed(
  { instance, seat, key }: RolloutSeed,
  index: number,
  freshInstances: boolean,
): AttemptSeed {
  if (freshInstances && index > 0) instance = freshInstance(instance, index);
  return { instance, seat, key: hash(key, index), attempt: index + 1 };
}

/** Plays up to `config.attempts` attempts. `createOpponent` is called anew for each. */
export async function playRollout(
  env: Environment,
  config: RolloutConfig,
  seed: RolloutSeed,
  player: Player,
  createOpponent: () => OpponentFn,
): Promise<Attempt[]> {
  const attempts: Attempt[] = [];
  for (let index = 0; index < config.attempts; index++) {
    const reflection = index > 0 ? await player.reflect() : undefined;
    const own = attemptSeed(seed, index, config.freshInstances);
    const attempt = await playAttempt(env, config, own, player, createOpponent());
    player.conclude(attempt.outcome);
    attempt.reflection = reflection;
    attempts.push(attempt);
    if (attempt.outcome.won && config.stopOnWin) break;
  }
  return attempts;
}

export async function playAttempt(
  env: Environment,
  config: Omit<RolloutConfig, "attempts">,
  { instance, seat, key, attempt }: AttemptSeed,
  player: Pick<Player, "act">,
  respond: OpponentFn,
): Promise<Attempt> {
  const moves: Move[] = [], agentActions: string[] = [], opponentActions: string[] = [];
  let opponentMoves = 0, invalidInRow = 0, reward = 0, history = "";
  using watchdog = new Watchdog(config.stepTimeout);
  const opponent = async (turn: Turn): Promise<string> => {
    if (!respond.isScript) watchdog.stop();
    // An opening move is part of the instance, so a restart repeats it. Later moves are drawn anew.
    const moveKey = hash(moves.length === 0 ? instance : key, opponentMoves++);
    const soFar = { agent: [...agentActions], own: [...opponentActions] };
    const action = await respond(turn, moveKey, soFar);
    watchdog.start();
    opponentActions.push(action);
    if (typeof action === "string" && isLegal(turn, action)) return action;
    const legal = listChoices(turn).join(", ");
    throw new Error(`the opponent chose ${JSON.stringify(action)}, which is not one of ${legal}`);
  };

  const { text = "terse", maxTurns, timeoutReward } = config;
  const stepper = new Stepper(env, { instance, attempt, seat, text, opponent }, watchdog);
  const timeout: Outcome = { observation: TIMEOUT[text], reward: timeoutReward, won: false };
  const credit = (amount: number): void => {
    reward += amount;
    if (moves.length > 0) moves.at(-1)!.reward += amount;
  };

  try {
    for (;;) {
      const last = moves.at(-1), isRefused = last?.valid === false;
      // A reply that names no action uses up its turn, and the environment never sees it.
      const { done, value }: IteratorResult<Turn, Outcome> = isRefused
        ? { value: { ...last.turn, observation: REFUSAL, reward: 0 } }
        : await stepper.next(moves.length, last?.text);
      credit(value.reward ?? 0);
      if (done) return { moves, outcome: value, reward };
      if (moves.length === maxTurns || invalidInRow === config.maxInvalid) {
        credit(timeoutReward);
        return { moves, outcome: timeout, reward };
      }
      if (!isRefused) history += `${value.observation}\n`;
      const { text, decisions, valid, fault, freeTokens, written, prompt } = await player.act(
        value,
      );
      const reply = { text, decisions, valid, fault, freeTokens, written, prompt };
      moves.push(Object.assign(reply, { turn: value, anchor: value.state ?? history, reward: 0 }));
      invalidInRow = valid ? 0 : invalidInRow + 1;
      if (!valid) continue;
      history += `${text}\n`;
      agentActions.push(text);
    }
  } finally {
    if (!stepper.hasEnded) await stepper.close(moves.length, timeout);
  }
}
