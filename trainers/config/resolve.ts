/** Turns what a caller asked for into a checked config, an environment and a folder. It writes nothing. */

import { resolve } from "node:path";
import type { Environment } from "../../envs/environment.ts";
import { isModule } from "../../envs/modules.ts";
import { checkEnvironmentShape, closing, loadEnvironment } from "../../envs/registry.ts";
import { readLoraShape } from "../../models/hf/peft.ts";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import { renameVariables } from "../../util/secrets.ts";
import {
  type CreditRule,
  type Hooks,
  type Loss,
  type RolloutListener,
  separateHooks,
} from "../algorithm/hooks.ts";
import { isOnHub, isPretrained } from "../run/base_model.ts";
import { loadRunEnvironment, withEnvironment } from "../run/environment.ts";
import { changeSaved, RunFolder, type SavedConfig } from "../run/folder.ts";
import { mergeSettings, resolveConfig } from "./defaults.ts";
import { changedKeys, isPartialConfig, overlay, type PartialConfig } from "./overlay.ts";
import {
  concealSettings,
  isOutside,
  isStillThere,
  mapPathSettings,
  portableName,
  resolvePaths,
} from "./paths.ts";
import { type Config, envSchema, type Settings } from "./schema.ts";

/** The settings of a run, and where it goes. */
export interface RunOptions extends Omit<Settings, "env" | "method" | "loss" | "onRollouts"> {
  /** `mage`, `lamer`, `gigpo`, `grpo` or `final`; or a credit rule, as a function or a module's path or URL. */
  method?: string | CreditRule;
  /** `ppo`; or a loss, as a function or a module's path or URL. */
  loss?: string | Loss;
  /** Reads each iteration's rollouts: a function, or a module's path or URL. */
  onRollouts?: string | RolloutListener;
  /** A built-in name, a module's path or URL, that with options as `{ name, … }`, or an environment. */
  env?: string | Settings["env"] | Environment;
  /** The run folder, which must be empty or new. Default: the first free `runs/NAME-N`. */
  out?: string;
  /** Goes on with the run in `out` from its last checkpoint, with its own settings. */
  resume?: boolean;
  /** Resumes although the environment or another module has changed since the run began. */
  acceptChanges?: boolean;
}

/** A run that is ready to start. Its config has absolute paths, and variables in place of secrets. */
export interface Plan extends SavedConfig {
  env: Environment;
  folder: RunFolder;
  /** The settings that the program gave as functions. */
  hooks?: Hooks;
  /** False for a run that is resumed. */
  isNew: boolean;
  /** The new place of a resumed run's base model. */
  movedModel?: string;
  acceptChanges?: boolean;
  /** For a new run of the built-in model: the settings that its user or its environment chose. */
  chosen?: PartialConfig;
}

/** A plan whose folder is still to be chosen, if the caller named none. */
export type DraftPlan = Omit<Plan, "folder"> & { folder?: RunFolder };

/** Settings that a resumed run may change. */
const FREE_ON_RESUME =
  /^(backend|threads|precision|memoryBudget|stepTimeout|shards|groupsPerJob|onRollouts|iterations|checkpointEvery|evaluation\..*|update\.(learningRate|schedule|entropy|entropyDecay)|reflection\.entropy)$/;

/** `isRemote` is for a chat model on a server, which the settings do not name. */
export async function planRun(options: RunOptions, isRemote = false): Promise<DraftPlan> {
  const { out, resume, acceptChanges, env: named, ...rest } = options;
  const given = typeof named === "object" && named !== null && "play" in named
    ? checkEnvironmentShape(named, "env")
    : undefined;
  const spec = given ? { name: given.name } : typeof named === "string" ? { name: named } : named;
  if (/^https?:\/\//i.test(String(rest.model))) {
    throw new InputError("model is a folder or OWNER/NAME: an endpoint can only be evaluated");
  }
  const { hooks, names } = separateHooks(rest), settings = { ...rest, ...names, env: spec };
  if (resume) return { ...await planResume(out, settings, given), hooks, acceptChanges };

  const envConfig = validate(envSchema, spec ?? {}, "bad setting: env");
  const env = given ?? await loadEnvironment(resolvePaths({ env: envConfig }).env);
  await using unlessPlanned = new AsyncDisposableStack();
  unlessPlanned.use(closing(given ? undefined : env));
  const { config, chosen } = await configureNewRun(env, settings, !!given, isRemote);
  const folder = out === undefined ? undefined : new RunFolder(out);
  await folder?.checkEmpty();
  unlessPlanned.move();
  return { env, config, chosen, envInCode: !!given, hooks, folder, isNew: true };
}

