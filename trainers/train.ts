/** A whole run: the base model, the iterations with their checkpoints, and a closing evaluation. */

import type { TextStyle } from "../envs/environment.ts";
import { closing, rulesText } from "../envs/registry.ts";
import type { Backend } from "../kernels/backend.ts";
import { DeviceLostError, InputError } from "../util/errors.ts";
import { exists, writeAtomically } from "../util/fs.ts";
import { listHeldSecrets, listVariables, redact, redactErrors } from "../util/secrets.ts";
import { loadAlgorithm } from "./algorithm/hooks.ts";
import { startingAdapter } from "./algorithm/learner.ts";
import { openBackendFor, trainingPrecision } from "./backend.ts";
import { checkEnvironment } from "./check/check.ts";
import { fitBudget } from "./config/budget.ts";
import { planRunMemory } from "./config/memory.ts";
import { type DraftPlan, type Plan, planRun, type RunOptions } from "./config/resolve.ts";
import type { Config } from "./config/schema.ts";
import type { Evaluation } from "./evaluation/evaluate_model.ts";
import { type OpenRun, runTraining } from "./loop.ts";
import { announce, type Progress, warningsTo, type Watchers } from "./progress.ts";
import { textStyle } from "./rollout/create_player.ts";
import { checkVocabulary } from "./rollout/random_play.ts";
import { type BaseModel, openBaseModel } from "./run/base_model.ts";
import { Checkpoints } from "./run/checkpoints.ts";
import { isBuiltIn } from "./run/environment.ts";
import { fingerprintForSaving } from "./run/fingerprint.ts";
import { type Fingerprint, RULES_FILE, RunFolder } from "./run/folder.ts";
import { evaluationMix, loadPopulation } from "./run/opponents.ts";
import { checkFingerprint, readResumedBase, recoverCheckpoint } from "./run/resume.ts";
import {
  agentFolderName,
  type BaseOptions,
  downloadWatchers,
  writeBase,
} from "./run/saved_agent.ts";
import { updateStages } from "./run/stages.ts";
import { openDemonstrations } from "./supervised/demonstrations.ts";
import type { Cluster } from "./workers/nats/pool.ts";

export type { Progress } from "./progress.ts";

