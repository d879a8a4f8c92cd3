/** Evaluates the agent of a saved run. */

import type { Environment } from "../envs/environment.ts";
import { closing } from "../envs/registry.ts";
import { openBackend } from "../kernels/open.ts";
import { InputError } from "../util/errors.ts";
import { validate } from "../util/schema.ts";
import { loadPopulation } from "./algorithm/population.ts";
import { planRunMemory } from "./config/memory.ts";
import { resolveEnvPaths } from "./config/resolve.ts";
import { envSchema } from "./config/schema.ts";
import {
  BATCH,
  evaluateModel,
  type Evaluation,
  type EvaluationSettings,
  optionsSchema,
} from "./evaluation/evaluate_model.ts";
import type { Watchers } from "./progress.ts";
import { textStyle } from "./rollout/create_player.ts";
import { loadRunEnvironment } from "./run/environment.ts";
import { RunFolder } from "./run/folder.ts";
import { agentToDevice, readAgent, readDemonstrationSource } from "./run/saved_agent.ts";
import { openWorkers } from "./workers/thread_pool.ts";

export { type Evaluation, EVALUATION_SAMPLING } from "./evaluation/evaluate_model.ts";

/** Which agent of a run to evaluate, and on what. */
export interface EvaluateOptions extends EvaluationSettings, Watchers {
  /** The environment, which is needed if the run was given it as an object. */
  env?: Environment;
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
 * const { run } = await train({ env: "kuhn", out, iterations: 2, builtin: { tokens: 2000 } });
 * const { reward, control, ceiling } = await evaluate(run, { opponent: "aggressive", attempts: 5 });
 * console.log(reward, control.reward, ceiling?.reward);
 * await Deno.remove(out, { recursive: true });
 * ```
 */
export async function evaluate(run: string, options: EvaluateOptions = {}): Promise<Evaluation> {
  const { env: given, envOptions, best, onProgress, signal, ...rest } = options;
  const choice = validate(optionsSchema, rest, "bad option");
  const folder = new RunFolder(run), saved = await readAgent(folder, best);
  if (envOptions && (given || saved.envInCode)) {
    throw new InputError("envOptions need an environment that is made from its name");
  }
  const envConfig = validate(envSchema, { ...saved.config.env, ...envOptions }, "bad option: env");
  const env = await loadRunEnvironment(
    { ...saved, config: { ...saved.config, env: resolveEnvPaths(envConfig) } },
    given,
  );
  await using _owner = closing(given ? undefined : env);
  using backend = await openBackend(choice);
  const { config } = saved, attempts = choice.attempts ?? config.attempts;
  const batch = {
    ...config,
    attempts,
    groups: Math.min(BATCH[textStyle(saved.base)], choice.instances),
    groupSize: 1,
  };
  const limits = await planRunMemory(env, saved.base, batch, backend, { heldOut: true });
  const agent = { ...await agentToDevice(backend, saved), limits };
  const { opponent = config.opponents } = choice;
  const weights = typeof opponent === "string" ? { [opponent]: 1 } : opponent;
  const opponents = await loadPopulation(env, weights, backend, textStyle(agent));
  const played = {
    ...saved,
    config: { ...config, env: resolveEnvPaths(envConfig), threads: choice.threads },
  };
  await using workers = await openWorkers(played, saved.base, { agent, env, opponents }, {
    onProgress,
    signal,
  });
  const evaluation = await evaluateModel({ env, config, agent, workers, opponents }, rest, {
    onProgress,
    signal,
  });
  evaluation.demonstrations ??= await readDemonstrationSource(folder.file("base"));
  return evaluation;
}
