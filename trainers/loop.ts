/** What a run does once its folder is open. */

import { rm } from "node:fs/promises";
import type { Backend } from "../kernels/backend.ts";
import type { MemoryPlan } from "../models/memory_plan.ts";
import { writeJson } from "../util/fs.ts";
import { createLearner, startingAdapter } from "./algorithm/learner.ts";
import type { WeightedOpponent } from "./algorithm/population.ts";
import type { Plan } from "./config/resolve.ts";
import { evaluateModel, type Evaluation } from "./evaluation/evaluate_model.ts";
import { runIterations } from "./iterations.ts";
import type { Watchers } from "./progress.ts";
import type { BaseModel } from "./run/base_model.ts";
import type { Checkpoint } from "./run/checkpoint_file.ts";
import { Checkpoints } from "./run/checkpoints.ts";
import { readDemonstrationSource } from "./run/saved_agent.ts";
import type { Demonstrations } from "./supervised/demonstrations.ts";
import { Preparation } from "./supervised/preparation.ts";
import { Trainer } from "./trainer.ts";
import type { Cluster } from "./workers/nats/pool.ts";
import { Relay } from "./workers/relay.ts";

/** A run whose settings are checked and whose folder is locked. */
export interface OpenRun {
  plan: Plan;
  backend: Backend;
  cluster?: Cluster;
  /** The base model, unless the built-in one is still to be made. */
  found?: BaseModel;
  /** Whether the run folder records that base model already. */
  isSaved: boolean;
  limits?: MemoryPlan;
  checkpoints?: Checkpoints;
  checkpoint?: Checkpoint;
  population: WeightedOpponent[];
  evalOpponents: WeightedOpponent[];
  demonstrations?: Demonstrations;
}

/** Trains to the last iteration, and returns the closing evaluation. */
export async function runTraining(run: OpenRun, watchers: Watchers): Promise<Evaluation> {
  const { plan, backend, cluster, found, checkpoint, population, evalOpponents, demonstrations } =
    run;
  const { env, config, folder } = plan, preparation = new Preparation(plan, watchers);
  const base = run.isSaved ? found! : await preparation.settleBase(backend, found, demonstrations);
  const limits = run.limits ?? await preparation.planMemory(backend, base);
  const checkpoints = run.checkpoints ?? new Checkpoints(folder.path, base.architecture, config);
  if (base.kind === "pretrained") await preparation.announceMemory(backend, limits);
  const start = checkpoint?.adapter ?? await startingAdapter(base, config);
  const learner = await createLearner(backend, base, config, { start, limits });
  if (base.kind === "pretrained" && demonstrations && !checkpoint) {
    await preparation.imitate(learner, demonstrations);
  }

  const trainer = new Trainer(backend, env, config, learner, population, checkpoint);
  const candidate = () => ({ agent: trainer.agent });
  // A resumed run's earlier evaluation is of an agent that is about to change.
  await rm(folder.file("evaluation.json"), { force: true });
  {
    await using crew = await cluster?.offer(plan, base, population);
    const workers = crew ?? Relay.ifPlanned({ env, config, learner });
    const resumedAt = checkpoint?.iteration;
    const records = { base, checkpoints, evalOpponents, candidate, resumedAt, workers };
    await runIterations(trainer, plan, records, watchers);
  }
  watchers.onProgress?.({ phase: "evaluate", done: 0, total: config.evaluation.instances });
  const { instances, opponent, seat, solve } = config.evaluation;
  const options = { instances, solve, opponent: opponent ?? undefined, seat: seat ?? undefined };
  const evaluation = await evaluateModel(env, candidate(), config, options, watchers);
  evaluation.demonstrations ??= await readDemonstrationSource(folder.file("base"));
  await writeJson(folder.file("evaluation.json"), evaluation);
  return evaluation;
}
