/** The warm start's data: labelled rollouts of a pool of solved instances, renewed as its budget allows. */

import type { Environment } from "../../../envs/environment.ts";
import { hash, RandomStream } from "../../../kernels/random.ts";
import { Watchdog } from "../../../util/watchdog.ts";
import { instanceFor, keyFor } from "../../algorithm/keys.ts";
import { opponentAt, type WeightedOpponent } from "../../algorithm/population.ts";
import type { Config } from "../../config/schema.ts";
import { mean } from "../../metrics/statistics.ts";
import { type OpponentFn, playRollout, type RolloutSeed } from "../../rollout/attempts.ts";
import { scripted } from "../../rollout/batch.ts";
import { inLockstep } from "../../rollout/lockstep.ts";
import { randomOpponent, randomPlayer } from "../../rollout/random_play.ts";
import { AdviceRecord, type LabelledAttempt, labelRollout } from "./labels.ts";
import { compareRewards } from "./search.ts";
import { type SolvedInstance, solveInstance } from "./solved_instance.ts";

/** Rollouts are drawn from this many of the latest solved instances. */
const POOL_SIZE = 512;
/** The most moves in the search of one attempt. */
const MAX_SEARCH_MOVES = 2048;
/** The share of `builtin.search` that solves instances. The rest tries actions for labels. */
const SOLVING_SHARE = 2 / 3;
/** The first searches, and one in so many after them, have unlimited patience. */
const THOROUGH = { first: 8, every: 64 };
/** Other searches get the patience that sufficed for this share of the latest thorough ones. */
const PATIENCE = { quantile: 0.8, latest: 16 };

export interface RatedAttempt extends LabelledAttempt {
  /** How far each move's immediate reward is above the batch's mean. The mean merit is 1, or all are 0. */
  merits: number[];
}

export class LabelledRollouts {
  /** Whether any search has met a difference in reward. */
  hasSignal = false;
  /** Whether the moves of the last batch earned different rewards before their attempts ended. */
  #hasMerits = false;
  readonly #advice = new AdviceRecord();
  readonly #pool: SolvedInstance[] = [];
  /** The patience that each of the latest thorough searches needed. */
  readonly #patienceNeeded: number[] = [];
  #batches = 0;
  #searches = 0;
  #searchMoves = 0;
  /** The moves that searches may still take. Each move of a labelled rollout earns some. */
  #budget = 0;

  constructor(
    private readonly env: Environment,
    private readonly config: Config,
    private readonly population: readonly WeightedOpponent[],
    private readonly signal?: AbortSignal,
  ) {}

  async next(count: number): Promise<RatedAttempt[][]> {
    const { seed, stopOnWin, stepTimeout, builtin: { search } } = this.config;
    // While one watchdog is open, the attempts share its timer, and make none of their own.
    using _timer = new Watchdog(stepTimeout);
    if (search > 0) await this.#renewPool(count);
    const key = keyFor(seed, "warmStart", 0, this.#batches++), { accuracy } = this.#advice;
    // These are added up in order afterwards, as a remote environment answers in any order.
    const trials = Array.from({ length: count }, (): [boolean, number][] => []);
    const rollouts = await inLockstep(count, async (index) => {
      const random = new RandomStream(hash(key, index));
      // Where lines advise badly but moves pay at once, new instances teach more than solved ones.
      if (search === 0 || (this.#hasMerits && random.float() > accuracy)) {
        return await this.#playUnlabelled(hash(key, index, 0));
      }
      const attempts = await labelRollout(random.pick(this.#pool), {
        stopOnWin,
        budget: (1 - SOLVING_SHARE) * search,
        adviceWeight: accuracy,
        onTrial: (...trial) => trials[index].push(trial),
      }, random);
      for (const { moves } of attempts) {
        this.#budget += Math.round(SOLVING_SHARE * search * moves.length);
      }
      return attempts;
    }, this.env.concurrency);
    for (const trial of trials.flat()) this.#advice.add(...trial);
    const rated = rateMoves(rollouts);
    this.#hasMerits = rated.flat().some(({ merits }) => merits.some((merit) => merit > 0));
    return rated;
  }

  /** Solves as many new instances as the budget allows, but not more than a batch of rollouts can use. */
  async #renewPool(rollouts: number): Promise<void> {
    const first = this.#searches;
    const affordable = first === 0 ? 1 : Math.floor(this.#budget * first / this.#searchMoves);
    const count = Math.max(0, Math.min(Math.ceil(rollouts / 3), affordable));
    const solve = (index: number): Promise<SolvedInstance> => this.#solve(first + index);
    for (const solved of await inLockstep(count, solve, this.env.concurrency)) {
      const { solutions, cost } = solved, needed = this.#patienceNeeded;
      if (isThorough(this.#searches)) {
        needed.push(Math.max(...solutions.map(({ patienceNeeded }) => patienceNeeded)));
        if (needed.length > PATIENCE.latest) needed.shift();
      }
      this.#pool[this.#searches++ % POOL_SIZE] = solved;
      this.#searchMoves += cost;
      this.#budget -= cost;
      this.hasSignal ||= solutions.some(({ hasSignal }) => hasSignal);
    }
  }

  #solve(search: number): Promise<SolvedInstance> {
    const { env, config, signal } = this, needed = this.#patienceNeeded.toSorted((a, b) => a - b);
    const patience = isThorough(search)
      ? Infinity
      : needed[Math.floor(PATIENCE.quantile * needed.length)];
    const rollout = this.#draw(keyFor(config.seed, "warmStart", 1, search));
    return solveInstance(env, { ...config, signal }, rollout, {
      maxMoves: MAX_SEARCH_MOVES,
      patience,
    });
  }

  async #playUnlabelled(key: number): Promise<LabelledAttempt[]> {
    const rollout = this.#draw(key), player = randomPlayer(new RandomStream(key), this.signal);
    const attempts = await playRollout(
      this.env,
      this.config,
      rollout,
      player,
      () => rollout.opponent,
    );
    return attempts.map((attempt) => ({ ...attempt, labels: attempt.moves.map(() => []) }));
  }

  /** Draws an instance, a seat and an opponent. A model is too slow to search against, and plays at random. */
  #draw(key: number): RolloutSeed & { opponent: OpponentFn } {
    const { config: { seats }, population } = this, random = new RandomStream(hash(key, 0));
    const seat = random.pick(seats), name = opponentAt(population, random.float());
    const drawn = population.find((opponent) => opponent.name === name);
    const opponent = drawn && "script" in drawn ? scripted(drawn.script) : randomOpponent;
    return { instance: instanceFor(hash(key), false), seat, key, opponent };
  }
}

function isThorough(search: number): boolean {
  return search < THOROUGH.first || search % THOROUGH.every === 0;
}

/** An attempt's last move has no merit, as its reward includes that of the whole attempt. */
function rateMoves(rollouts: readonly (readonly LabelledAttempt[])[]): RatedAttempt[][] {
  const rewards = rollouts.flat().flatMap(({ moves }) => moves.slice(0, -1).map((m) => m.reward));
  const centre = mean(rewards);
  const excess = (reward: number): number =>
    compareRewards(reward, centre) > 0 ? reward - centre : 0;
  const unit = mean(rewards.map(excess));
  return rollouts.map((attempts) =>
    attempts.map((attempt) => {
      const merits = attempt.moves.map(({ reward }, step, { length }) =>
        unit > 0 && step < length - 1 ? excess(reward) / unit : 0
      );
      return Object.assign(attempt, { merits });
    })
  );
}
