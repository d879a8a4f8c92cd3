/** What a run does once its folder is open: the base model, the iterations and the closing evaluation. */

import { rm } from "node:fs/promises";
import type { Backend } from "../kernels/backend.ts";
import type { MemoryPlan } from "../models/memory_plan.ts";
import { trainedWeights } from "../models/model.ts";
import { InputError } from "../util/errors.ts";
import { writeJson } from "../util/fs.ts";
import { pauseForEvents } from "../util/pause.ts";
import type { Algorithm } from "./algorithm/hooks.ts";
import { createLearner, startingAdapter } from "./algorithm/learner.ts";
import type { WeightedOpponent } from "./algorithm/population.ts";
import type { Stage } from "./algorithm/schedule.ts";
import { createRetry, type Retry } from "./backend.ts";
import { memoryBudget, planRunMemory } from "./config/memory.ts";
import type { Plan } from "./config/resolve.ts";
import { evaluateModel, type Evaluation } from "./evaluation/evaluate_model.ts";
import { validationScore } from "./evaluation/validation.ts";
import type { Metrics } from "./metrics/iteration.ts";
import { TensorBoardLog } from "./metrics/tensorboard.ts";
import { Warnings } from "./metrics/warnings.ts";
import { announce, warningsTo, type Watchers } from "./progress.ts";
import { describeRollout } from "./rollout/batch.ts";
import type { BaseModel } from "./run/base_model.ts";
import type { Checkpoint } from "./run/checkpoint_file.ts";
import { Checkpoints } from "./run/checkpoints.ts";
import { readDemonstrationSource, writeAgent } from "./run/saved_agent.ts";
import { ensureBaseModel } from "./supervised/base_model.ts";
import { fit, type SupervisedPhase } from "./supervised/fit.ts";
import { FORMAT_WARNING, formatPhase, needsFormat } from "./supervised/format.ts";
import { type Demonstrations, imitation } from "./supervised/imitation.ts";
import { Trainer } from "./trainer.ts";
import type { Cluster } from "./workers/nats/pool.ts";
import { openWorkers } from "./workers/thread_pool.ts";

/** Iterations in a row with no finite gradient, after which a run is given up. */
const MAX_DIVERGED_ITERATIONS = 10;

/** A run whose settings are checked and whose folder is locked. */
export interface OpenRun {
  plan: Plan;
  algorithm: Algorithm;
  backend: Backend;
  cluster?: Cluster;
  /** The base model, unless the built-in one is still to be made. */
  found?: BaseModel;
  /** Whether the run folder records that base model already. */
  isSaved: boolean;
  limits?: MemoryPlan;
  checkpoints?: Checkpoints;
  checkpoint?: Checkpoint;
  stages?: readonly Stage[];
  population: WeightedOpponent[];
  evalOpponents: WeightedOpponent[];
  demonstrations?: Demonstrations;
}

