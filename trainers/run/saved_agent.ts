/** A run's base model and its trained weights, as files. */

import { rm } from "node:fs/promises";
import { isAbsolute, join } from "node:path";
import { z } from "npm:zod@4.6.7";
import type { Backend } from "../../kernels/backend.ts";
import { hasModel, loadModel, saveModel } from "../../models/hf/builtin.ts";
import { exportMerged } from "../../models/hf/export.ts";
import {
  type BaseReference,
  loadAdapter,
  saveAdapter,
  type SavedAdapter,
} from "../../models/hf/peft.ts";
import type { Model } from "../../models/model.ts";
import type { Tensors } from "../../models/parameters.ts";
import { InputError } from "../../util/errors.ts";
import { exists, readJson, rename, writeJson } from "../../util/fs.ts";
import { resolvePaths } from "../config/paths.ts";
import type { Config } from "../config/schema.ts";
import type { Watchers } from "../progress.ts";
import {
  type BaseModel,
  baseModelToDevice,
  openBaseModel,
  type OpenOptions,
  type PretrainedModel,
} from "./base_model.ts";
import { Checkpoints } from "./checkpoints.ts";
import type { RunFolder, SavedConfig } from "./folder.ts";
import { hashBaseModel, hashTensorFile } from "./weights_hash.ts";

const PRETRAINED = "pretrained.json";
const DEMONSTRATIONS = "demonstrations.json";

const pretrainedSchema = z.object({ revision: z.string().optional() });
const demonstrationsSchema = z.object({ from: z.string() });

export interface BaseOptions extends Pick<OpenOptions, "onProgress" | "onWarning" | "signal"> {
  /** The base model's new place: an absolute path, or an id on the hub. */
  model?: string;
}

/** Reports a model's download as a run's progress. */
export function downloadWatchers({ onProgress, signal }: Watchers): BaseOptions {
  return {
    signal,
    onProgress: (progress) => onProgress?.({ phase: "download", ...progress }),
    onWarning: (message) => onProgress?.({ phase: "warning", message }),
  };
}

/** A run's base model, checked against its fingerprint. Undefined if the run has none, or lost it. */
export async function readBase(
  folder: RunFolder,
  config: Config,
  { model: moved, ...watchers }: BaseOptions = {},
): Promise<BaseModel | undefined> {
  const own = await hasModel(folder.file("base"))
    ? await loadModel(folder.file("base"))
    : undefined;
  const expected = (await folder.readFingerprints()).base ?? (own && hashBaseModel(own));
  const pin = await exists(folder.file(PRETRAINED))
    ? await readJson(pretrainedSchema, folder.file(PRETRAINED))
    : undefined;
  const source = moved ?? (own ? folder.file("base") : config.model);
  if (source === undefined || (!expected && !pin)) return undefined;
  if (!moved && isAbsolute(source) && !await exists(source)) {
    throw new InputError(
      `the base model of ${folder.path} is no longer in ${source}: name its new place with --model`,
    );
  }
  const revision = source === config.model && !moved ? pin?.revision : undefined;
  const base = own && !moved
    ? own
    : await openBaseModel(source, { ...watchers, thinking: config.thinking, revision });
  // A run of format 1 has no fingerprint, but the model that it names may still be there.
  const isOldThere = !expected && moved && isAbsolute(config.model ?? "") &&
    await exists(config.model!);
  const wanted = isOldThere ? hashBaseModel(await openBaseModel(config.model!, config)) : expected;
  if (!wanted || hashBaseModel(base) === wanted) return base;
  throw new InputError(
    `${source} holds other weights than the base model that ${folder.path} was trained on. ` +
      "Put the right ones back, or name their place with --model",
  );
}

/** Records a run's base model. The built-in one is copied in, and a pretrained one stays where it is. */
export async function writeBase(
  folder: RunFolder,
  base: BaseModel,
  demonstrations: string | null,
): Promise<void> {
  if (base.kind === "pretrained") {
    await writeJson(folder.file(PRETRAINED), { revision: base.revision });
  } else if (!await hasModel(folder.file("base"))) {
    await Deno.mkdir(folder.file("base"), { recursive: true });
    if (demonstrations) {
      await writeJson(folder.file("base", DEMONSTRATIONS), { from: demonstrations });
    }
    await saveModel(folder.file("base"), base);
  }
  await folder.updateFingerprints({ base: hashBaseModel(base) });
}

/** Where the demonstrations that a built-in model has learned from came from. */
export async function readDemonstrationSource(modelFolder: string): Promise<string | null> {
  const path = join(modelFolder, DEMONSTRATIONS);
  return await exists(path) ? (await readJson(demonstrationsSchema, path)).from : null;
}

/** A pretrained model as PEFT names it: its folder, or its id and the commit that the run used. */
export function baseReference(
  { model = "" }: Config,
  { revision }: PretrainedModel,
): BaseReference {
  return { name: isAbsolute(model) ? model : model.split("@")[0], revision };
}

