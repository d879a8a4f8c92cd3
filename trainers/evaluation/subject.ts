/** What `evaluate` measures: a run's agent or any other model, in this process or on a server. */

import type { Environment } from "../../envs/environment.ts";
import { closing } from "../../envs/registry.ts";
import { InputError } from "../../util/errors.ts";
import { startingAdapter } from "../algorithm/learner.ts";
import { planRun, type RunOptions } from "../config/resolve.ts";
import { announce, type Watchers } from "../progress.ts";
import { textStyle } from "../rollout/create_player.ts";
import { checkVocabulary } from "../rollout/random_play.ts";
import { type BaseModel, openBaseModel } from "../run/base_model.ts";
import { loadRunEnvironment, withEnvironment } from "../run/environment.ts";
import { type FingerprintInput, fingerprintRun, listChanges } from "../run/fingerprint.ts";
import { RunFolder, type SavedConfig } from "../run/folder.ts";
import {
  downloadWatchers,
  readAgent,
  readBase,
  readDemonstrationSource,
  type SavedAgent,
} from "../run/saved_agent.ts";
import { isEndpoint } from "./endpoint.ts";

/** A model and how it plays, in the settings of `train`. `model` may also be an endpoint's address. */
export interface ModelSettings extends Omit<RunOptions, "out" | "resume" | "acceptChanges"> {
  /** A Hugging Face id, a model folder, or an address such as `http://127.0.0.1:8080/v1`. */
  model: string;
}

/** Which agent of a run to evaluate. */
export interface RunChoice {
  /** The environment as an object, if the run was given one, or the new place of its module or server. */
  env?: Environment | string;
  /** The new place of the run's base model, or an endpoint that is to play in its agent's place. */
  model?: string;
  /** Options of the environment to change, such as `{ boxes: 3 }` or `{ data: "levels.xsb" }`. */
  envOptions?: Readonly<Record<string, unknown>>;
  /** Takes the checkpoint that did best in validation, not the last. */
  best?: boolean;
}

/** An agent that is ready to be loaded, with its environment. */
export interface Subject extends SavedConfig, Pick<SavedAgent, "iteration" | "warnings"> {
  env: Environment;
  /** Its weights, or the address of its endpoint. */
  model: SavedAgent | string;
  /** The model that it was trained from, if that is known. */
  start?: BaseModel;
  /** Where the demonstrations that it learned from came from. */
  demonstrations: string | null;
}

/** Opens a run's agent. `owner` closes an environment that had to be loaded. */
export async function openRun(
  folder: RunFolder,
  { env: named, envOptions, model, best }: RunChoice,
  owner: AsyncDisposableStack,
  watchers: Watchers,
): Promise<Subject> {
  if (best && isEndpoint(model)) {
    throw new InputError("best picks weights, and an endpoint has its own");
  }
  const [name, given] = typeof named === "string" ? [named] : [undefined, named];
  const agent = isEndpoint(model)
    ? undefined
    : await readAgent(folder, best, { model, ...downloadWatchers(watchers) });
  const saved = withEnvironment<SavedConfig>(
    agent ?? await folder.readConfig(),
    { ...envOptions, ...name && { name } },
  );
  if (envOptions && (given || saved.envInCode)) {
    throw new InputError("envOptions need an environment that is made from its name");
  }
  const env = await loadRunEnvironment(saved, given), { config } = saved;
  owner.use(closing(given ? undefined : env));
  const opened = { env, config, envInCode: saved.envInCode || !!given };
  if (!agent) {
    return { ...opened, model: model!, iteration: null, warnings: [], demonstrations: null };
  }

  announce(watchers, "checking the environment");
  const input = { env, config, text: textStyle(agent.base), signal: watchers.signal };
  return {
    ...opened,
    model: agent,
    start: await readStart(folder, agent),
    iteration: agent.iteration,
    warnings: [
      ...agent.warnings,
      ...await describeChanges(folder, { ...input, envInCode: !!given }),
    ],
    demonstrations: config.demonstrations.from ??
      await readDemonstrationSource(folder.file("base")),
  };
}

/** An agent of all weights stands alone, so the model that it started from may be gone. */
async function readStart(folder: RunFolder, agent: SavedAgent): Promise<BaseModel | undefined> {
  if (agent.adapter || agent.tensors) return agent.base;
  if (agent.base.kind !== "builtin") return undefined;
  return await readBase(folder, agent.config)
    .catch((error) => error instanceof InputError ? undefined : Promise.reject(error));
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

/** Opens a model with the defaults that `train` would give it. An endpoint's mode is `free`. */
export async function openModel(
  { model, ...settings }: ModelSettings,
  owner: AsyncDisposableStack,
  watchers: Watchers,
): Promise<Subject> {
  if (!model) throw new InputError("name a run folder, or a model to evaluate");
  const { env, config, envInCode } = isEndpoint(model)
    ? await planRun({ mode: "free", ...settings }, true)
    : await planRun({ ...settings, model });
  owner.use(closing(envInCode ? undefined : env));
  const opened = { env, config, envInCode, iteration: null, warnings: [] };
  if (isEndpoint(model)) {
    if (config.adapter) throw new InputError("an endpoint takes no adapter: export it with --gguf");
    return { ...opened, model, demonstrations: null };
  }

  const { thinking, lora } = config;
  const base = await openBaseModel(config.model!, { ...downloadWatchers(watchers), thinking });
  if (base.kind === "builtin") await checkVocabulary(env, base.tokenizer, model);
  const tensors = await startingAdapter(base, config);
  return {
    ...opened,
    model: { ...opened, base, adapter: tensors && { ...lora, tensors } },
    start: tensors && base,
    demonstrations: await readDemonstrationSource(config.model!),
  };
}
