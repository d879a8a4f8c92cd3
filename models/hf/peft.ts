/** LoRA adapters as PEFT folders. */

import { join } from "node:path";
import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { readJson, writeJson } from "../../util/fs.ts";
import {
  type Architecture,
  freshWeights,
  listLayers,
  listProjections,
  type LoraShape,
  loraShapes,
  type Projection,
} from "../decoder/architecture.ts";
import type { Tensors } from "../parameters.ts";
import { isUnset, only } from "./config.ts";
import { ADAPTER_CONFIG } from "./files.ts";
import { checkShapes, readHeader, readStored, writeTensors } from "./safetensors.ts";

/** An adapter in host memory. */
export interface SavedAdapter extends LoraShape {
  tensors: Tensors;
}

const MAX_RANK = 1024;

/** Fields that say where an adapter came from or how it was trained, or that its tensors show. */
const HARMLESS = new Set([
  ...["base_model_name_or_path", "revision", "auto_mapping", "peft_version", "inference_mode"],
  ...["lora_dropout", "eva_config", "megatron_core", "qalora_group_size", "runtime_config"],
  ...["layers_pattern", "ensure_weight_tying"],
]);

const adapterSchema = z.looseObject({
  peft_type: only("LORA"),
  task_type: only("CAUSAL_LM").nullish(),
  r: z.int().positive().max(MAX_RANK),
  lora_alpha: z.number().positive(),
  use_rslora: z.boolean().nullish(),
  bias: only("none").optional(),
  // The other initializations change the base weights too.
  init_lora_weights: only(true, false, "gaussian", "eva", "orthogonal").optional(),
  target_modules: z.union([z.string(), z.array(z.string())]).nullish(),
  exclude_modules: z.unknown().optional(),
  layers_to_transform: z.unknown().optional(),
});

/** Where PEFT's Auto classes find an adapter's model. */
export interface BaseReference {
  /** An id on the hub, or a folder. */
  name: string;
  /** The commit, for a model on the hub. */
  revision?: string;
}

export async function saveAdapter(
  folder: string,
  architecture: Architecture,
  { rank, alpha, tensors }: SavedAdapter,
  base?: BaseReference,
): Promise<void> {
  await Deno.mkdir(folder, { recursive: true });
  await writeTensors(join(folder, "adapter_model.safetensors"), tensors);
  await writeJson(join(folder, ADAPTER_CONFIG), {
    peft_type: "LORA",
    task_type: "CAUSAL_LM",
    base_model_name_or_path: base?.name,
    revision: base?.revision,
    r: rank,
    lora_alpha: alpha,
    lora_dropout: 0,
    bias: "none",
    target_modules: listProjections(listLayers(architecture)[0]).map(({ path }) =>
      path.split(".").at(-1)
    ),
  });
}

async function readAdapterConfig(
  folder: string,
): Promise<{ config: z.infer<typeof adapterSchema>; shape: LoraShape }> {
  const configPath = join(folder, ADAPTER_CONFIG);
  const config = await readJson(adapterSchema, configPath);
  const unknown = Object.keys(config).filter((field) =>
    !Object.hasOwn(adapterSchema.shape, field) && !HARMLESS.has(field) && !isUnset(config[field])
  );
  if (unknown.length > 0) {
    throw new InputError(
      `${configPath}: ${
        unknown.slice(0, 5).join(", ")
      } is not supported, only plain LoRA and rsLoRA`,
    );
  }
  // rsLoRA divides alpha by the root of the rank, and plain LoRA by the rank.
  const rank = config.r, alpha = config.lora_alpha * (config.use_rslora ? Math.sqrt(rank) : 1);
  return { config, shape: { rank, alpha } };
}

/** Reads an adapter's rank, and the alpha that gives plain LoRA the same scale. */
export async function readLoraShape(folder: string): Promise<LoraShape> {
  return (await readAdapterConfig(folder)).shape;
}

/** Reads an adapter. Projections that it lacks get fresh tensors from `key`, which change nothing. */
export async function loadAdapter(
  folder: string,
  architecture: Architecture,
  key = 0,
): Promise<SavedAdapter> {
  const { config, shape: { rank, alpha } } = await readAdapterConfig(folder);
  const path = join(folder, "adapter_model.safetensors");
  const { stored } = await readHeader(path);
  if (stored.size === 0) throw new InputError(`${path} holds no tensors`);
  // A plain list of modules says which tensors must be there. Otherwise the file's tensors decide.
  const { target_modules: targets, exclude_modules, layers_to_transform } = config;
  const isListed = Array.isArray(targets) &&
    [exclude_modules, layers_to_transform].every(isUnset);
  const isAdapted = ({ path, loraA, loraB }: Projection): boolean =>
    isListed
      ? targets.some((target) => `.${path}`.endsWith(`.${target}`))
      : stored.has(loraA) || stored.has(loraB);
  const adapted = new Set(
    listLayers(architecture).flatMap(listProjections).filter(isAdapted)
      .flatMap(({ loraA, loraB }) => [loraA, loraB]),
  );
  const shapes = [...loraShapes(architecture, { rank, alpha })];
  checkShapes(stored, new Map(shapes.filter(([name]) => adapted.has(name))), path);
  const fresh = freshWeights(new Map(shapes.filter(([name]) => !adapted.has(name))), key);
  return { rank, alpha, tensors: new Map([...await readStored(stored), ...fresh]) };
}
