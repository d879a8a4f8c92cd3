/** Runs a trainer to its last iteration, with its logs, warnings and checkpoints. */

import { InputError } from "../util/errors.ts";
import { pauseForEvents } from "../util/pause.ts";
import type { WeightedOpponent } from "./algorithm/population.ts";
import type { Plan } from "./config/resolve.ts";
import type { Candidate } from "./evaluation/deputy.ts";
import { validationScore } from "./evaluation/validation.ts";
import { TensorBoardLog } from "./metrics/tensorboard.ts";
import { Warnings } from "./metrics/warnings.ts";
import type { Watchers } from "./progress.ts";
import type { BaseModel } from "./run/base_model.ts";
import type { Checkpoints } from "./run/checkpoints.ts";
import { writeAgent } from "./run/saved_agent.ts";
import type { Trainer } from "./trainer.ts";
import type { Workers } from "./workers/rounds.ts";

/** Iterations in a row with no finite gradient, after which a run is given up. */
const MAX_FUTILE_ITERATIONS = 10;

export interface Records {
  base: BaseModel;
  checkpoints: Checkpoints;
  /** The opponents of a validation. */
  evalOpponents: readonly WeightedOpponent[];
  /** The trainer's agent as it is now. */
  candidate(): Candidate;
  /** The iteration of the checkpoint that the run resumed from. */
  resumedAt?: number;
  /** Absent if an iteration is one batch. */
  workers?: Workers;
}

export async function runIterations(
  trainer: Trainer,
  { env, config, folder }: Plan,
  { base, checkpoints, evalOpponents, candidate, resumedAt, workers }: Records,
  { onProgress, signal }: Watchers,
): Promise<void> {
  let savedAt = resumedAt, futile = 0;
  const save = async (validate: boolean): Promise<void> => {
    const score = validate
      ? await validationScore(env, candidate(), evalOpponents, config)
      : undefined;
    const checkpoint = { ...await trainer.checkpoint(), score };
    await folder.syncMetrics();
    if (savedAt !== trainer.iteration) await checkpoints.write(checkpoint);
    await writeAgent(folder, base, config, checkpoint.adapter);
    savedAt = trainer.iteration;
  };
  await folder.rewindMetrics(trainer.iteration);
  const log = await TensorBoardLog.open(folder.path), warnings = new Warnings(config);
  // This keeps what demonstrations taught, and mends an adapter that a crash left behind.
  await save(false);

  while (trainer.iteration < config.iterations && !signal?.aborted) {
    const result = await trainer.iterate(workers).catch((error) => {
      if (!signal?.aborted || error !== signal.reason) throw error;
    });
    if (!result) break;
    const { metrics, sample } = result, done = trainer.iteration;
    futile = metrics.skippedSteps > 0 && metrics.decisions === 0 ? futile + 1 : 0;
    if (futile === MAX_FUTILE_ITERATIONS) {
      throw new InputError(
        `no gradient was finite in iterations ${
          done - futile + 1
        } to ${done}. The last checkpoint ` +
          "is good; start anew with a lower update.learningRate or credit.rewardScale",
      );
    }
    const isCheckpoint = done % config.checkpointEvery === 0 || done === config.iterations;
    // A validation needs the workers first.
    if (workers && !isCheckpoint) trainer.giveHeadStart(workers);
    folder.appendMetrics(metrics);
    log.append(metrics);
    if (isCheckpoint) {
      await folder.writeTranscript(`iteration-${done}`, sample);
      await save(true);
    }
    onProgress?.({ phase: "train", done, total: config.iterations, metrics });
    for (const message of warnings.after(metrics)) onProgress?.({ phase: "warning", message });
    await pauseForEvents();
  }
  if (savedAt !== trainer.iteration) await save(false);
  signal?.throwIfAborted();
}
