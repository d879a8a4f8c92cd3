/** The built-in model as a Hugging Face folder. It is small, and is read whole. */

import { join } from "node:path";
import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { exists, readJson, writeJson } from "../../util/fs.ts";
import { type Architecture, baseShapes } from "../decoder/architecture.ts";
import type { Tensors } from "../parameters.ts";
import { CONTROL_WORDS, END, PAD, START, WordTokenizer } from "../tokenizers/word.ts";
import { parseConfig, toHfConfig } from "./config.ts";
import { checkShapes, readHeader, readStored, writeTensors } from "./safetensors.ts";

export { loadAdapter, saveAdapter, type SavedAdapter } from "./peft.ts";

/** Larger than any tokenizer that a run makes, and smaller than most pretrained ones. */
const MAX_WORDS_BYTES = 2 ** 22;

/** A model in host memory. */
export interface BuiltinModel {
  kind: "builtin";
  architecture: Architecture;
  tokenizer: WordTokenizer;
  tensors: Tensors;
}

const tokenizerSchema = z.object({
  model: z.discriminatedUnion("type", [
    z.object({ type: z.literal("Unigram"), vocab: z.array(z.tuple([z.string(), z.number()])) }),
    z.object({
      type: z.literal("WordLevel"),
      // As a record it would lose the word "__proto__".
      vocab: z.preprocess(
        (vocab) => Object.entries(vocab ?? {}),
        z.array(z.tuple([z.string(), z.int().nonnegative()])),
      ).refine(
        (entries) => entries.map(([, id]) => id).sort((a, b) => a - b).every((id, at) => id === at),
        "ids must count from 0",
      ).transform((entries) => Object.fromEntries(entries)),
    }),
  ], "only the built-in model's own tokenizer is supported"),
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
    pad_token: tokenizer.words[PAD],
    bos_token: CONTROL_WORDS[START],
    eos_token: CONTROL_WORDS[END],
    // Text that spells a control token stays text.
    split_special_tokens: true,
    clean_up_tokenization_spaces: false,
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

/** Whether a folder holds a built-in model, which `loadModel` reads. */
export async function isBuiltinModel(folder: string): Promise<boolean> {
  const path = join(folder, "tokenizer.json");
  if (!await exists(path) || (await Deno.stat(path)).size > MAX_WORDS_BYTES) return false;
  const kindSchema = z.object({
    model: z.object({ type: z.string(), vocab: z.unknown() }).partial(),
  });
  const { type, vocab } = (await readJson(kindSchema, path)).model;
  return type === "WordLevel" || (Array.isArray(vocab) && vocab[END]?.[0] === CONTROL_WORDS[END]);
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
  const tokenizer = new WordTokenizer((await readJson(tokenizerSchema, path)).model);
  if (CONTROL_WORDS.every((word, id) => id === PAD || tokenizer.words[id] === word)) {
    return tokenizer;
  }
  throw new InputError(`${path}: its first tokens must be ${CONTROL_WORDS.join(" ")}`);
}
