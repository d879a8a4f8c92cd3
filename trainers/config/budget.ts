/** Fits a run of the built-in model to its task, so that long and short tasks take about equal time. */

import type { Environment } from "../../envs/environment.ts";
import { clamp } from "../../util/clamp.ts";
import { mean } from "../metrics/statistics.ts";
import { warningsTo, type Watchers } from "../progress.ts";
import type { Attempt } from "../rollout/attempts.ts";
import { listPassages, playAtRandom } from "../rollout/random_play.ts";
import { TextSample } from "../supervised/text_sample.ts";
import { overlay, type PartialConfig } from "./overlay.ts";
import type { Config } from "./schema.ts";

/** What a run's rollouts may cost in all. A short rollout costs its length: its moves plus its tokens. */
const BUDGET = { training: 5_000_000, evaluation: 150_000 };
/** At this length, attention costs a rollout as much as all else does. */
const ATTENTION_LENGTH = 250;
const ITERATIONS = { min: 50, max: 1000 };
/** A budget that would buy more iterations buys larger batches instead, up to this many groups. */
const MAX_GROUPS = 64;
/** The warm start's tokens are multiplied by up to `maxFactor`, so that it reads about `rollouts`. */
const WARM_START = { rollouts: 15_000, maxFactor: 4 };
const MIN_INSTANCES = 128;
/** The moves of random play on which a rollout's length is measured. */
const SAMPLE_MOVES = 2000;
/** Fewer moves are measured if they have more text than this. */
const SAMPLE_LETTERS = 2 ** 19;
/** A slow environment gets this share of every budget, and a third of the search. */
const SLOW = { share: 1 / 4, search: 3 };
/** An environment that does not say is slow if even its quickest rollout takes this long a move. */
const SLOW_MILLISECONDS = 1;
const TIMED_ROLLOUTS = 4;
/** The entropy bonus is this divided by the moves of an attempt, as more moves each affect the reward less. */
const ATTEMPT_ENTROPY = 0.25;

/** Replaces the defaults of a run's length, batch and entropy bonus. What `chosen` sets is kept. */
export async function fitBudget(
  env: Environment,
  config: Config,
  chosen: PartialConfig,
  watchers: Watchers,
): Promise<Config> {
  const { effort, groupSize, builtin, evaluation } = config;
  const isSlow = env.slow ?? await measureSlowness(env, config, watchers);
  const share = isSlow ? SLOW.share : 1;
  const { length, movesPerAttempt } = await measurePlay(
    env,
    config,
    share * SAMPLE_MOVES,
    watchers.signal,
  );
  const cost = length * (1 + length / ATTENTION_LENGTH);
  const totalGroups = BUDGET.training / (groupSize * cost);
  const canGrow = chosen.groups === undefined && chosen.iterations === undefined;
  let { groups } = config;
  while (canGrow && groups < MAX_GROUPS && totalGroups / groups > ITERATIONS.max) groups *= 2;
  const iterations = totalGroups / groups;
  const tokenFactor = clamp(
    Math.round(effort * WARM_START.rollouts * length / builtin.tokens),
    1,
    WARM_START.maxFactor,
  );
  const budget = {
    groups,
    iterations: Math.ceil(
      effort * share * roundToTens(clamp(iterations, ITERATIONS.min, ITERATIONS.max)),
    ),
    update: { entropy: Number((ATTEMPT_ENTROPY / movesPerAttempt).toPrecision(2)) },
    builtin: {
      tokens: Math.ceil(share * tokenFactor * builtin.tokens),
      search: isSlow ? SLOW.search : builtin.search,
    },
    evaluation: {
      instances: clamp(
        2 ** Math.round(Math.log2(share * BUDGET.evaluation / cost)),
        MIN_INSTANCES,
        evaluation.instances,
      ),
    },
  };
  return overlay(config, withoutChosen(budget, chosen)) as Config;
}

function roundToTens(value: number): number {
  return 10 * Math.round(value / 10);
}

function withoutChosen(values: PartialConfig, chosen: PartialConfig = {}): PartialConfig {
  return Object.fromEntries(
    Object.entries(values).flatMap(([key, value]): [string, unknown][] => {
      if (typeof value !== "object") return chosen[key] === undefined ? [[key, value]] : [];
      return [[key, withoutChosen(value as PartialConfig, chosen[key] as PartialConfig)]];
    }),
  );
}

/** In random play, the mean number of moves and tokens in a rollout, and of moves in an attempt. */
async function measurePlay(
  env: Environment,
  config: Config,
  moves: number,
  signal?: AbortSignal,
): Promise<{ length: number; movesPerAttempt: number }> {
  const sample = new TextSample(env, config), rollouts: Attempt[][] = [];
  await sample.play(moves, { signal, onRollout: (attempts) => rollouts.push(attempts) });
  const tokenizer = sample.learnTokenizer();
  const lengths: number[] = [];
  let letters = 0;
  for (const attempts of rollouts) {
    const passages = attempts.flatMap(listPassages);
    lengths.push(passages.reduce((sum, text) => sum + 1 + tokenizer.encode(text).length, 0));
    letters += passages.reduce((sum, text) => sum + text.length, 0);
    if (letters > SAMPLE_LETTERS) break;
  }
  const counts = rollouts.flat().map((attempt) => Math.max(1, attempt.moves.length));
  return { length: mean(lengths), movesPerAttempt: mean(counts) };
}

async function measureSlowness(
  env: Environment,
  config: Config,
  watchers: Watchers,
): Promise<boolean> {
  for (let key = 0; key < TIMED_ROLLOUTS; key++) {
    const started = performance.now();
    const attempts = await playAtRandom(env, { ...config, signal: watchers.signal }, key);
    const steps = attempts.reduce((sum, { moves }) => sum + moves.length + 1, 0);
    if (performance.now() - started < SLOW_MILLISECONDS * steps) return false;
  }
  warningsTo(watchers)(
    `a step of ${env.name} takes over ${SLOW_MILLISECONDS} ms, so the run gets a smaller budget. ` +
      "Set slow in the environment to choose, or effort to change the budget",
  );
  return true;
}
