/** Evaluates the agent of a saved run. */

import type { Environment } from "../envs/environment.ts";
import { closing } from "../envs/registry.ts";
import { InputError } from "../util/errors.ts";
import { validate } from "../util/schema.ts";
import { redactErrors } from "../util/secrets.ts";
import { createRetry, openBackendFor, playingPrecision } from "./backend.ts";
import { planRunMemory } from "./config/memory.ts";
import { concealSettings } from "./config/paths.ts";
import {
  BATCH,
  evaluateModel,
  type Evaluation,
  type EvaluationSettings,
  optionsSchema,
} from "./evaluation/evaluate_model.ts";
import { announce, warningsTo, type Watchers } from "./progress.ts";
import { textStyle } from "./rollout/create_player.ts";
import { loadRunEnvironment, withEnvironment } from "./run/environment.ts";
import { type FingerprintInput, fingerprintRun, listChanges } from "./run/fingerprint.ts";
import { RunFolder } from "./run/folder.ts";
import { loadPopulation } from "./run/opponents.ts";
import {
  agentToDevice,
  downloadWatchers,
  readAgent,
  readDemonstrationSource,
} from "./run/saved_agent.ts";
import { openWorkers } from "./workers/thread_pool.ts";

export { type Evaluation, EVALUATION_SAMPLING } from "./evaluation/evaluate_model.ts";

/** Which agent of a run to evaluate, and on what. */
export interface EvaluateOptions extends EvaluationSettings, Watchers {
  /** The environment as an object, if the run was given one, or the new place of its module or server. */
  env?: Environment | string;
  /** The new place of the run's base model. Other weights are refused. */
  model?: string;
  /** Options of the environment to change, such as `{ boxes: 3 }` or `{ data: "levels.xsb" }`. */
  envOptions?: Readonly<Record<string, unknown>>;
  /** Takes the checkpoint that did best in validation, not the last. */
  best?: boolean;
}

/**
 * Evaluates a run's agent on instances that training never draws.
 *
 * @example
 * ```ts
 * import { evaluate, train } from "../mod.ts";
 *
 * const out = await Deno.makeTempDir();
 * const quick = { iterations: 2, groups: 2, builtin: { tokens: 0 }, evaluation: { instances: 8 } };
 * const { run } = await train({ env: "kuhn", out, ...quick });
 * const { reward, control, ceiling } = await evaluate(run, { opponent: "aggressive", attempts: 5 });
 * console.log(reward, control.reward, ceiling?.reward);
 * await Deno.remove(out, { recursive: true });
 * ```
 */
export function evaluate(run: string, options: EvaluateOptions = {}): Promise<Evaluation> {
  return redactErrors(() => evaluateRun(new RunFolder(run), options));
}

async function evaluateRun(folder: RunFolder, options: EvaluateOptions): Promise<Evaluation> {
  const { env: named, envOptions, model, best, onProgress, signal, ...rest } = options;
  const choice = validate(optionsSchema, rest, "bad option"), watchers = { onProgress, signal };
  const [name, given] = typeof named === "string" ? [named] : [undefined, named];
  const saved = withEnvironment(
    await readAgent(folder, best, { model, ...downloadWatchers(watchers) }),
    { ...envOptions, ...name && { name } },
  );
  if (envOptions && (given || saved.envInCode)) {
    throw new InputError("envOptions need an environment that is made from its name");
  }
  const env = await loadRunEnvironment(saved, given);
  await using _owner = closing(given ? undefined : env);
  const { config, base, iteration } = saved, text = textStyle(base);
  announce(watchers, "checking the environment");
  const changes = await describeChanges(folder, { env, config, text, signal, envInCode: !!given });

  using backend = await openBackendFor(
    base,
    { ...choice, precision: playingPrecision(config) },
    (reason) => saved.warnings.push(reason),
  );
  const batch = {
    ...config,
    attempts: choice.attempts ?? config.attempts,
    groups: Math.min(BATCH[text], choice.instances),
    groupSize: 1,
  };
  const limits = await planRunMemory(env, base, batch, backend, { heldOut: true, signal });
  announce(watchers, "loading the model");
  const agent = { ...await agentToDevice(backend, saved, signal), limits };
  const { opponent = config.opponents } = choice;
  const mix = typeof opponent === "string" ? { [opponent]: 1 } : opponent;
  // An opponent's name appears in the results, so it must hold no secret.
  const opponents = await loadPopulation(
    env,
    concealSettings({ opponents: mix }).opponents,
    backend,
    text,
  );
  const run = {
    envInCode: saved.envInCode || !!given,
    config: { ...config, threads: choice.threads },
  };
  await using workers = await openWorkers(run, base, { agent, env, opponents }, watchers);
  const retry = createRetry(backend, limits, warningsTo(watchers));
  const evaluation = await retry(() =>
    evaluateModel({ env, config, agent, workers, opponents }, rest, watchers)
  );
  evaluation.demonstrations ??= await readDemonstrationSource(folder.file("base"));
  const warnings = [...saved.warnings, ...changes, ...evaluation.warnings];
  return { ...evaluation, iteration, warnings };
}

/** A warning if the environment is not the one that the run was trained on. */
async function describeChanges(folder: RunFolder, input: FingerprintInput): Promise<string[]> {
  const { run: saved } = await folder.readFingerprints();
  if (!saved) return [];
  // The fingerprint plays training instances, which data that is only for evaluation may lack.
  const changes = await fingerprintRun(input).then(
    (now) => listChanges(saved, now),
    (error) =>
      error instanceof InputError ? ["the environment's instances"] : Promise.reject(error),
  );
  if (changes.length === 0) return [];
  return [`this is not what the agent was trained on: there is a change to ${changes.join(", ")}`];
}
