/** Writes a trained model as a whole Hugging Face folder, a few rows at a time. */

import { rm } from "node:fs/promises";
import { join } from "node:path";
import { z } from "npm:zod@4.6.7";
import type { Backend, WeightFormat } from "../../kernels/backend.ts";
import { InputError } from "../../util/errors.ts";
import { readJson, writeJson } from "../../util/fs.ts";
import { fillFolder } from "../../util/output_folder.ts";
import { baseShapes, EMBEDDING } from "../decoder/architecture.ts";
import { Decoder } from "../decoder/decoder.ts";
import { adapterToDevice } from "../model.ts";
import { elementCount, Parameters } from "../parameters.ts";
import { copySideFiles } from "./chat_settings.ts";
import { allFinite, encode } from "./dtypes.ts";
import { CONFIG, WEIGHTS } from "./files.ts";
import { changedValues, type Changes, type Values } from "./merge.ts";
import {
  checkHeadCopy,
  openPretrained,
  type Pretrained,
  pretrainedToDevice,
} from "./pretrained.ts";
import { computeLogits, type Prompt, type PromptLogits, relativeError } from "./rounding.ts";
import { streamTensors } from "./safetensors.ts";

/** The largest share of the training's change in the logits that rounding may get wrong. */
export const MAX_ROUNDING_ERROR = 0.02;

/** The 16-bit formats to try for a source in each format. f16 has three more bits than bf16. */
const CANDIDATES: Record<WeightFormat, readonly WeightFormat[]> = {
  bf16: ["bf16", "f16"],
  f16: ["f16"],
  f32: [],
};

const TORCH_DTYPES = { bf16: "bfloat16", f16: "float16", f32: "float32" } as const;

/** A step of a merge: writing the weights in a format, or running the models to compare them. */
export interface MergeProgress {
  phase: "write" | "measure";
  dtype: WeightFormat | "q8_0";
  /** The number of weights written, or of models run. */
  done: number;
  total: number;
}

export interface MergeOptions {
  /** Whether to write f32 without trying a smaller format. */
  f32?: boolean;
  /** The prompts on which formats are compared, and how to open a backend. Without it, f32 is used. */
  measure?: { prompts: readonly Prompt[]; openBackend: () => Promise<Backend> };
  onProgress?: (progress: MergeProgress) => void;
  signal?: AbortSignal;
}

export interface MergeResult<Format extends string = WeightFormat> {
  dtype: Format;
  /** The relative error of the change in the logits, for each format that was measured. */
  errors: Partial<Record<Format, number>>;
}

/** A model to write: `values` are those of `source` with its `changes`. */
interface Merge {
  source: Pretrained;
  changes: Changes;
  values: Values;
}

/** A weight is too large for the format in which it is written. */
class OverflowError extends InputError {}

async function writeWeights(
  folder: string,
  { stored }: Pretrained,
  values: Values,
  format: WeightFormat,
  { onProgress, signal }: MergeOptions,
): Promise<void> {
  const total = stored.values().reduce((sum, { shape }) => sum + elementCount(shape), 0);
  let done = 0;
  async function* encodeTensor(name: string): AsyncGenerator<Uint8Array> {
    for await (const chunk of values(name)) {
      signal?.throwIfAborted();
      const bytes = encode(chunk, format);
      if (!allFinite(bytes, format)) {
        throw new OverflowError(`${name} holds a value that is not finite in ${format}`);
      }
      yield bytes;
      onProgress?.({ phase: "write", dtype: format, done: done += chunk.length, total });
    }
  }
  const tensors = Array.from(
    stored.values(),
    ({ name, shape }) => ({ name, shape, format, chunks: () => encodeTensor(name) }),
  );
  await streamTensors(join(folder, WEIGHTS), tensors);
}

/** Copies the source's config with another `dtype`, which is the type that transformers loads. */
async function writeConfig(
  folder: string,
  source: Pretrained,
  format: WeightFormat,
): Promise<void> {
  const config = await readJson(z.looseObject({}), join(source.folder, CONFIG));
  for (const field of ["dtype", "torch_dtype"]) {
    if (field in config) config[field] = TORCH_DTYPES[format];
  }
  await writeJson(join(folder, CONFIG), config);
}

/** Compares exported models with the trained model, whose logits it computes once. */
class Comparison {
  #reference?: { base: PromptLogits; trained: PromptLogits };

