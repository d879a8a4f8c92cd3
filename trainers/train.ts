/** A whole run: the base model, the iterations with their checkpoints, and a closing evaluation. */

import { rm } from "node:fs/promises";
import type { TextStyle } from "../envs/environment.ts";
import { DeviceLostError, InputError } from "../errors.ts";
import { writeJson } from "../files.ts";
import type { Backend } from "../kernels/backend.ts";
import { openBackend } from "../kernels/open.ts";
import type { BaseModel } from "./base_model.ts";
import { checkEnvironment } from "./check.ts";
import type { Checkpoint } from "./checkpoint.ts";
import { Checkpoints } from "./checkpoints.ts";
import type { Cluster } from "./cluster/learner.ts";
import type { Config } from "./config.ts";
import { type Demonstrations, openDemonstrations } from "./demonstrations.ts";
import type { Candidate } from "./deputy.ts";
import { evaluateModel, type EvaluateOptions, type Evaluation } from "./evaluate.ts";
import { Halves } from "./halves/halves.ts";
import { runIterations } from "./iterations.ts";
import { placeLearner, startingAdapter } from "./learner.ts";
import { closing, isBuiltIn } from "./modules.ts";
import { type Plan, planRun, type RunOptions } from "./plan.ts";
import { loadPopulation, type Rival } from "./population.ts";
import { Preparation } from "./preparation.ts";
import type { Watchers } from "./progress.ts";
import { Relay } from "./relay.ts";
import { demonstrationsOf } from "./saved_agent.ts";
import { styleOf } from "./seating.ts";
import { meetingOf } from "./solvers.ts";
import { Trainer } from "./trainer.ts";

export type { Progress } from "./progress.ts";

/** A run's settings, all optional, and ways to follow and stop it. */
export interface TrainOptions extends RunOptions, Watchers {
  /** A NATS server, as `nats://HOST:PORT`, whose workers make the rollouts and gradients. It is not saved. */
  cluster?: string;
}

/** A finished run. */
export interface TrainResult {
  /** The absolute path of the run folder. */
  run: string;
  /** The settings that it used. */
  config: Config;
  /** The closing evaluation, which the `evaluation` settings describe. */
  evaluation: Evaluation;
}

/**
 * Trains an agent and saves it in a run folder. Bad settings throw an {@link InputError} before
 * anything is written.
 *
 * @example
 * ```ts
 * import { train } from "../mod.ts";
 *
 * const out = await Deno.makeTempDir();
 * // With neither `iterations` nor `builtin`, this is the full default job.
 * const { evaluation } = await train({ env: "kuhn", out, iterations: 2, builtin: { tokens: 2000 } });
 * console.log(evaluation.reward, evaluation.control.reward);
 * await Deno.remove(out, { recursive: true });
 * ```
 */
export async function train(
  { onProgress, signal, cluster: server, ...options }: TrainOptions = {},
): Promise<TrainResult> {
  const plan = await planRun(options);
  await using _owner = closing(plan.envInCode ? undefined : plan.env);
  const watchers = { onProgress, signal };
  await using cluster = server === undefined
    ? undefined
    : await (await import("./cluster/learner.ts")).Cluster.join(server, watchers);
  try {
    return await carryOut(plan, watchers, cluster);
  } catch (error) {
    const message = mishapIn(error, plan.folder.path);
    throw message ? new InputError(message, { cause: error }) : error;
  }
}

/** What to tell the user if the machine is at fault, and the run is not. */
function mishapIn(error: unknown, run: string): string | undefined {
  if (!(error instanceof Error)) return undefined;
  if (/No space left|quota exceeded|not enough space/i.test(error.message)) {
    return `the disk of ${run} is full. Its last checkpoint is good: free some space, then resume`;
  }
  if (error instanceof DeviceLostError) {
    return `${error.message}. The last checkpoint of ${run} is good: resume it, on either backend`;
  }
  return mishapIn(error.cause, run);
}

