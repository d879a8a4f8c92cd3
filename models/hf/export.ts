/** Writes a trained model as a whole Hugging Face folder, a few rows at a time. */

import { rm } from "node:fs/promises";
import { join } from "node:path";
import { z } from "npm:zod@4.6.7";
import type { Backend, WeightFormat } from "../../kernels/backend.ts";
import { InputError } from "../../util/errors.ts";
import { exists, readBytes, readJson, writeJson } from "../../util/fs.ts";
import { fillFolder } from "../../util/output_folder.ts";
import {
  baseShapes,
  EMBEDDING,
  listLayers,
  listProjections,
  loraShapes,
} from "../decoder/architecture.ts";
import { Decoder } from "../decoder/decoder.ts";
import { adapterToDevice } from "../model.ts";
import { elementCount, Parameters, type Tensors } from "../parameters.ts";
import { allFinite, decode, encode } from "./dtypes.ts";
import { CONFIG, OPTIONAL_FILES, TOKENIZER, WEIGHTS } from "./files.ts";
import type { SavedAdapter } from "./peft.ts";
import {
  checkHeadCopy,
  openPretrained,
  type Pretrained,
  pretrainedToDevice,
} from "./pretrained.ts";
import { computeLogits, type Prompt, type PromptLogits, relativeError } from "./rounding.ts";
import { checkShapes, CHUNK_VALUES, readChunks, streamTensors } from "./safetensors.ts";

/** The files that are copied as they are, where the source has them. */
const COPIED_FILES = [
  ...[TOKENIZER, ...OPTIONAL_FILES, "tokenizer.model", "added_tokens.json", "vocab.json"],
  ...["merges.txt", "chat_template.json", "LICENSE", "LICENSE.txt", "NOTICE"],
];
const MAX_COPIED_BYTES = 2 ** 28;

/** The largest share of the training's change in the logits that rounding may get wrong. */
export const MAX_ROUNDING_ERROR = 0.02;

/** The 16-bit formats to try for a source in each format. f16 has three more bits than bf16. */
const CANDIDATES: Record<WeightFormat, readonly WeightFormat[]> = {
  bf16: ["bf16", "f16"],
  f16: ["f16"],
  f32: [],
};

const TORCH_DTYPES = { bf16: "bfloat16", f16: "float16", f32: "float32" } as const;

/** An adapter to merge into the source's weights, or weights to replace them. */
export type Changes = { adapter: SavedAdapter } | { tensors: Tensors };

/** A step of a merge: writing the weights in a format, or running the models to compare them. */
export interface MergeProgress {
  phase: "write" | "measure";
  dtype: WeightFormat;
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

export interface MergeResult {
  dtype: WeightFormat;
  /** The relative error of the change in the logits, for each 16-bit format that was measured. */
  errors: Partial<Record<WeightFormat, number>>;
}

/** A weight is too large for the format in which it is written. */
class OverflowError extends InputError {}

/** Gives a tensor's new values in order. Each chunk may overwrite the last. */
type Values = (name: string) => Iterable<Float32Array> | AsyncIterable<Float32Array>;

function replacedValues({ architecture }: Pretrained, tensors: Tensors): Values {
  checkShapes(tensors, baseShapes(architecture), "the trained model");
  return function* (name) {
    const { data } = tensors.get(name)!;
    for (let at = 0; at < data.length; at += CHUNK_VALUES) {
      yield data.subarray(at, at + CHUNK_VALUES);
    }
  };
}

function mergedValues({ architecture, stored }: Pretrained, adapter: SavedAdapter): Values {
  const { rank, alpha, tensors } = adapter;
  checkShapes(tensors, loraShapes(architecture, adapter), "the adapter");
  const projections = new Map(
    listLayers(architecture).flatMap(listProjections).map((member) => [member.weight, member]),
  );
  const longest = Math.max(CHUNK_VALUES, ...projections.values().map(({ inputs }) => inputs));
  const bytes = new Uint8Array(4 * longest), buffer = new Float32Array(longest);
  return async function* (name) {
    const tensor = stored.get(name)!, projection = projections.get(name);
    const wholeRows = longest - longest % (projection?.inputs ?? 1);
    let firstRow = 0;
    for await (const chunk of readChunks(tensor, bytes.subarray(0, 4 * wholeRows))) {
      const values = decode(chunk, tensor.format, buffer);
      if (projection) {
        const a = tensors.get(projection.loraA)!.data, b = tensors.get(projection.loraB)!.data;
        addProduct(values, b.subarray(firstRow * rank), a, rank, alpha / rank);
        firstRow += values.length / projection.inputs;
      }
      yield values;
    }
  };
}

/** Computes `rows += scale · b · a`, summed in f64 and rounded once. */
function addProduct(
  rows: Float32Array,
  b: Float32Array,
  a: Float32Array,
  rank: number,
  scale: number,
): void {
  const inputs = a.length / rank, sums = new Float64Array(inputs);
  for (let row = 0; row < rows.length / inputs; row++) {
    sums.set(rows.subarray(row * inputs, (row + 1) * inputs));
    for (let r = 0; r < rank; r++) {
      const factor = scale * b[row * rank + r], start = r * inputs;
      for (let i = 0; i < inputs; i++) sums[i] += factor * a[start + i];
    }
    rows.set(sums, row * inputs);
  }
}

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

/**
 * Writes a whole model to `out`, or nothing. Its format is the source's if that keeps the change in
 * the logits within `MAX_ROUNDING_ERROR`, and otherwise the next finer format that does.
 */
export async function exportMerged(
  source: Pretrained,
  changes: Changes,
  out: string,
  options: MergeOptions,
): Promise<MergeResult> {
  const values = "adapter" in changes
    ? mergedValues(source, changes.adapter)
    : replacedValues(source, changes.tensors);
  return await fillFolder(out, async (folder) => {
    await checkHeadCopy(source);
    for (const file of COPIED_FILES) {
      const path = join(source.folder, file);
      if (!await exists(path)) continue;
      // `copyFile` would also copy the permissions of a read-only cache.
      await Deno.writeFile(join(folder, file), await readBytes(path, MAX_COPIED_BYTES));
    }
    const write = async (format: WeightFormat): Promise<void> => {
      // The previous candidate is removed first, so that the disk never has to hold two.
      await rm(join(folder, WEIGHTS), { force: true });
      await writeWeights(folder, source, values, format, options);
      await writeConfig(folder, source, format);
    };

    const { f32, measure } = options, errors: MergeResult["errors"] = {};
    const candidates = f32 ? [] : CANDIDATES[source.stored.get(EMBEDDING)!.format];
    if (measure && candidates.length > 0) {
      using backend = await measure.openBackend();
      const comparison = new Comparison(backend, source, changes, measure.prompts, options);
      for (const dtype of candidates) {
        try {
          await write(dtype);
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
    }
    await write("f32");
    return { dtype: "f32", errors };
  });
}
