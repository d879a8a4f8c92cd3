/**
 * The built-in model reads `terse` text and a person `full` text. An attempt is put into other words
 * by playing its instance again in them, taking each action by its place in the turn's list.
 */

import type { Environment, Outcome, TextStyle, Turn } from "../../envs/environment.ts";
import { otherSeat } from "../../envs/game.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import {
  type OpponentFn,
  playRollout,
  type RolloutConfig,
  type RolloutSeed,
} from "../../trainers/rollout/attempts.ts";
import { randomAction } from "../../trainers/rollout/random_play.ts";
import { InputError } from "../../util/errors.ts";

export type Terms = Omit<RolloutConfig, "attempts"> & { text: TextStyle };

/** One player's part. A last turn that awaits its action has none. */
export interface Part {
  turns: Turn[];
  actions: string[];
}

/** An attempt, or as much of it as has been played. */
export interface Story {
  own: Part;
  other: Part;
  outcome?: Outcome;
}

export function newStory(): Story {
  return { own: { turns: [], actions: [] }, other: { turns: [], actions: [] } };
}

/** A player has no more to say. It passes through the environment and the attempt loop. */
export class Withdrawal extends Error {}

/** `isValid` tells an action from a reply that only uses up the turn. */
export interface Players {
  own(turn: Turn): string | Promise<string>;
  other: OpponentFn;
  isValid?(turn: Turn, action: string): boolean;
}

/** Plays one attempt and writes it into `story`, which has no outcome if a player withdrew. */
export async function playStory(
  env: Environment,
  terms: Terms,
  match: RolloutSeed,
  { own, other, isValid = () => true }: Players,
  story: Story = newStory(),
): Promise<Story> {
  const respond: OpponentFn = async (turn, key) => {
    story.other.turns.push(turn);
    const action = await other(turn, key);
    story.other.actions.push(action);
    return action;
  };
  respond.isScript = other.isScript;
  try {
    await playRollout(env, { ...terms, attempts: 1 }, match, {
      async act(turn) {
        const isNew = story.own.turns.length === story.own.actions.length;
        if (isNew) story.own.turns.push(turn);
        const text = await own(turn), valid = isValid(turn, text);
        if (valid) story.own.actions.push(text);
        return { text, valid, decisions: [], length: 0 };
      },
      conclude: (outcome) => void (story.outcome = outcome),
      reflect: () => undefined,
    }, () => respond);
  } catch (error) {
    if (![error, (error as Error)?.cause].some((it) => it instanceof Withdrawal)) throw error;
  }
  return story;
}

/** Takes the actions of a part by their places. One that was not listed is said again as it was. */
function following({ turns, actions }: Part): (turn: Turn) => string {
  let step = 0;
  return (turn) => {
    if (step === actions.length) throw new Withdrawal();
    const said = actions[step], place = turns[step++].actions.indexOf(said);
    const action: string | undefined = place < 0 ? said : turn.actions[place];
    if (action === undefined) throw new Withdrawal();
    return action;
  };
}

async function replayed(
  env: Environment,
  terms: Terms,
  match: RolloutSeed,
  own: Part,
  other: Part,
): Promise<Story | undefined> {
  try {
    return await playStory(env, terms, match, { own: following(own), other: following(other) });
  } catch (error) {
    // The original was played without a fault, so this only shows that the two differ.
    if (!(error instanceof InputError)) throw error;
  }
}

/** What must not depend on the wording. */
function plotOf({ own, other, outcome }: Story): string {
  const shapes = ({ turns }: Part): unknown =>
    turns.map(({ actions, open, reward = 0 }) => [actions.length, !!open, reward]);
  return JSON.stringify([shapes(own), shapes(other), outcome?.reward, outcome?.won]);
}

/** The story in the wording of `terms`, or undefined if the game goes otherwise in that wording. */
export async function retell(
  env: Environment,
  terms: Terms,
  match: RolloutSeed,
  story: Story,
): Promise<Story | undefined> {
  const told = await replayed(env, terms, match, story.own, story.other);
  return told && plotOf(told) === plotOf(story) ? told : undefined;
}

const REHEARSALS = 16;

/** Whether some random attempts in the wording `from` can all be retold. */
export async function canRetell(
  env: Environment,
  terms: Terms,
  { instance, seat }: RolloutSeed,
  from: TextStyle,
): Promise<boolean> {
  for (let index = 0; index < REHEARSALS; index++) {
    const match = { instance, seat, key: 0 }, random = new RandomStream(hash(index));
    const act = (turn: Turn): string => randomAction(turn, random);
    const story = await playStory(env, { ...terms, text: from }, match, { own: act, other: act });
    if (!await retell(env, terms, match, story)) return false;
  }
  return true;
}

/**
 * A finished attempt's outcome as the opponent would be told it, found by playing from that seat.
 * Undefined unless both players then meet the very turns that they met before.
 */
export async function outcomeForOpponent(
  env: Environment,
  terms: Terms,
  match: RolloutSeed,
  { own, other, outcome }: Story,
): Promise<Outcome | undefined> {
  const mirror = await replayed(env, terms, { ...match, seat: otherSeat(match.seat) }, other, own);
  const seen = (...parts: Part[]): string =>
    JSON.stringify(parts.map(({ turns }) => turns.map((turn) => [turn.observation, turn.actions])));
  const isSame = mirror && seen(mirror.own, mirror.other) === seen(other, own);
  const isLost = !outcome?.won && !outcome?.drawn;
  return isSame && mirror.outcome?.won === isLost ? mirror.outcome : undefined;
}