async function carryOut(plan: Plan, watchers: Watchers, cluster?: Cluster): Promise<TrainResult> {
  const { env, config, folder } = plan, { onProgress, signal } = watchers;
  const warn = (message: string): void => onProgress?.({ phase: "warning", message });

  // Whatever can be refused is refused before there is a folder to clean up.
  const preparation = new Preparation(plan, watchers);
  const { base: found, isSaved } = await preparation.findBase();
  const text = found ? styleOf(found) : "terse";
  const warnings = await warningsAbout(plan, text);
  using backend = await openBackend(config, await folder.readVariants());
  const { population, examiners, demonstrations } = await openInputs(plan, backend, text, isSaved);
  let limits = found && await preparation.planMemory(backend, found);
  if (found && plan.isNew) await startingAdapter(found, config);

  using _lock = await folder.lock();
  if (plan.isNew) await folder.checkEmpty();
  const checkpointsOf = ({ architecture }: BaseModel): Checkpoints =>
    new Checkpoints(folder.path, architecture, config);
  let checkpoints = found && checkpointsOf(found);
  const checkpoint = await recover(plan, checkpoints, warn);
  await folder.writeConfig(plan);
  await folder.writeDevice(backend);
  const { name, device } = backend;
  onProgress?.({ phase: "start", run: folder.path, config, backend: name, device });
  warnings.forEach(warn);

  await using halves = Halves.of(plan, backend, warn);
  const base = isSaved
    ? found!
    : await preparation.settleBase(backend, found, { demonstrations, halves });
  limits ??= await preparation.planMemory(backend, base);
  checkpoints ??= checkpointsOf(base);
  if (text === "full") await preparation.announceMemory(backend, limits);
  const start = checkpoint?.adapter ?? await startingAdapter(base, config);
  const learner = await placeLearner(backend, base, config, { start, limits });
  if (text === "full" && demonstrations && !checkpoint) {
    await preparation.imitate(learner, demonstrations);
  }

  const trainer = new Trainer(backend, env, config, learner, population, checkpoint);
  const candidate = (): Candidate =>
    halves?.candidate(learner.weights, examiners) ?? { agent: trainer.agent };
  // A resumed run's earlier evaluation is of an agent that is about to change.
  await rm(folder.file("evaluation.json"), { force: true });
  {
    await using crew = await cluster?.offer(plan, base, population);
    const workers = crew ??
      ("files" in base
        ? Relay.ifPlanned({ env, config, learner })
        : await halves?.workers(base, population));
    const { solve, ...terms } = closingTerms(config);
    if (solve) await halves?.beginCeiling(meetingOf(config, examiners, terms));
    const resumedAt = checkpoint?.iteration;
    const records = { base, checkpoints, examiners, candidate, resumedAt, workers };
    await runIterations(trainer, plan, records, watchers);
  }
  onProgress?.({ phase: "evaluate" });
  return { run: folder.path, config, evaluation: await conclude(plan, candidate(), signal) };
}

async function warningsAbout(plan: Plan, text: TextStyle): Promise<readonly string[]> {
  if (isBuiltIn(plan)) return [];
  const { maxTurns, stepTimeout, freshInstances } = plan.config;
  return (await checkEnvironment(plan.env, { text, maxTurns, stepTimeout, freshInstances }))
    .warnings;
}

async function openInputs(
  { env, config }: Plan,
  backend: Backend,
  text: TextStyle,
  isBaseSaved: boolean,
): Promise<{ population: Rival[]; examiners: Rival[]; demonstrations?: Demonstrations }> {
  const { opponent } = config.evaluation, { from } = config.demonstrations;
  const population = await loadPopulation(env, config.opponents, backend, text);
  const examiners = opponent === null
    ? population
    : await loadPopulation(env, { [opponent]: 1 }, backend, text);
  const demonstrations = from === null || (isBaseSaved && text === "terse")
    ? undefined
    : await openDemonstrations(env, from, { ...config, text });
  return { population, examiners, demonstrations };
}

/** The checkpoint to go on from, if there is one. */
async function recover(
  { config, folder }: Plan,
  checkpoints: Checkpoints | undefined,
  warn: (message: string) => void,
): Promise<Checkpoint | undefined> {
  const checkpoint = await checkpoints?.recover(warn);
  if (!checkpoint || checkpoint.iteration <= config.iterations) return checkpoint;
  throw new InputError(
    `${folder.path} has done ${checkpoint.iteration} iterations, so it cannot resume for ${config.iterations}`,
  );
}

function closingTerms({ evaluation }: Config): EvaluateOptions & { seed: number } {
  const { instances, opponent, seat, solve } = evaluation;
  return { instances, solve, opponent: opponent ?? undefined, seat: seat ?? undefined, seed: 0 };
}

/** Makes and saves the closing evaluation. */
async function conclude(
  { env, config, folder }: Plan,
  candidate: Candidate,
  signal?: AbortSignal,
): Promise<Evaluation> {
  const evaluation = await evaluateModel(env, candidate, config, closingTerms(config), signal);
  evaluation.demonstrations ??= await demonstrationsOf(folder.file("base"));
  await writeJson(folder.file("evaluation.json"), evaluation);
  return evaluation;
}
