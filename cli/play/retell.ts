/**
 * Rewords an attempt, as the built-in model reads `terse` text and a person `full` text. The
 * instance is replayed in the other text style, and each action is taken by its index in the turn's
 * list.
 */

import type { Environment, Outcome, TextStyle, Turn } from "../../envs/environment.ts";
import { otherSeat } from "../../envs/game.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import {
  type AttemptSeed,
  type OpponentFn,
  playAttempt,
  type RolloutConfig,
  type RolloutSeed,
} from "../../trainers/rollout/attempts.ts";
import { randomAction } from "../../trainers/rollout/random_play.ts";
import { InputError } from "../../util/errors.ts";

export type AttemptOptions = Omit<RolloutConfig, "attempts"> & { text: TextStyle };

/** One player's turns and actions. A last turn that awaits its action has none. */
export interface PlayerLog {
  turns: Turn[];
  actions: string[];
}

/** An attempt, or as much of it as has been played. */
export interface AttemptLog {
  own: PlayerLog;
  other: PlayerLog;
  outcome?: Outcome;
}

export function emptyLog(): AttemptLog {
  return { own: { turns: [], actions: [] }, other: { turns: [], actions: [] } };
}

/**
 * Thrown by a player with no more actions. It passes through the environment and the attempt loop.
 */
export class PlayerLeft extends Error {}

/** Both sides of an attempt. `isValid` tells an action from a reply that only uses up the turn. */
export interface Players {
  own(turn: Turn): string | Promise<string>;
  other: OpponentFn;
  isValid?(turn: Turn, action: string): boolean;
}

/** Plays one attempt and writes it into `log`, which has no outcome if a player left. */
export async function playStory(
  env: Environment,
  options: AttemptOptions,
  match: AttemptSeed,
  { own, other, isValid = () => true }: Players,
  log: AttemptLog = emptyLog(),
): Promise<AttemptLog> {
  const respond: OpponentFn = async (turn, key, history) => {
    log.other.turns.push(turn);
    const action = await other(turn, key, history);
    log.other.actions.push(action);
    return action;
  };
  respond.isScript = other.isScript;
  try {
    const { outcome } = await playAttempt(env, options, match, {
      async act(turn) {
        const isNew = log.own.turns.length === log.own.actions.length;
        if (isNew) log.own.turns.push(turn);
        const text = await own(turn), valid = isValid(turn, text);
        if (valid) log.own.actions.push(text);
        return { text, valid, decisions: [], freeTokens: 0 };
      },
    }, respond);
    log.outcome = outcome;
  } catch (error) {
    if (![error, (error as Error)?.cause].some((it) => it instanceof PlayerLeft)) throw error;
  }
  return log;
}

/**
 * A player that repeats logged actions by their indices. An unlisted action is repeated as text.
 */
function replayActions({ turns, actions }: PlayerLog): (turn: Turn) => string {
  let step = 0;
  return (turn) => {
    if (step === actions.length) throw new PlayerLeft();
    const original = actions[step], index = turns[step++].actions.indexOf(original);
    const action: string | undefined = index < 0 ? original : turn.actions[index];
    if (action === undefined) throw new PlayerLeft();
    return action;
  };
}

async function replayAttempt(
  env: Environment,
  options: AttemptOptions,
  match: AttemptSeed,
  own: PlayerLog,
  other: PlayerLog,
): Promise<AttemptLog | undefined> {
  try {
    return await playStory(env, options, match, {
      own: replayActions(own),
      other: replayActions(other),
    });
  } catch (error) {
    // The original was played without a fault, so this only shows that the two differ.
    if (!(error instanceof InputError)) throw error;
  }
}

/** The facts of an attempt that must not depend on the wording, as a string to compare. */
function structureKey({ own, other, outcome }: AttemptLog): string {
  const shapes = ({ turns }: PlayerLog): unknown =>
    turns.map(({ actions, open, reward = 0 }) => [actions.length, !!open, reward]);
  return JSON.stringify([shapes(own), shapes(other), outcome?.reward, outcome?.won]);
}

/**
 * The attempt in the wording of `options`, or undefined if the game goes otherwise in that wording.
 */
export async function retell(
  env: Environment,
  options: AttemptOptions,
  match: AttemptSeed,
  log: AttemptLog,
): Promise<AttemptLog | undefined> {
  const reworded = await replayAttempt(env, options, match, log.own, log.other);
  return reworded && structureKey(reworded) === structureKey(log) ? reworded : undefined;
}

const TRIAL_ATTEMPTS = 16;

/** Whether some random attempts in the wording `from` can all be retold. */
export async function canRetell(
  env: Environment,
  options: AttemptOptions,
  { instance, seat }: RolloutSeed,
  from: TextStyle,
): Promise<boolean> {
  for (let index = 0; index < TRIAL_ATTEMPTS; index++) {
    const match = { instance, seat, key: 0, attempt: 1 }, random = new RandomStream(hash(index));
    const act = (turn: Turn): string => randomAction(turn, random);
    const log = await playStory(env, { ...options, text: from }, match, { own: act, other: act });
    if (!await retell(env, options, match, log)) return false;
  }
  return true;
}

/**
 * A finished attempt's outcome as the opponent would be told it, found by playing from that seat.
 * Undefined unless both players then meet the very turns that they met before.
 */
export async function outcomeForOpponent(
  env: Environment,
  options: AttemptOptions,
  match: AttemptSeed,
  { own, other, outcome }: AttemptLog,
): Promise<Outcome | undefined> {
  const swapped = await replayAttempt(
    env,
    options,
    { ...match, seat: otherSeat(match.seat) },
    other,
    own,
  );
  const seen = (...parts: PlayerLog[]): string =>
    JSON.stringify(parts.map(({ turns }) => turns.map((turn) => [turn.observation, turn.actions])));
  const isSame = swapped && seen(swapped.own, swapped.other) === seen(other, own);
  const isLost = !outcome?.won && !outcome?.drawn;
  return isSame && swapped.outcome?.won === isLost ? swapped.outcome : undefined;
}
