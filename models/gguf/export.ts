/** Writes a trained model as one GGUF file, with its tokenizer and chat template. */

import { join } from "node:path";
import { InputError } from "../../util/errors.ts";
import { type MergeOptions, type MergeResult, tryFormats } from "../hf/export.ts";
import { changedValues, type Changes, type Values } from "../hf/merge.ts";
import { checkHeadCopy, type Pretrained } from "../hf/pretrained.ts";
import { elementCount } from "../parameters.ts";
import type { Sampling } from "../sampler.ts";
import type { ChatTokenizer } from "../tokenizers/chat.ts";
import { type GgufTensor, type Metadata, writeGgufFile } from "./file.ts";
import { describeArchitecture, listTensors } from "./model.ts";
import { encodeAs, roundToQ8, TENSOR_TYPES, type TensorType, typeFor } from "./tensor_types.ts";
import { describeTokenizer } from "./tokenizer.ts";

export const GGUF_FILE = "model.gguf";

/** The largest finite value in f16. */
const MAX_F16 = 65_504;

export interface GgufOptions extends Omit<MergeOptions, "f32"> {
  name: string;
  tokenizer: ChatTokenizer;
  /** What llama.cpp samples with unless it is told otherwise. */
  sampling: Sampling;
  /** The type of the matrices. By default f16 if that keeps the trained change, and otherwise f32. */
  type?: TensorType;
}

/** Writes `GGUF_FILE` into `folder`. */
export async function writeGguf(
  folder: string,
  source: Pretrained,
  changes: Changes,
  options: GgufOptions,
): Promise<MergeResult<TensorType>> {
  const { architecture } = source, values = changedValues(source, changes);
  const metadata = {
    ...describeArchitecture(architecture),
    "general.name": options.name,
    ...describeSampling(options.sampling),
    ...describeTokenizer(options.tokenizer, architecture.vocabulary),
  };
  await checkHeadCopy(source);
  const { dtype, errors } = await chooseType(join(folder, "trial"), source, changes, options);
  await writeGgufFile(join(folder, GGUF_FILE), {
    ...metadata,
    "general.file_type": TENSOR_TYPES[dtype].fileType,
    "general.quantization_version": 2,
  }, encodeTensors(source, values, dtype, options));
  return { dtype, errors };
}

/** llama.cpp would apply the temperature last, and drop unlikely tokens by a rule of its own. */
function describeSampling({ temperature, topK, topP }: Sampling): Metadata {
  return {
    "general.sampling.sequence": "temperature;top_k;top_p",
    "general.sampling.temp": { f32: temperature },
    "general.sampling.top_k": { i32: topK },
    "general.sampling.top_p": { f32: topP },
    "general.sampling.min_p": { f32: 0 },
  };
}

/** Measures a type's rounding on a copy in `scratch`. Q8_0's values are held in f16, which is much finer. */
async function chooseType(
  scratch: string,
  source: Pretrained,
  changes: Changes,
  { type, onProgress, ...options }: GgufOptions,
): Promise<MergeResult<TensorType>> {
  if (type === "f32") return { dtype: type, errors: {} };
  const tried = type ?? "f16", exact = changedValues(source, changes);
  const rounded: Values = async function* (name) {
    const isQuantized = typeFor(source.stored.get(name)!.shape, tried) === "q8_0";
    for await (const chunk of exact(name)) yield isQuantized ? roundToQ8(chunk) : chunk;
  };
  await Deno.mkdir(scratch);
  const { dtype, errors } = await tryFormats(
    scratch,
    { source, changes, values: rounded },
    ["f16"],
    {
      ...options,
      onProgress: (progress) => onProgress?.({ ...progress, dtype: tried }),
    },
  );
  await Deno.remove(scratch, { recursive: true });
  return {
    dtype: type ?? (dtype ? "f16" : "f32"),
    errors: errors.f16 === undefined ? {} : { [tried]: errors.f16 },
  };
}

function encodeTensors(
  { architecture }: Pretrained,
  allValues: Values,
  dtype: TensorType,
  { onProgress, signal }: GgufOptions,
): GgufTensor[] {
  const tensors = listTensors(architecture, allValues);
  const total = tensors.reduce((sum, { shape }) => sum + elementCount(shape), 0);
  let done = 0;
  return tensors.map(({ name, shape, values }) => {
    const type = typeFor(shape, dtype), limit = type === "f32" ? Number.MAX_VALUE : MAX_F16;
    async function* chunks(): AsyncGenerator<Uint8Array> {
      for await (const chunk of values()) {
        signal?.throwIfAborted();
        if (!chunk.every((value) => Math.abs(value) <= limit)) {
          throw new InputError(`${name} holds a value that is not finite in ${type}`);
        }
        yield encodeAs(chunk, type);
        onProgress?.({ phase: "write", dtype, done: done += chunk.length, total });
      }
    }
    return { name, shape, type, chunks };
  });
}
