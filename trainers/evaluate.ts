/** Evaluates the agent of a saved run, or any other model. */

import { z } from "npm:zod@4.6.7";
import type { TextStyle } from "../envs/environment.ts";
import type { Backend } from "../kernels/backend.ts";
import { openBackend } from "../kernels/open.ts";
import { InputError } from "../util/errors.ts";
import { validate } from "../util/schema.ts";
import { redactErrors } from "../util/secrets.ts";
import type { WeightedOpponent } from "./algorithm/population.ts";
import { createRetry, openBackendFor, playingPrecision } from "./backend.ts";
import { planRunMemory } from "./config/memory.ts";
import { concealSettings } from "./config/paths.ts";
import type { Config } from "./config/schema.ts";
import { Endpoint } from "./evaluation/endpoint.ts";
import {
  BATCH,
  evaluateModel,
  type Evaluation,
  type EvaluationSettings,
  type EvaluationWatchers,
  optionsSchema,
} from "./evaluation/evaluate_model.ts";
import {
  type ModelSettings,
  openModel,
  openRun,
  type RunChoice,
  type Subject,
} from "./evaluation/subject.ts";
import { announce, warningsTo } from "./progress.ts";
import { textStyle } from "./rollout/create_player.ts";
import { RunFolder } from "./run/folder.ts";
import { loadPopulation } from "./run/opponents.ts";
import { agentToDevice, type SavedAgent } from "./run/saved_agent.ts";
import { RemotePool } from "./workers/remote_pool.ts";
import { openWorkers } from "./workers/thread_pool.ts";

export { type Evaluation, EVALUATION_SAMPLING } from "./evaluation/evaluate_model.ts";

/** Which agent to evaluate, and on what. */
export interface EvaluateOptions extends EvaluationSettings, EvaluationWatchers, RunChoice {
  /** For an endpoint that has several models, the name of one. */
  modelName?: string;
  /** For an endpoint, the most requests that are open at once. Default 4. */
  concurrency?: number;
}

const schema = optionsSchema.extend({
  modelName: z.string().min(1).optional(),
  concurrency: z.int().min(1).max(1024).optional(),
});
type Choice = z.infer<typeof schema>;

/**
 * Evaluates an agent on instances that training never draws. `source` is a run folder, or the
 * settings of a model that needs no run, such as `{ env: "kuhn", model: "OWNER/NAME" }`.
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
export async function evaluate(
  source: string | ModelSettings,
  options: EvaluateOptions = {},
): Promise<Evaluation> {
  return (await evaluateWithConfig(source, options)).evaluation;
}

/** Evaluates an agent, and also returns the settings with which it played. */
export function evaluateWithConfig(
  source: string | ModelSettings,
  { env, envOptions, model, best, onProgress, onRollout, signal, ...settings }: EvaluateOptions,
): Promise<{ evaluation: Evaluation; config: Config }> {
  return redactErrors(async () => {
    const choice = validate(schema, settings, "bad option"),
      watchers = { onProgress, onRollout, signal };
    if (typeof source !== "string" && (env || envOptions || model || best)) {
      throw new InputError("the options env, envOptions, model and best are for a run folder");
    }
    await using owner = new AsyncDisposableStack();
    const subject = typeof source === "string"
      ? await openRun(new RunFolder(source), { env, envOptions, model, best }, owner, watchers)
      : await openModel(source, owner, watchers);
    const evaluation = typeof subject.model === "string"
      ? await evaluateEndpoint(subject, subject.model, choice, watchers)
      : await evaluateLocally(subject, subject.model, choice, watchers);
    const { config, iteration, demonstrations } = subject;
    const warnings = [...subject.warnings, ...evaluation.warnings];
    return { evaluation: { ...evaluation, iteration, demonstrations, warnings }, config };
  });
}

async function evaluateLocally(
  subject: Subject,
  saved: SavedAgent,
  { modelName, concurrency, ...choice }: Choice,
  watchers: EvaluationWatchers,
): Promise<Evaluation> {
  if (modelName || concurrency) {
    throw new InputError("modelName and concurrency are for an endpoint");
  }
  const { env, config, envInCode, warnings } = subject, { base } = saved, text = textStyle(base);
  const { signal } = watchers;
  const wanted = { ...choice, precision: playingPrecision(config) };
  using backend = await openBackendFor(base, wanted, (reason) => warnings.push(reason));
  const batch = {
    ...config,
    attempts: choice.attempts ?? config.attempts,
    groups: Math.min(BATCH[text], choice.instances),
    groupSize: 1,
  };
  const limits = await planRunMemory(env, base, batch, backend, { heldOut: true, signal });
  announce(watchers, "loading the model");
  const agent = { ...await agentToDevice(backend, saved, signal), limits };
  const opponents = await loadOpponents(subject, choice, backend, text);
  const run = { envInCode, config: { ...config, threads: choice.threads } };
  await using workers = await openWorkers(run, base, { agent, env, opponents }, watchers);
  const target = { env, config, agent, base: subject.start, workers, opponents };
  const retry = createRetry(backend, limits, warningsTo(watchers));
  return await retry(() => evaluateModel(target, choice, watchers));
}

async function evaluateEndpoint(
  subject: Subject,
  address: string,
  { modelName: name, concurrency = 4, ...choice }: Choice,
  watchers: EvaluationWatchers,
): Promise<Evaluation> {
  const { env, config, warnings } = subject, { signal } = watchers, { thinking } = config;
  const onWarning = warningsTo(watchers), onRefusal = (message: string) => warnings.push(message);
  const agent = await Endpoint.open(address, {
    name,
    concurrency,
    thinking,
    signal,
    onWarning,
    onRefusal,
  });
  // Only an opponent that is another run computes anything here.
  const { backend: wanted, threads } = choice;
  using backend = await openBackend({ backend: wanted === "auto" ? "cpu" : wanted, threads });
  const opponents = await loadOpponents(subject, choice, backend, "full");
  const workers = new RemotePool({ env, agent, opponents });
  return await evaluateModel({ env, config, workers, opponents }, choice, watchers);
}

function loadOpponents(
  { env, config }: Subject,
  { opponent = config.opponents }: Choice,
  backend: Backend,
  text: TextStyle,
): Promise<WeightedOpponent[]> {
  const opponents = typeof opponent === "string" ? { [opponent]: 1 } : opponent;
  // An opponent's name appears in the results, so it must hold no secret.
  return loadPopulation(env, concealSettings({ opponents }).opponents, backend, text);
}