/** Saves trained weights where PEFT, transformers and `readAgent` find them. */
export async function writeAgent(
  folder: RunFolder,
  base: BaseModel,
  config: Config,
  tensors: Tensors,
): Promise<void> {
  if (config.weights === "lora") {
    const named = base.kind === "pretrained" ? baseReference(config, base) : undefined;
    await saveAdapter(
      folder.file("adapter"),
      base.architecture,
      { ...config.lora, tensors },
      named,
    );
  } else if (base.kind === "pretrained") {
    const draft = folder.file("model.next"), model = folder.file("model");
    await rm(draft, { recursive: true, force: true });
    // In 16 bits, most of a small update would round away.
    await exportMerged(base.files, { tensors }, draft, { f32: true });
    if (!await exists(model)) return await rename(draft, model);
    await rename(join(draft, "model.safetensors"), join(model, "model.safetensors"));
    await rm(draft, { recursive: true });
  } else await saveModel(folder.file("model"), { ...base, tensors });
}

/** The folder of a run in which `writeAgent` saves the trained weights. */
export function agentFolderName({ weights }: Config): "model" | "adapter" {
  return weights === "all" ? "model" : "adapter";
}

/** The iteration of the checkpoint whose weights `writeAgent` saved last. Null if none has them. */
export async function findAgentIteration(
  folder: RunFolder,
  config: Config,
  checkpoints: Checkpoints,
): Promise<number | null> {
  const name = config.weights === "all" ? "model.safetensors" : "adapter_model.safetensors";
  const hash = await hashTensorFile(folder.file(agentFolderName(config), name)).catch((error) =>
    error instanceof InputError ? undefined : Promise.reject(error)
  );
  for (const slot of ["latest", "previous"] as const) {
    const checkpoint = await checkpoints.describe(slot);
    if (checkpoint && checkpoint.hash === hash) return checkpoint.iteration;
  }
  return null;
}

export interface SavedAgent extends SavedConfig {
  base: BaseModel;
  adapter?: SavedAdapter;
  /** All weights, where they replace those of `base`. */
  tensors?: Tensors;
  /** How many iterations these weights were trained for. Null if no checkpoint has them. */
  iteration: number | null;
  /** What a user must be told, such as that the weights are untrained. */
  warnings: string[];
}

/**
 * The agent at the last checkpoint, or with `best` the one that did best in validation. `model` is
 * the base model's new place. Other base weights than the run's are refused.
 */
export async function readAgent(
  folder: RunFolder,
  best = false,
  options: BaseOptions = {},
): Promise<SavedAgent> {
  const saved = await folder.readConfig(), { model } = resolvePaths({ model: options.model });
  const own = folder.file(agentFolderName(saved.config));
  const isWhole = saved.config.weights === "all" && !best && await hasModel(own);
  const base = isWhole
    ? await openBaseModel(own, saved.config)
    : await readBase(folder, saved.config, { ...options, model });
  if (!await exists(own)) {
    throw new InputError(`${folder.path} holds no agent yet: resume its training first`);
  }
  if (!base) {
    throw new InputError(
      `the base model of ${folder.path} (base/ or pretrained.json) is gone. Put it back, or name a copy with --model`,
    );
  }
  const config = { ...saved.config, ...model && saved.config.model && { model } };
  const checkpoints = new Checkpoints(folder, base.architecture, config);
  const weights = await readTrained(folder, config, base, checkpoints, best);
  const warnings = best && weights.iteration ? [] : describeProgress(weights.iteration, config);
  return { ...saved, config, base, ...weights, warnings };
}

async function readTrained(
  folder: RunFolder,
  config: Config,
  { architecture }: BaseModel,
  checkpoints: Checkpoints,
  best: boolean,
): Promise<Pick<SavedAgent, "adapter" | "tensors" | "iteration">> {
  const isLora = config.weights === "lora";
  const iteration = best ? null : await findAgentIteration(folder, config, checkpoints);
  // A kill between the two writes leaves the saved agent one checkpoint behind.
  const isBehind = iteration !== null &&
    iteration < ((await checkpoints.describe("latest"))?.iteration ?? 0);
  if (best || isBehind) {
    const checkpoint = await checkpoints.read(best ? "best" : "latest");
    if (!checkpoint) throw new InputError(`${folder.path} has no checkpoint that was validated`);
    const { adapter: tensors, iteration } = checkpoint;
    return isLora ? { adapter: { ...config.lora, tensors }, iteration } : { tensors, iteration };
  }
  if (!isLora) return { iteration };
  const adapter = await loadAdapter(folder.file("adapter"), architecture);
  // LoRA's B matrices start at zero.
  const isUntrained = adapter.tensors.entries()
    .every(([name, { data }]) => !name.includes("lora_B") || data.every((value) => value === 0));
  return { adapter, iteration: iteration ?? (isUntrained ? 0 : null) };
}

function describeProgress(iteration: number | null, { iterations }: Config): string[] {
  if (iteration === null) {
    return ["no checkpoint has the saved weights, so their iteration is unknown"];
  }
  if (iteration >= iterations) return [];
  const state = iteration === 0 ? "untrained, from iteration 0" : `from iteration ${iteration}`;
  return [`the run has not finished: its agent is ${state} of ${iterations}`];
}

export async function agentToDevice(
  backend: Backend,
  { base, adapter, tensors }: SavedAgent,
  signal?: AbortSignal,
): Promise<Model> {
  const model = await baseModelToDevice(backend, base, { adapter, trainable: !!tensors, signal });
  if (tensors) model.decoder.weights.write(tensors);
  return model;
}
