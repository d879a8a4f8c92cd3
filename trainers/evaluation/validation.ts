/**
 * Scores checkpoints, on the same instances each time, to find the best. They are drawn from
 * training's range, since choosing by held-out ones would flatter the evaluation.
 */

import { keyFor } from "../algorithm/keys.ts";
import type { OpponentWeight } from "../algorithm/population.ts";
import type { Config } from "../config/schema.ts";
import { summarize } from "../metrics/statistics.ts";
import { rolloutOptions } from "../rollout/batch.ts";
import type { WorkerPool } from "../workers/tasks.ts";
import { drawRolloutSpec, EVALUATION_SAMPLING, playEach } from "./evaluate_model.ts";

/** Success within all attempts where a win ends a rollout, and else the last attempt's reward. */
export async function validationScore(
  workers: WorkerPool,
  opponents: readonly OpponentWeight[],
  config: Config,
): Promise<number | undefined> {
  const { checkpointInstances: length, seat } = config.evaluation,
    seats = seat ? [seat] : config.seats;
  if (length === 0) return undefined;
  const specs = Array.from(
    { length },
    (_, index) =>
      drawRolloutSpec(keyFor(config.seed, "validation", index), index, opponents, seats, false),
  );
  const rollouts = await playEach(workers, specs, rolloutOptions(config, EVALUATION_SAMPLING));
  const { success, reward } = summarize(rollouts, config.attempts);
  return (config.stopOnWin ? success : reward).at(-1)!;
}
