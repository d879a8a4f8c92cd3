/** Hashes that tell one set of weights from another. A file is sampled, so its size hardly matters. */

import { BYTES_PER_VALUE } from "../../models/hf/dtypes.ts";
import { readHeader, type StoredTensor } from "../../models/hf/safetensors.ts";
import { elementCount } from "../../models/parameters.ts";
import { hashJson, hashSample, sha256 } from "../../util/hash.ts";
import type { BaseModel } from "./base_model.ts";

function hashStored(stored: ReadonlyMap<string, StoredTensor>, prefix = ""): string {
  const names = [...stored.keys()].filter((name) => name.startsWith(prefix)).sort();
  return hashJson(names.map((name) => {
    const { path, start, shape, format } = stored.get(name)!;
    const bytes = elementCount(shape) * BYTES_PER_VALUE[format];
    return [name.slice(prefix.length), shape, hashSample(path, start, bytes)];
  }));
}

/** Hashes the tensors of a safetensors file whose names start with `prefix`, as if they did not. */
export async function hashTensorFile(path: string, prefix = ""): Promise<string> {
  return hashStored((await readHeader(path)).stored, prefix);
}

export function hashBaseModel(base: BaseModel): string {
  if (base.kind === "pretrained") return hashStored(base.files.stored);
  const names = [...base.tensors.keys()].sort();
  const tensors = names.map((name) => base.tensors.get(name)!.data);
  return sha256([JSON.stringify([base.tokenizer.words, names]), ...tensors]);
}
