/** An instance with its opponent, and a searched line for each of its attempts. */

import type { Environment } from "../../../envs/environment.ts";
import { RandomStream } from "../../../kernels/random.ts";
import { pauseForEvents } from "../../../util/pause.ts";
import {
  type Attempt,
  attemptSeed,
  type OpponentFn,
  playAttempt,
  type RolloutConfig,
  type RolloutSeed,
} from "../../rollout/attempts.ts";
import { scriptedPlayer } from "../../rollout/random_play.ts";
import { follow } from "./actions.ts";
import { searchAttempt, type SearchLimits, type SearchResult, type Simulator } from "./search.ts";

/** What the search found in one attempt, and a way to play that attempt again. */
export interface Solution extends SearchResult {
  simulate: Simulator;
}

export interface SolvedInstance {
  /** One for each attempt. */
  solutions: Solution[];
  /** False if the environment has luck that the seed does not fix, so one try of an action says little. */
  isRepeatable: boolean;
  /** How many moves of the environment the search took. */
  cost: number;
}

/** Searches each attempt of a rollout within `limits`. */
export async function solveInstance(
  env: Environment,
  options: RolloutConfig & { signal?: AbortSignal },
  rollout: RolloutSeed & { opponent: OpponentFn },
  limits: SearchLimits,
): Promise<SolvedInstance> {
  const random = new RandomStream(rollout.key), solutions: Solution[] = [];
  let cost = 0, isRepeatable = true;
  for (let index = 0; index < options.attempts; index++) {
    const seed = attemptSeed(rollout, index, options.freshInstances), last = solutions.at(-1);
    const simulate: Simulator = async (choose) => {
      await pauseForEvents(options.signal);
      let step = 0;
      const player = scriptedPlayer((turn) => choose(turn, step++), options.signal);
      const attempt = await playAttempt(env, options, seed, player, rollout.opponent);
      cost += attempt.moves.length + 1;
      return attempt;
    };
    const replay = (line?: Attempt): Promise<Attempt> =>
      simulate((turn, step) => follow(line, turn, step, random));

    // The last attempt's line is a good start, and needs no search if it goes just as before.
    const start = await replay(last?.best);
    const found = last && goesAlike(start, last.best)
      ? last
      : await searchAttempt(simulate, start, limits, random);
    solutions.push({ ...found, simulate });
    if (!last) isRepeatable = goesAlike(await replay(start), start);
  }
  return { solutions, isRepeatable, cost };
}

function goesAlike(a: Attempt, b: Attempt): boolean {
  return a.reward === b.reward && a.outcome.observation === b.outcome.observation &&
    a.moves.length === b.moves.length &&
    a.moves.every(({ turn }, step) => turn.observation === b.moves[step].turn.observation);
}
