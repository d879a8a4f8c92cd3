/** Writes a trained model as a whole Hugging Face folder, a few rows at a time. */

import { basename, dirname, join, resolve } from "node:path";
import { z } from "npm:zod@4.6.7";
import type { WeightFormat } from "../../kernels/backend.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { exists, readJson, writeJson } from "../../util/fs.ts";
import { baseShapes, listLayers, listProjections, loraShapes } from "../decoder/architecture.ts";
import type { Tensors } from "../parameters.ts";
import { allFinite, decode, encode } from "./dtypes.ts";
import type { SavedAdapter } from "./peft.ts";
import { checkHeadCopy, type Pretrained } from "./pretrained.ts";
import { checkShapes, CHUNK_VALUES, readChunks, streamTensors } from "./safetensors.ts";

/** Copied as they are, where the source has them. */
const COMPANIONS = [
  ...["generation_config.json", "tokenizer.json", "tokenizer_config.json", "tokenizer.model"],
  ...["special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"],
  ...["chat_template.jinja", "chat_template.json", "LICENSE", "LICENSE.txt", "NOTICE"],
];

/** An adapter to merge into the source's weights, or weights to replace them. */
export type Changes = { adapter: SavedAdapter } | { tensors: Tensors };

/** A tensor's new values in order. Each chunk may overwrite the last. */
type Values = (name: string) => Iterable<Float32Array> | AsyncIterable<Float32Array>;

function replaced({ architecture }: Pretrained, tensors: Tensors): Values {
  checkShapes(tensors, baseShapes(architecture), "the trained model");
  return function* (name) {
    const { data } = tensors.get(name)!;
    for (let at = 0; at < data.length; at += CHUNK_VALUES) {
      yield data.subarray(at, at + CHUNK_VALUES);
    }
  };
}

function merged({ architecture, stored }: Pretrained, adapter: SavedAdapter): Values {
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

/** `rows += scale · b · a`, summed in f64 and rounded once. */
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

async function* encoded(
  name: string,
  values: Values,
  format: WeightFormat,
): AsyncGenerator<Uint8Array> {
  for await (const chunk of values(name)) {
    const bytes = encode(chunk, format);
    if (!allFinite(bytes, format)) {
      throw new InputError(`${name} holds a value that is not finite in ${format}`);
    }
    yield bytes;
  }
}

/** A new folder beside `out`, which must be absent or empty. */
async function draftFor(out: string): Promise<string> {
  try {
    if (await exists(out) && (await Array.fromAsync(Deno.readDir(out))).length > 0) {
      throw new Error("it is not empty");
    }
    const parent = dirname(resolve(out));
    const draft = join(
      parent,
      `${basename(resolve(out))}.partial-${crypto.randomUUID().slice(0, 8)}`,
    );
    await Deno.mkdir(draft, { recursive: true });
    return draft;
  } catch (error) {
    throw new InputError(`cannot export to ${out}: ${messageOf(error)}`);
  }
}

/**
 * Writes `out` whole or not at all. Each tensor keeps the source's format unless `f32` is set:
 * 16 bits round away changes below about 0.4% (bf16) or 0.05% (f16) of a weight.
 */
export async function exportMerged(
  source: Pretrained,
  changes: Changes,
  out: string,
  { f32 = false }: { f32?: boolean } = {},
): Promise<void> {
  const values = "adapter" in changes
    ? merged(source, changes.adapter)
    : replaced(source, changes.tensors);
  const draft = await draftFor(out);
  try {
    await checkHeadCopy(source);
    const tensors = Array.from(source.stored.values(), ({ name, shape, format: own }) => {
      const format = f32 ? "f32" : own;
      return { name, shape, format, chunks: () => encoded(name, values, format) };
    });
    await streamTensors(join(draft, "model.safetensors"), tensors);
    for (const file of COMPANIONS) {
      const path = join(source.folder, file);
      if (await exists(path)) {
        await Deno.writeFile(join(draft, file), (await Deno.open(path)).readable);
      }
    }
    const config = await readJson(z.looseObject({}), join(source.folder, "config.json"));
    for (const field of ["dtype", "torch_dtype"]) {
      if (f32 && field in config) config[field] = "float32";
    }
    await writeJson(join(draft, "config.json"), config);
    if (await exists(out)) await Deno.remove(out);
    await Deno.rename(draft, out);
  } catch (error) {
    await Deno.remove(draft, { recursive: true });
    throw error;
  }
}
