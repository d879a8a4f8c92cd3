/** What the games' scripted opponents share, and how a solver learns any opponent's habits. */

import { InputError } from "../util/errors.ts";
import { pauseForEvents } from "../util/pause.ts";
import type { Random, Turn, TurnOpponent } from "./environment.ts";
import { actionIndex } from "./game.ts";
import { indexAt } from "./numbers.ts";

/** The chance of each of a turn's actions. */
export type Strategy = (turn: Turn) => readonly number[];

/** An opponent that shows its strategy, so that ceilings against it are exact. */
export type ExactOpponent = TurnOpponent & { readonly strategy: Strategy };

export function isExact(opponent: TurnOpponent): opponent is ExactOpponent {
  return "strategy" in opponent;
}

/** The opponent that draws its actions from `strategy`. */
export function following(strategy: Strategy): ExactOpponent {
  const opponent: TurnOpponent = (turn, random) => {
    const position = random.float();
    return turn.actions[indexAt(strategy(turn), position)];
  };
  return Object.assign(opponent, { strategy });
}

export const randomOpponent: ExactOpponent = following(({ actions }) =>
  actions.map(() => 1 / actions.length)
);

/** The chance of each action: exact if the opponent shows it, else its share of `samples` tries. */
export async function actionChances(
  opponent: TurnOpponent,
  turn: Turn,
  samples: number,
  random: Random,
  signal?: AbortSignal,
): Promise<readonly number[]> {
  await pauseForEvents(signal);
  if (isExact(opponent)) return opponent.strategy(turn);
  // Asking all at once lets an opponent that is a model answer in one batch.
  const actions = await Promise.all(Array.from({ length: samples }, () => opponent(turn, random)));
  const counts = turn.actions.map(() => 0);
  for (const action of actions) counts[actionIndex(turn, action, "opponent")]++;
  return counts.map((count) => count / samples);
}

/** Entries of `Environment.opponents` for opponents that take no argument. */
export function withoutArguments(
  opponents: Readonly<Record<string, TurnOpponent>>,
): Record<string, (argument?: string) => TurnOpponent> {
  return Object.fromEntries(
    Object.entries(opponents).map((
      [name, opponent],
    ) => [name, (argument?: string): TurnOpponent => {
      if (argument === undefined) return opponent;
      throw new InputError(`"${name}:${argument}" is not an opponent. Write just "${name}".`);
    }]),
  );
}

/** The argument of the opponent `name` as a whole number from `least` to `most`. */
export function wholeArgument(
  name: string,
  argument: string | undefined,
  least: number,
  most: number,
): number {
  const value = /^\d+$/.test(argument ?? "") ? Number(argument) : NaN;
  if (value >= least && value <= most) return value;
  const given = argument === undefined ? name : `${name}:${argument}`;
  throw new InputError(
    `"${given}" is not an opponent. Write "${name}:${least}" to "${name}:${most}".`,
  );
}
