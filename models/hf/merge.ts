/** Computes a trained model's weights from its base and its changes, a few rows at a time. */

import { baseShapes, listLayers, listProjections, loraShapes } from "../decoder/architecture.ts";
import type { Tensors } from "../parameters.ts";
import { decode } from "./dtypes.ts";
import type { SavedAdapter } from "./peft.ts";
import type { Pretrained } from "./pretrained.ts";
import { checkShapes, CHUNK_VALUES, readChunks } from "./safetensors.ts";

/** An adapter to merge into the source's weights, or weights to replace them. */
export type Changes = { adapter: SavedAdapter } | { tensors: Tensors };

/** Gives a tensor's new values in order. Each chunk may overwrite the last. */
export type Values = (name: string) => Iterable<Float32Array> | AsyncIterable<Float32Array>;

export function changedValues(source: Pretrained, changes: Changes): Values {
  return "adapter" in changes
    ? mergedValues(source, changes.adapter)
    : replacedValues(source, changes.tensors);
}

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
