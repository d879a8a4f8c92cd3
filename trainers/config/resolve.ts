/** Turns what a caller asked for into a checked config, an environment and a folder. It writes nothing. */

import { isAbsolute, join, resolve } from "node:path";
import { z } from "npm:zod@4.6.7";
import type { Environment } from "../../envs/environment.ts";
import {
  checkEnvironmentShape,
  isModule,
  loadEnvironment,
  moduleUrl,
} from "../../envs/registry.ts";
import { InputError } from "../../util/errors.ts";
import { readJson } from "../../util/fs.ts";
import { validate } from "../../util/schema.ts";
import { resolveOpponentName } from "../algorithm/population.ts";
import { isOnHub, isPretrained } from "../run/base_model.ts";
import { loadRunEnvironment } from "../run/environment.ts";
import { RunFolder, type SavedConfig } from "../run/folder.ts";
import { isPretrainedRun } from "../run/saved_agent.ts";
import { FROM_ENVIRONMENT } from "../supervised/demonstrations.ts";
import {
  changedKeys,
  type Config,
  envSchema,
  overlay,
  type PartialConfig,
  resolveConfig,
  type Settings,
} from "./schema.ts";

/** The settings of a run, and where it goes. */
export interface RunOptions extends Omit<Settings, "env"> {
  /** A built-in name, a module's path or URL, that with options as `{ name, … }`, or an environment. */
  env?: string | Settings["env"] | Environment;
  /** The run folder, which must be empty or new. Default: the first free `runs/NAME-N`. */
  out?: string;
  /** Goes on with the run in `out` from its last checkpoint, with its own settings. */
  resume?: boolean;
}

export interface Plan extends SavedConfig {
  env: Environment;
  folder: RunFolder;
  /** False for a run that is resumed. */
  isNew: boolean;
}

/** Settings that a resumed run may change. */
const FREE_ON_RESUME =
  /^(backend|threads|memoryBudget|stepTimeout|groupsPerJob|iterations|checkpointEvery|evaluation\..*)$/;

export async function planRun({ out, resume, env: named, ...rest }: RunOptions): Promise<Plan> {
  const given = typeof named === "object" && named !== null && "play" in named
    ? checkEnvironmentShape(named, "env")
    : undefined;
  const spec = given ? { name: given.name } : typeof named === "string" ? { name: named } : named;
  const settings = { ...rest, env: spec };
  // A run that was killed before it saved its settings starts over.
  const isStillborn = out !== undefined && await new RunFolder(out).holdsOnlyLeftovers();
  if (resume && !isStillborn) return await planResume(out, settings, given);

  const envConfig = validate(envSchema, spec ?? {}, "bad setting: env");
  const env = given ?? await loadEnvironment(resolveEnvPaths(envConfig));
  const config = await configOf(env, settings, !!given);
  const folder = out === undefined ? await RunFolder.unused(env.name) : new RunFolder(out);
  await folder.checkEmpty();
  return { env, config, envInCode: !!given, folder, isNew: true };
}

async function planResume(
  out: string | undefined,
  settings: Record<string, unknown>,
  given?: Environment,
): Promise<Plan> {
  if (out === undefined) throw new InputError("to resume, name the run folder as out");
  const folder = new RunFolder(out);
  const saved = await folder.readConfig();
  const env = await loadRunEnvironment(saved, given);
  const config = await configOf(env, overlay(saved.config, settings), saved.envInCode, folder);
  const changed = changedKeys(saved.config, config).filter((key) => !FREE_ON_RESUME.test(key));
  if (changed.length > 0) {
    throw new InputError(
      `cannot resume ${folder.path} with a changed ${changed.join(", ")}: start a new run instead`,
    );
  }
  // The same opponents in another order would change which group meets whom.
  return {
    ...saved,
    env,
    config: { ...config, opponents: saved.config.opponents },
    folder,
    isNew: false,
  };
}

async function configOf(
  env: Environment,
  settings: PartialConfig,
  envInCode: boolean,
  resumed?: RunFolder,
): Promise<Config> {
  const { model, adapter } = overlay(env.defaults ?? {}, settings);
  const named = typeof model === "string" ? model : "";
  // A run's own record settles it: the working directory may have changed since.
  const pinned = !!resumed && await isPretrainedRun(resumed);
  const onHub = pinned ? !isAbsolute(named) : await isOnHub(named);
  const pretrained = pinned || (named !== "" && await isPretrained(named));
  const lora = typeof adapter === "string" && !resumed ? await loraOf(adapter) : undefined;
  return resolvePaths(
    resolveConfig(env, overlay({ lora }, settings), pretrained),
    envInCode,
    onHub,
  );
}

/** The shape of a PEFT adapter, which a run that starts from it takes over. */
async function loraOf(folder: string): Promise<Config["lora"]> {
  const schema = z.object({
    r: z.number(),
    lora_alpha: z.number(),
    use_rslora: z.unknown().optional(),
  });
  const { r, lora_alpha, use_rslora } = await readJson(schema, join(folder, "adapter_config.json"));
  return { rank: r, alpha: lora_alpha * (use_rslora ? Math.sqrt(r) : 1) };
}

export function resolveEnvPaths(env: Config["env"]): Config["env"] {
  return {
    ...env,
    name: isModule(env.name) ? moduleUrl(env.name) : env.name,
    ...env.data && env.data !== "boxoban" && { data: resolve(env.data) },
  };
}

/** Makes paths absolute, so that the run opens from any working directory. */
function resolvePaths(config: Config, envInCode: boolean, onHub: boolean): Config {
  const { env, model, adapter, demonstrations, opponents, evaluation } = config;
  const { from } = demonstrations;
  return {
    ...config,
    env: envInCode ? env : resolveEnvPaths(env),
    model: model && (onHub ? model : resolve(model)),
    adapter: adapter && resolve(adapter),
    demonstrations: {
      ...demonstrations,
      from: from === FROM_ENVIRONMENT ? from : from && resolve(from),
    },
    opponents: Object.fromEntries(
      Object.entries(opponents).map(([name, weight]) => [resolveOpponentName(name), weight]),
    ),
    evaluation: {
      ...evaluation,
      opponent: evaluation.opponent && resolveOpponentName(evaluation.opponent),
    },
  };
}