  constructor(
    private readonly backend: Backend,
    private readonly source: Pretrained,
    private readonly changes: Changes,
    private readonly prompts: readonly Prompt[],
    private readonly options: MergeOptions,
  ) {}

  /** Computes the relative error of the model in `folder`. */
  async measureError(folder: string, dtype: WeightFormat): Promise<number> {
    const { prompts, options: { onProgress, signal } } = this, total = this.#reference ? 1 : 3;
    let done = 0;
    const run = async (
      load: (stack: DisposableStack) => Promise<Decoder>,
    ): Promise<PromptLogits> => {
      onProgress?.({ phase: "measure", dtype, done, total });
      const logits = await computeLogits(load, prompts, signal);
      onProgress?.({ phase: "measure", dtype, done: ++done, total });
      return logits;
    };
    const { base, trained } = this.#reference ??= {
      trained: await run((stack) => this.#loadTrained(stack)),
      base: await run((stack) => this.#load(stack, this.source)),
    };
    const exported = await openPretrained(folder);
    return relativeError(base, trained, await run((stack) => this.#load(stack, exported)));
  }

  async #load(stack: DisposableStack, model: Pretrained): Promise<Decoder> {
    const decoder = await pretrainedToDevice(this.backend, model, { signal: this.options.signal });
    stack.use(decoder.base);
    return decoder;
  }

  async #loadTrained(stack: DisposableStack): Promise<Decoder> {
    const { backend, source, changes } = this, { architecture } = source;
    if ("tensors" in changes) {
      const weights = stack.use(new Parameters(backend, baseShapes(architecture)));
      return new Decoder(architecture, weights.write(changes.tensors));
    }
    const adapter = adapterToDevice(backend, architecture, changes.adapter);
    stack.use(adapter.weights);
    return (await this.#load(stack, source)).withAdapter(adapter);
  }
}

async function writeAs(
  folder: string,
  { source, values }: Merge,
  format: WeightFormat,
  options: MergeOptions,
): Promise<void> {
  // The previous candidate is removed first, so that the disk never has to hold two.
  await rm(join(folder, WEIGHTS), { force: true });
  await writeWeights(folder, source, values, format, options);
  await writeConfig(folder, source, format);
}

/**
 * Writes and measures each format in turn, until one keeps the change in the logits within
 * `MAX_ROUNDING_ERROR`. That one is left in `folder`, and is the result's `dtype`.
 */
export async function tryFormats(
  folder: string,
  merge: Merge,
  formats: readonly WeightFormat[],
  options: MergeOptions,
): Promise<Partial<MergeResult> & Pick<MergeResult, "errors">> {
  const { measure } = options, errors: MergeResult["errors"] = {};
  if (!measure || formats.length === 0) return { errors };
  using backend = await measure.openBackend();
  const comparison = new Comparison(backend, merge.source, merge.changes, measure.prompts, options);
  for (const dtype of formats) {
    try {
      await writeAs(folder, merge, dtype, options);
    } catch (error) {
      if (error instanceof OverflowError) continue;
      throw error;
    }
    try {
      errors[dtype] = await comparison.measureError(folder, dtype);
    } catch (error) {
      // A backend refuses a model that is too large for it. f32 is right without a measurement.
      if (error instanceof InputError) break;
      throw error;
    }
    if (errors[dtype] <= MAX_ROUNDING_ERROR) return { dtype, errors };
  }
  return { errors };
}

/** Writes a whole model into `folder`, in the source's format or the next finer one that keeps its change. */
export async function writeMerged(
  folder: string,
  source: Pretrained,
  changes: Changes,
  options: MergeOptions,
): Promise<MergeResult> {
  const merge = { source, changes, values: changedValues(source, changes) };
  await checkHeadCopy(source);
  await copySideFiles(source.folder, folder);
  const formats = options.f32 ? [] : CANDIDATES[source.stored.get(EMBEDDING)!.format];
  const { dtype, errors } = await tryFormats(folder, merge, formats, options);
  if (!dtype) await writeAs(folder, merge, "f32", options);
  return { dtype: dtype ?? "f32", errors };
}

/** Writes a whole model to `out`, or nothing. */
export function exportMerged(
  source: Pretrained,
  changes: Changes,
  out: string,
  options: MergeOptions,
): Promise<MergeResult> {
  return fillFolder(out, (folder) => writeMerged(folder, source, changes, options));
}