/** A run's settings, all optional, and ways to follow and stop it. */
export interface TrainOptions extends RunOptions, Watchers {
  /** NATS servers, as `nats://HOST:PORT` with commas between several, whose workers make the rollouts and gradients. It is not saved. */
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
export function train(
  { onProgress, signal, cluster: server, ...options }: TrainOptions = {},
): Promise<TrainResult> {
  const watchers = { onProgress: onProgress && redactWarnings(onProgress), signal };
  return redactErrors(async () => {
    const plan = await planRun(options);
    await using _env = closing(plan.env === options.env ? undefined : plan.env);
    await using cluster = server === undefined
      ? undefined
      : await (await import("./workers/nats/pool.ts")).Cluster.join(server, watchers);
    return await openAndTrain(plan, watchers, cluster);
  });
}

/** All that a run opens and checks before it writes anything. */
interface Preflight extends Omit<OpenRun, "plan"> {
  text: TextStyle;
  fingerprint: Fingerprint;
  warnings: string[];
}

/** Refuses whatever can be refused of a run, and writes nothing. `owner` takes the backend. */
export async function preflight(
  draft: DraftPlan,
  owner: DisposableStack,
  watchers: Watchers,
  cluster?: Cluster,
): Promise<Preflight> {
  const { env, config } = draft, { signal } = watchers, warn = warningsTo(watchers);
  const algorithm = await loadAlgorithm(config, draft.hooks);
  const resumed = draft.isNew ? undefined : draft as Plan;
  const savedBase = resumed && await readResumedBase(resumed, downloadWatchers(watchers));
  const found = savedBase ?? await openNamedModel(draft, downloadWatchers(watchers));
  const isSaved = !!savedBase, text = found ? textStyle(found) : "terse";
  announce(watchers, "checking the environment");
  const warnings = await listWarnings(draft, text, signal);
  if (draft.chosen) Object.assign(config, await fitBudget(env, config, draft.chosen, watchers));
  const variants = await resumed?.folder.readVariants();
  const choice = { ...config, precision: trainingPrecision(config, !!cluster) };
  const backend = owner.use(await openBackendFor(found ?? config.builtin, choice, warn, variants));
  const inputs = await openInputs(draft, backend, { base: found, isSaved }, watchers);
  const limits = found && await planRunMemory(env, found, config, backend, watchers);
  if (found && draft.isNew) await startingAdapter(found, config);
  const fingerprint = resumed && isSaved
    ? await checkFingerprint(resumed, text, signal)
    : await fingerprintForSaving({ ...draft, text, signal });
  return { algorithm, backend, found, isSaved, limits, ...inputs, text, fingerprint, warnings };
}

async function openAndTrain(
  draft: DraftPlan,
  watchers: Watchers,
  cluster?: Cluster,
): Promise<TrainResult> {
  const { env, config } = draft, { onProgress } = watchers, warn = warningsTo(watchers);
  using owner = new DisposableStack();
  const checked = await preflight(draft, owner, watchers, cluster);
  const { text, fingerprint, warnings, ...opened } = checked;
  const { backend, found, isSaved } = opened;

  const folder = draft.folder ?? await RunFolder.createNumbered(env.name);
  const plan = { ...draft, folder };
  using _lock = await folder.lock();
  try {
    if (plan.isNew) await folder.checkEmpty();
    const checkpoints = found && new Checkpoints(folder, found.architecture, config);
    const checkpoint = checkpoints && await recoverCheckpoint(plan, checkpoints, warn);
    const stages = plan.isNew
      ? []
      : await updateStages(folder, config, checkpoint?.iteration ?? 0, warn);
    await folder.writeConfig(plan);
    await folder.updateFingerprints({ run: fingerprint });
    await folder.writeDevice(backend);
    await writeAtomically(folder.file(RULES_FILE), redact(rulesText(env, text)));
    // This restores a lost record of the base model, and gives a run of format 1 its fingerprint.
    if (isSaved) await writeBase(folder, found!, config.demonstrations.from);
    onProgress?.({
      phase: "start",
      run: folder.path,
      config,
      backend: backend.name,
      device: backend.device,
    });
    warnings.forEach(warn);

    const run = { ...opened, plan, cluster, checkpoints, checkpoint, stages };
    return { run: folder.path, config, evaluation: await runTraining(run, watchers) };
  } catch (error) {
    const message = systemErrorMessage(error, folder.path);
    if (message) throw new InputError(message, { cause: error });
    // A folder that is moved in the middle of a write makes that write fail.
    folder.checkLock();
    throw error;
  }
}

/** The model that `config.model` names. Undefined if the built-in one is to be made. */
async function openNamedModel(
  { env, config: { model, thinking } }: DraftPlan,
  options: BaseOptions,
): Promise<BaseModel | undefined> {
  if (model === undefined) return undefined;
  const base = await openBaseModel(model, { ...options, thinking });
  if (base.kind === "builtin") await checkVocabulary(env, base.tokenizer, model);
  return base;
}

/** Checks a user's environment, and names the secrets that the run folder will not hold. */
async function listWarnings(
  plan: DraftPlan,
  text: TextStyle,
  signal?: AbortSignal,
): Promise<string[]> {
  const { maxTurns, stepTimeout, freshInstances, opponents } = plan.config;
  const secrets = [...listVariables({ ...plan.config, opponents: Object.keys(opponents) })]
    .filter(([name]) => listHeldSecrets().some(([held]) => held === name))
    .map(([name, key]) =>
      `a secret in ${key} is not saved: later commands will read it from ${name}`
    );
  if (isBuiltIn(plan)) return secrets;
  const check = await checkEnvironment(plan.env, {
    text,
    maxTurns,
    stepTimeout,
    freshInstances,
    signal,
  });
  return [...secrets, ...check.warnings];
}

/** Loads the opponents, and the demonstrations unless the saved model or agent has learned them. */
async function openInputs(
  { env, config, folder }: DraftPlan,
  backend: Backend,
  { base, isSaved }: { base?: BaseModel; isSaved: boolean },
  watchers: Watchers,
): Promise<Pick<OpenRun, "population" | "evalOpponents" | "demonstrations">> {
  const { opponent } = config.evaluation, { from } = config.demonstrations;
  const text = base ? textStyle(base) : "terse";
  const population = await loadPopulation(env, config.opponents, backend, text);
  const evalOpponents = opponent === null
    ? population
    : await loadPopulation(env, evaluationMix(config), backend, text);
  const hasLearned = isSaved &&
    (text === "terse" || await exists(folder!.file(agentFolderName(config))));
  const demonstrations = from === null || hasLearned
    ? undefined
    : await openDemonstrations(from, { env, config, base, ...watchers });
  return { population, evalOpponents, demonstrations };
}

function redactWarnings(onProgress: (progress: Progress) => void): (progress: Progress) => void {
  return (progress) =>
    onProgress(
      progress.phase === "warning" ? { ...progress, message: redact(progress.message) } : progress,
    );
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