async function configureNewRun(
  env: Environment,
  settings: PartialConfig,
  envInCode: boolean,
  isRemote: boolean,
): Promise<Pick<Plan, "config" | "chosen">> {
  const { model, adapter } = resolvePaths(overlay(env.defaults ?? {}, { ...settings, env: {} }));
  const pretrained = isRemote ||
    (typeof model === "string" && model !== "" && await isPretrained(model));
  const lora = typeof adapter === "string" ? await readLoraShape(adapter) : undefined;
  const written = resolveConfig(env, overlay({ lora }, settings), pretrained);
  const config = changeSaved(
    { config: written, envInCode },
    (all) => resolvePaths(concealSettings(all)),
  );
  // Where `runs` is a folder, a misspelt `runs/kuhn` should not be looked for on the hub.
  if (config.model && !await isOnHub(config.model)) config.model = resolve(config.model);
  return { config, chosen: pretrained ? undefined : mergeSettings(env, settings) };
}

async function planResume(
  out: string | undefined,
  { env: envChanges = {}, ...changes }: PartialConfig,
  given?: Environment,
): Promise<Plan> {
  if (out === undefined) throw new InputError("to resume, name the run folder as out");
  const folder = new RunFolder(out);
  if (await folder.holdsOnlyLeftovers()) {
    throw new InputError(`${folder.path} holds no run to resume: start one there without resuming`);
  }
  if (!isPartialConfig(envChanges)) {
    throw new InputError("bad setting: env must be a name or a table");
  }
  const saved = await folder.readConfig(), before = saved.config;
  const pointed = given
    ? { ...saved, config: { ...before, env: { ...before.env, name: given.name } } }
    : withEnvironment(saved, envChanges);
  const env = await loadRunEnvironment(pointed, given);
  await using unlessPlanned = new AsyncDisposableStack();
  unlessPlanned.use(closing(given ? undefined : env));

  // The saved settings are complete, so no default applies, and any mode that they have is allowed.
  const settings = overlay(pointed.config, resolvePaths(concealSettings(changes)));
  const config = resolveConfig(env, settings, before.mode === "free");
  const movedModel = config.model === before.model ? undefined : config.model;
  const fingerprints = await folder.readFingerprints();
  const changed = listChangedSettings(before, config, !!fingerprints.run).filter((key) =>
    // The fingerprints will tell whether these two are the same under a new name.
    !(key === "model" && fingerprints.base) &&
    !(key === "env.name" && fingerprints.run && isOutside(config.env.name) &&
      (saved.envInCode || isOutside(before.env.name)))
  );
  if (changed.length > 0) {
    throw new InputError(
      `cannot resume ${folder.path} with a changed ${changed.join(", ")}: start a new run instead`,
    );
  }
  // A run that made its own base model goes on naming none.
  config.model = before.model && config.model;
  config.opponents = inSavedOrder(config.opponents, Object.keys(before.opponents));
  unlessPlanned.move();
  return { env, config, envInCode: pointed.envInCode, folder, isNew: false, movedModel };
}

/**
 * The settings that a resume may not change. A secret may have a new variable. A file may have a new
 * place if the old one is gone, or if it is a module whose fingerprint will be checked.
 */
function listChangedSettings(before: Config, after: Config, hasFingerprint: boolean): string[] {
  const canMove = (value: string): boolean =>
    (hasFingerprint && isModule(value)) || !isStillThere(value);
  const toComparable = (config: Config, other: Config): Config => {
    const shared = new Set<string>();
    mapPathSettings(other, (value) => (shared.add(value), value));
    const portable = mapPathSettings(
      config,
      (value) =>
        shared.has(value) || (config === before && !canMove(value)) ? value : portableName(value),
    );
    return renameVariables(portable, () => "SECRET");
  };
  return changedKeys(toComparable(before, after), toComparable(after, before))
    .filter((key) => !FREE_ON_RESUME.test(key));
}

/** Sorts a mix as it was saved, since its order decides which group meets whom. */
function inSavedOrder(opponents: Config["opponents"], saved: string[]): Config["opponents"] {
  const place = (name: string): number =>
    saved.includes(name)
      ? saved.indexOf(name)
      : saved.findIndex((old) => !(old in opponents) && portableName(old) === portableName(name));
  return Object.fromEntries(Object.entries(opponents).sort(([a], [b]) => place(a) - place(b)));
}
