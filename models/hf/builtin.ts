/** The built-in model as a Hugging Face folder. It is small, and is read whole. */

import { join } from "node:path";
import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { exists, readJson, writeJson } from "../../util/fs.ts";
import { type Architecture, baseShapes } from "../decoder/architecture.ts";
import type { Tensors } from "../parameters.ts";
import { CONTROL_WORDS, END, START, UNKNOWN, WordTokenizer } from "../tokenizers/word.ts";
import { parseConfig, toHfConfig } from "./config.ts";
import { checkShapes, readHeader, readStored, writeTensors } from "./safetensors.ts";

export { loadAdapter, saveAdapter, type SavedAdapter } from "./peft.ts";

/** Larger than any word-level tokenizer that a run makes, and smaller than most pretrained ones. */
const MAX_WORDS_BYTES = 2 ** 22;

/** A model in host memory. */
export interface BuiltinModel {
  kind: "builtin";
  architecture: Architecture;
  tokenizer: WordTokenizer;
  tensors: Tensors;
}

const tokenizerSchema = z.object({
  model: z.object({
    type: z.literal("WordLevel", "only the built-in model's word-level tokenizer is supported"),
    // As a record it would lose the word "__proto__".
    vocab: z.preprocess(
      (vocab) => Object.entries(vocab ?? {}),
      z.array(z.tuple([z.string(), z.int().nonnegative()])),
    ),
  }),
});

export async function saveModel(
  folder: string,
  { architecture, tokenizer, tensors }: BuiltinModel,
): Promise<void> {
  await Deno.mkdir(folder, { recursive: true });
  await writeTensors(join(folder, "model.safetensors"), tensors);
  await writeJson(join(folder, "tokenizer.json"), tokenizer.json);
  await writeJson(join(folder, "tokenizer_config.json"), {
    tokenizer_class: "PreTrainedTokenizerFast",
    unk_token: CONTROL_WORDS[UNKNOWN],
    bos_token: CONTROL_WORDS[START],
    eos_token: CONTROL_WORDS[END],
  });
  // Written last: a folder that has it is whole.
  await writeJson(join(folder, "config.json"), {
    ...toHfConfig(architecture),
    bos_token_id: START,
    eos_token_id: END,
    torch_dtype: "float32",
  });
}

export function hasModel(folder: string): Promise<boolean> {
  return exists(join(folder, "config.json"));
}

/** Whether a folder holds a model with a word-level tokenizer, which `loadModel` reads. */
export async function isBuiltinModel(folder: string): Promise<boolean> {
  const path = join(folder, "tokenizer.json");
  if (!await exists(path) || (await Deno.stat(path)).size > MAX_WORDS_BYTES) return false;
  const kindSchema = z.object({ model: z.object({ type: z.string().optional() }) });
  return (await readJson(kindSchema, path)).model.type === "WordLevel";
}

export async function loadModel(folder: string): Promise<BuiltinModel> {
  if (!await hasModel(folder)) {
    throw new InputError(`${folder} is not a model folder: it has no config.json`);
  }
  const tokenizer = await loadTokenizer(join(folder, "tokenizer.json"));
  const configPath = join(folder, "config.json");
  const { architecture } = parseConfig(await readJson(z.unknown(), configPath), configPath);
  if (architecture.vocabulary !== tokenizer.words.length) {
    throw new InputError(
      `${folder}: vocab_size is ${architecture.vocabulary}, but the tokenizer has ${tokenizer.words.length} words`,
    );
  }
  const path = join(folder, "model.safetensors");
  const stored = checkShapes((await readHeader(path)).stored, baseShapes(architecture), path);
  return { kind: "builtin", architecture, tokenizer, tensors: await readStored(stored) };
}

async function loadTokenizer(path: string): Promise<WordTokenizer> {
  const { model } = await readJson(tokenizerSchema, path);
  const entries = model.vocab.sort((a, b) => a[1] - b[1]);
  if (
    entries.some(([, id], index) => id !== index) ||
    CONTROL_WORDS.some((word, id) => entries[id]?.[0] !== word)
  ) {
    throw new InputError(
      `${path}: ids must count from 0, starting with ${CONTROL_WORDS.join(" ")}`,
    );
  }
  return new WordTokenizer(entries.map(([word]) => word));
}