/** Trains to the last iteration, and returns the closing evaluation. */
export async function runTraining(run: OpenRun, watchers: Watchers): Promise<Evaluation> {
  const { plan, algorithm, backend, checkpoint, population, evalOpponents, demonstrations } = run;
  const { env, config, folder } = plan;
  const base = run.isSaved ? run.found! : await ensureBaseModel(run, watchers);
  const limits = run.limits ?? await planRunMemory(env, base, config, backend, watchers);
  if (base.kind === "pretrained") {
    const { bytes, parts } = limits, budget = memoryBudget(config);
    watchers.onProgress?.({ phase: "memory", bytes, budget, parts });
  }
  announce(watchers, "loading the model");
  const start = checkpoint?.adapter ?? await startingAdapter(base, config);
  const learner = await createLearner(backend, base, config, {
    start,
    limits,
    signal: watchers.signal,
  });
  const { agent } = learner, weights = trainedWeights(agent);
  const opponents = [...population, ...evalOpponents];
  await using local = await openWorkers(plan, base, { ...learner, env, opponents }, watchers);
  const retry = createRetry(backend, limits, warningsTo(watchers));
  if (base.kind === "pretrained" && !checkpoint) {
    const teach = async (createPhase: () => SupervisedPhase): Promise<void> => {
      const before = await weights.read();
      await retry(() => fit(local, weights, createPhase(), watchers), () => weights.write(before));
    };
    if (demonstrations) await teach(() => imitation(env, config, agent, demonstrations));
    else if (await retry(() => needsFormat(local, population, config))) {
      warningsTo(watchers)(FORMAT_WARNING);
      await teach(() => formatPhase(env, config, agent, watchers.signal));
    }
  }

  // A resumed run's earlier evaluation is of an agent that is about to change.
  await rm(folder.file("evaluation.json"), { force: true });
  {
    await using remote = await run.cluster?.openPool(plan, base, population, {
      weights,
      iteration: checkpoint?.iteration ?? 0,
    });
    const workers = remote ?? local, { stages } = run;
    const trainer = new Trainer({
      config,
      algorithm,
      weights,
      workers,
      population,
      checkpoint,
      stages,
    });
    const validate = (): Promise<number | undefined> =>
      validationScore(local, evalOpponents, config);
    await runIterations(run, { base, trainer, validate, retry }, watchers);
  }

  const { instances, seat, solve } = config.evaluation;
  const target = { env, config, agent, base, workers: local, opponents: evalOpponents };
  const evaluation = await retry(() =>
    evaluateModel(target, { instances, solve, seat: seat ?? undefined }, watchers)
  );
  evaluation.iteration = config.iterations;
  evaluation.demonstrations ??= await readDemonstrationSource(folder.file("base"));
  await writeJson(folder.file("evaluation.json"), evaluation);
  return evaluation;
}

/** The outer loop, with its logs and checkpoints. An abort drops the unfinished iteration, and saves. */
async function runIterations(
  { plan: { config, folder }, checkpoint: resumed, ...run }: OpenRun,
  { base, trainer, validate, retry }: {
    base: BaseModel;
    trainer: Trainer;
    validate(): Promise<number | undefined>;
    retry: Retry;
  },
  { onProgress, signal }: Watchers,
): Promise<void> {
  const checkpoints = run.checkpoints ?? new Checkpoints(folder, base.architecture, config);
  let latest = await trainer.checkpoint(), savedAt = resumed?.iteration, diverged = 0;
  const save = async (): Promise<void> => {
    await folder.syncMetrics();
    if (savedAt !== latest.iteration) await checkpoints.write(latest);
    await writeAgent(folder, base, config, latest.adapter);
    savedAt = latest.iteration;
  };
  await folder.rewindMetrics(trainer.iteration);
  const log = await TensorBoardLog.open(folder.path), warnings = new Warnings(config);
  // This keeps what demonstrations taught, and mends an adapter that a crash left behind.
  await save();

  announce({ onProgress }, "the first iteration");
  try {
    while (trainer.iteration < config.iterations) {
      await pauseForEvents(signal);
      const iteration = trainer.iteration + 1;
      const isDue = iteration % config.checkpointEvery === 0 || iteration === config.iterations;
      const { metrics, rollouts } = await retry(async () => {
        const result = await trainer.iterate();
        diverged = checkDivergence(result.metrics, diverged);
        latest = { score: isDue ? await validate() : undefined, ...await trainer.checkpoint() };
        return result;
      }, () => trainer.restore(latest));
      folder.appendMetrics(metrics);
      log.append(metrics);
      if (isDue) {
        await folder.writeTranscript(`iteration-${iteration}`, describeRollout(rollouts[0]));
        await save();
      }
      onProgress?.({ phase: "train", done: iteration, total: config.iterations, metrics });
      for (const message of warnings.after(metrics)) onProgress?.({ phase: "warning", message });
    }
  } finally {
    if (signal?.aborted && savedAt !== latest.iteration) await save();
  }
}

/** Returns how many iterations in a row have now had no finite gradient, and throws at the limit. */
function checkDivergence({ iteration, skippedSteps, decisions }: Metrics, before: number): number {
  const count = skippedSteps > 0 && decisions === 0 ? before + 1 : 0;
  if (count < MAX_DIVERGED_ITERATIONS) return count;
  throw new InputError(
    `no gradient was finite in iterations ${iteration - count + 1} to ${iteration}. The last ` +
      "checkpoint is good; start anew with a lower update.learningRate or credit.rewardScale",
  );
}
