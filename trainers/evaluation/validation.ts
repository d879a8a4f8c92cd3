/**
 * Scores checkpoints, on the same instances each time, to find the best. They are drawn from
 * training's range, since choosing by held-out ones would flatter the evaluation.
 */

import type { Environment } from "../../envs/environment.ts";
import { keyFor } from "../algorithm/keys.ts";
import type { WeightedOpponent } from "../algorithm/population.ts";
import type { Config } from "../config/schema.ts";
import { summarize } from "../metrics/statistics.ts";
import { playBatch } from "../rollout/batch.ts";
import type { Candidate } from "./deputy.ts";
import { drawRolloutSpec, EVALUATION_SAMPLING } from "./evaluate_model.ts";

/** Success within all attempts where a win ends a rollout, and else the last attempt's reward. */
export async function validationScore(
  env: Environment,
  { agent, deputy }: Candidate,
  rivals: readonly WeightedOpponent[],
  config: Config,
): Promise<number | undefined> {
  const { checkpointInstances, seat } = config.evaluation;
  if (checkpointInstances === 0) return undefined;
  const pairings = Array.from(
    { length: checkpointInstances },
    (_, index) =>
      drawRolloutSpec(
        keyFor(config.seed, "validation", index),
        rivals,
        seat ? [seat] : config.seats,
        false,
      ),
  );
  const options = { ...config, sampling: EVALUATION_SAMPLING };
  const others = deputy?.score(pairings.splice(Math.ceil(pairings.length / 2)), options);
  const { rollouts } = await playBatch(env, agent, pairings, options);
  const { success, reward } = summarize([...rollouts, ...await others?.() ?? []], config.attempts);
  return (config.stopOnWin ? success : reward).at(-1)!;
}
