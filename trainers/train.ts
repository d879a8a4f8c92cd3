/** A whole run: the base model, the iterations with their checkpoints, and a closing evaluation. */

import type { TextStyle } from "../envs/environment.ts";
import { closing } from "../envs/registry.ts";
import type { Backend } from "../kernels/backend.ts";
import { openBackend } from "../kernels/open.ts";
import { DeviceLostError, InputError } from "../util/errors.ts";
import { startingAdapter } from "./algorithm/learner.ts";
import { loadPopulation, type WeightedOpponent } from "./algorithm/population.ts";
import { checkEnvironment } from "./check/check.ts";
import { planRunMemory } from "./config/memory.ts";
import { type Plan, planRun, type RunOptions } from "./config/resolve.ts";
import type { Config } from "./config/schema.ts";
import type { Evaluation } from "./evaluation/evaluate_model.ts";
import { runTraining } from "./loop.ts";
import type { Watchers } from "./progress.ts";
import { textStyle } from "./rollout/create_player.ts";
import { checkVocabulary } from "./rollout/random_play.ts";
import { type BaseModel, openBaseModel } from "./run/base_model.ts";
import type { Checkpoint } from "./run/checkpoint_file.ts";
import { Checkpoints } from "./run/checkpoints.ts";
import { isBuiltIn } from "./run/environment.ts";
import { readBase } from "./run/saved_agent.ts";
import { type Demonstrations, openDemonstrations } from "./supervised/demonstrations.ts";
import type { Cluster } from "./workers/nats/pool.ts";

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
    : await (await import("./workers/nats/pool.ts")).Cluster.join(server, watchers);
  try {
    return await carryOut(plan, watchers, cluster);
  } catch (error) {
    const message = systemErrorMessage(error, plan.folder.path);
    throw message ? new InputError(message, { cause: error }) : error;
  }
}

/** What to tell the user if the machine is at fault, and the run is not. */
function systemErrorMessage(error: unknown, run: string): string | undefined {
  if (!(error instanceof Error)) return undefined;
  if (/No space left|quota exceeded|not enough space/i.test(error.message)) {
    return `the disk of ${run} is full. Its last checkpoint is good: free some space, then resume`;
  }
  if (error instanceof DeviceLostError) {
    return `${error.message}. The last checkpoint of ${run} is good: resume it, on either backend`;
  }
  return systemErrorMessage(error.cause, run);
}

async function carryOut(plan: Plan, watchers: Watchers, cluster?: Cluster): Promise<TrainResult> {
  const { env, config, folder } = plan, { onProgress } = watchers;
  const warn = (message: string): void => onProgress?.({ phase: "warning", message });

  // Whatever can be refused is refused before there is a folder to clean up.
  const { base: found, isSaved } = await findBase(plan, watchers);
  const text = found ? textStyle(found) : "terse";
  const warnings = await warningsAbout(plan, text);
  using backend = await openBackend(config, await folder.readVariants());
  const { population, evalOpponents, demonstrations } = await openInputs(
    plan,
    backend,
    text,
    isSaved,
  );
  const limits = found && await planRunMemory(env, found, config, backend);
  if (found && plan.isNew) await startingAdapter(found, config);

  using _lock = await folder.lock();
  if (plan.isNew) await folder.checkEmpty();
  const checkpoints = found && new Checkpoints(folder.path, found.architecture, config);
  const checkpoint = await recover(plan, checkpoints, warn);
  await folder.writeConfig(plan);
  await folder.writeDevice(backend);
  const { name, device } = backend;
  onProgress?.({ phase: "start", run: folder.path, config, backend: name, device });
  warnings.forEach(warn);

  const start = { found, isSaved, limits, checkpoints, checkpoint };
  const inputs = { population, evalOpponents, demonstrations };
  const evaluation = await runTraining({ plan, backend, cluster, ...start, ...inputs }, watchers);
  return { run: folder.path, config, evaluation };
}

/** The run's own base model, else the one that it names. Undefined if one must be made. */
async function findBase(
  { env, config, folder }: Plan,
  { onProgress, signal }: Watchers,
): Promise<{ base?: BaseModel; isSaved: boolean }> {
  const options = {
    signal,
    onProgress: (progress: { file: string; done: number; total: number }): void =>
      onProgress?.({ phase: "download", ...progress }),
  };
  const saved = await readBase(folder, config, options);
  if (saved || config.model === undefined) return { base: saved, isSaved: !!saved };
  const base = await openBaseModel(config.model, { ...options, thinking: config.thinking });
  if (base.kind === "builtin") await checkVocabulary(env, base.tokenizer, config.model);
  return { base, isSaved: false };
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
): Promise<
  {
    population: WeightedOpponent[];
    evalOpponents: WeightedOpponent[];
    demonstrations?: Demonstrations;
  }
> {
  const { opponent } = config.evaluation, { from } = config.demonstrations;
  const population = await loadPopulation(env, config.opponents, backend, text);
  const evalOpponents = opponent === null
    ? population
    : await loadPopulation(env, { [opponent]: 1 }, backend, text);
  const demonstrations = from === null || (isBaseSaved && text === "terse")
    ? undefined
    : await openDemonstrations(env, from, { ...config, text });
  return { population, evalOpponents, demonstrations };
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
