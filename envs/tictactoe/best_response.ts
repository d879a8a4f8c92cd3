/**
 * The best reply to one tic-tac-toe opponent, by expectimax over the chances of its moves.
 *
 * A maximum over sampled chances is biased upward, as it favours lucky samples. So one set of
 * samples chooses the agent's moves, and a second, independent set scores them.
 */

import type { Outcome, Random, TurnOpponent } from "../environment.ts";
import { actionChances } from "../opponents.ts";
import { boardKey, canonical } from "./board.ts";
import { game, type Position } from "./game.ts";
import { isSearch } from "./opponents.ts";

/** The score of an outcome, which the agent maximizes. */
export type Objective = (outcome: Outcome) => number;

/** The simulations spent on each position when the agent's moves are chosen, within two bounds. */
const SIMULATIONS_PER_POSITION = 40_000;
const FEWEST_SAMPLES = 8;
const MOST_SAMPLES = 400;
/** A user's opponent has no known symmetry, so it has some twenty times the positions to sample. */
const SAMPLES_OF_UNKNOWN = 32;
/** How many times more samples scoring takes, as it visits only the chosen moves' positions. */
const SCORING_FACTOR = 8;

type Memo<T> = (position: Position) => Promise<T>;

export class BestResponse {
  readonly #choosingChances: Memo<readonly number[]>;
  /** The chance of each of the opponent's moves, independent of what chose the agent's moves. */
  readonly chances: Memo<readonly number[]>;

  constructor(private readonly opponent: TurnOpponent, random: Random, signal?: AbortSignal) {
    const samples = isSearch(opponent)
      ? Math.min(
        Math.max(Math.ceil(SIMULATIONS_PER_POSITION / opponent.simulations), FEWEST_SAMPLES),
        MOST_SAMPLES,
      )
      : SAMPLES_OF_UNKNOWN;
    const sampled = (count: number): Memo<readonly number[]> =>
      memoize((position) =>
        actionChances(opponent, game.turn(position, "terse"), count, random, signal)
      );
    this.#choosingChances = sampled(samples);
    this.chances = sampled(samples * SCORING_FACTOR);
  }

  /** The mean of `objective` under the best play, from a position with the agent to move. */
  value(objective: Objective): Memo<number> {
    const hoped: Memo<number[]> = memoize(async (position) => {
      const values: number[] = [];
      for (const action of game.turn(position, "terse").actions.keys()) {
        values.push(
          await this.#afterMove(position, action, objective, this.#choosingChances, best),
        );
      }
      return values;
    });
    const best: Memo<number> = async (position) => Math.max(...await hoped(position));
    const scored: Memo<number> = memoize(async (position) => {
      const action = (await hoped(position)).indexOf(await best(position));
      return this.#afterMove(position, action, objective, this.chances, scored);
    });
    return (position) => scored(this.#simplify(position));
  }

  /** The mean of `objective` over the replies to one move, with `onward` for unfinished games. */
  async #afterMove(
    position: Position,
    action: number,
    objective: Objective,
    chances: Memo<readonly number[]>,
    onward: Memo<number>,
  ): Promise<number> {
    const score = (end: Position): number => objective(game.outcome(end, position.seat, "terse"));
    const moved = this.#simplify(game.after(position, action));
    if (!game.mover(moved)) return score(moved);
    let mean = 0;
    for (const [reply, chance] of (await chances(moved)).entries()) {
      if (chance === 0) continue;
      const next = this.#simplify(game.after(moved, reply));
      mean += chance * (game.mover(next) ? await onward(next) : score(next));
    }
    return mean;
  }

  /** Merges the positions that a search treats alike, so that they share their samples. */
  #simplify(position: Position): Position {
    return isSearch(this.opponent) ? { ...canonical(position), seat: position.seat } : position;
  }
}

/** The last move is part of the key, since an opponent sees it and may answer it. */
function memoize<T>(compute: Memo<T>): Memo<T> {
  const known = new Map<number, Promise<T>>();
  return (position) => {
    const key = boardKey(position) * 10 + (position.lastMove ?? 9);
    if (!known.has(key)) known.set(key, compute(position));
    return known.get(key)!;
  };
}
