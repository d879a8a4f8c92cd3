/** A run's base model and its trained weights, as files. */

import { rm } from "node:fs/promises";
import { isAbsolute, join } from "node:path";
import { z } from "npm:zod@4.6.7";
import type { Backend } from "../../kernels/backend.ts";
import { hasModel, loadModel, saveModel } from "../../models/hf/builtin.ts";
import { exportMerged } from "../../models/hf/export.ts";
import { loadAdapter, saveAdapter, type SavedAdapter } from "../../models/hf/peft.ts";
import type { Model } from "../../models/model.ts";
import type { Tensors } from "../../models/parameters.ts";
import { InputError } from "../../util/errors.ts";
import { exists, readJson, writeJson } from "../../util/fs.ts";
import type { Config } from "../config/schema.ts";
import {
  type BaseModel,
  baseModelToDevice,
  openBaseModel,
  type OpenOptions,
} from "./base_model.ts";
import { Checkpoints } from "./checkpoints.ts";
import type { RunFolder, SavedConfig } from "./folder.ts";

const PRETRAINED = "pretrained.json";
const DEMONSTRATIONS = "demonstrations.json";

const pretrainedSchema = z.object({ revision: z.string().optional() });
const demonstrationsSchema = z.object({ from: z.string() });

export function isPretrainedRun(folder: RunFolder): Promise<boolean> {
  return exists(folder.file(PRETRAINED));
}

/** Undefined until the run has made or chosen it. */
export async function readBase(
  folder: RunFolder,
  { model, thinking }: Config,
  options: Pick<OpenOptions, "onProgress" | "signal"> = {},
): Promise<BaseModel | undefined> {
  if (await hasModel(folder.file("base"))) return await loadModel(folder.file("base"));
  if (model === undefined || !await isPretrainedRun(folder)) return undefined;
  const { revision } = await readJson(pretrainedSchema, folder.file(PRETRAINED));
  return await openBaseModel(model, { ...options, thinking, revision });
}

/** The built-in model is copied into the run. A pretrained one stays where it is, at its commit. */
export async function writeBase(
  folder: RunFolder,
  base: BaseModel,
  demonstrations: string | null,
): Promise<void> {
  if (base.kind === "pretrained") {
    return await writeJson(folder.file(PRETRAINED), { revision: base.revision });
  }
  await Deno.mkdir(folder.file("base"), { recursive: true });
  if (demonstrations) {
    await writeJson(folder.file("base", DEMONSTRATIONS), { from: demonstrations });
  }
  await saveModel(folder.file("base"), base);
}

/** Where the demonstrations that a built-in model has learned from came from. */
export async function readDemonstrationSource(modelFolder: string): Promise<string | null> {
  const path = join(modelFolder, DEMONSTRATIONS);
  return await exists(path) ? (await readJson(demonstrationsSchema, path)).from : null;
}

/** A pretrained model's name as PEFT takes it: its folder, or its id without a revision. */
export function baseName({ model = "" }: Config): string {
  return isAbsolute(model) ? model : model.split("@")[0];
}

/** Saves trained weights where PEFT, transformers and `readAgent` find them. */
export async function writeAgent(
  folder: RunFolder,
  base: BaseModel,
  config: Config,
  tensors: Tensors,
): Promise<void> {
  if (config.weights === "lora") {
    const name = base.kind === "pretrained" ? baseName(config) : undefined;
    await saveAdapter(folder.file("adapter"), base.architecture, { ...config.lora, tensors }, name);
  } else if (base.kind === "pretrained") {
    const draft = folder.file("model.next"), model = folder.file("model");
    await rm(draft, { recursive: true, force: true });
    // In 16 bits, most of a small update would round away.
    await exportMerged(base.files, { tensors }, draft, { f32: true });
    if (!await exists(model)) return await Deno.rename(draft, model);
    await Deno.rename(join(draft, "model.safetensors"), join(model, "model.safetensors"));
    await rm(draft, { recursive: true });
  } else await saveModel(folder.file("model"), { ...base, tensors });
}

export interface SavedAgent extends SavedConfig {
  base: BaseModel;
  adapter?: SavedAdapter;
  /** All weights, where they replace those of `base`. */
  tensors?: Tensors;
}

/** The agent at the last checkpoint, or with `best` the one that did best in validation. */
export async function readAgent(folder: RunFolder, best = false): Promise<SavedAgent> {
  const saved = await folder.readConfig(), { config } = saved;
  const own = folder.file(config.weights === "all" ? "model" : "adapter");
  if (config.weights === "all" && !best && await hasModel(own)) {
    return { ...saved, base: await openBaseModel(own, config) };
  }
  const base = await readBase(folder, config);
  if (!base || !await exists(own)) {
    throw new InputError(`${folder.path} holds no agent yet: resume its training first`);
  }
  if (!best) return { ...saved, base, adapter: await loadAdapter(own, base.architecture) };
  const checkpoint = await new Checkpoints(folder.path, base.architecture, config).read("best");
  if (!checkpoint) throw new InputError(`${folder.path} has no checkpoint that was validated`);
  const tensors = checkpoint.adapter;
  return config.weights === "all"
    ? { ...saved, base, tensors }
    : { ...saved, base, adapter: { ...config.lora, tensors } };
}

export async function agentToDevice(
  backend: Backend,
  { base, adapter, tensors }: SavedAgent,
): Promise<Model> {
  const model = await baseModelToDevice(backend, base, { adapter, trainable: !!tensors });
  if (tensors) model.decoder.weights.write(tensors);
  return model;
}
