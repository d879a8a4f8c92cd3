/** The names of the files in a Hugging Face model folder, and the index of its shards. */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { readJson } from "../../util/fs.ts";

export const CONFIG = "config.json";
export const TOKENIZER = "tokenizer.json";
export const GENERATION_CONFIG = "generation_config.json";
export const TOKENIZER_CONFIG = "tokenizer_config.json";
export const SPECIAL_TOKENS = "special_tokens_map.json";
export const ADDED_TOKENS = "added_tokens.json";
export const CHAT_TEMPLATE = "chat_template.jinja";
export const ADAPTER_CONFIG = "adapter_config.json";
export const WEIGHTS = "model.safetensors";
export const SHARD_INDEX = "model.safetensors.index.json";

/** The settings files that are read if a model has them. */
export const OPTIONAL_FILES: readonly string[] = [
  GENERATION_CONFIG,
  TOKENIZER_CONFIG,
  SPECIAL_TOKENS,
  ADDED_TOKENS,
  CHAT_TEMPLATE,
];

/** Every file from which a model is read, besides its safetensors files. */
export const MODEL_FILES: readonly string[] = [CONFIG, SHARD_INDEX, TOKENIZER, ...OPTIONAL_FILES];

const MAX_SHARDS = 1000;

const indexSchema = z.object({
  weight_map: z.record(
    z.string(),
    z.string().regex(/^[^/\\:\0]+\.safetensors$/, {
      error: ({ input }) => `${JSON.stringify(input)} is not a .safetensors file in this folder`,
    }),
  ),
});

/** Reads the name of the file that holds each tensor. */
export async function readShardIndex(path: string): Promise<Map<string, string>> {
  const index = new Map(Object.entries((await readJson(indexSchema, path)).weight_map));
  const { size } = new Set(index.values());
  if (size <= MAX_SHARDS) return index;
  throw new InputError(`${path} names ${size} shards, and the limit is ${MAX_SHARDS}`);
}
