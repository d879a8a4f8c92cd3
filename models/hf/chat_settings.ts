/** The files by which transformers reads and ends a chat as a run did. */

import { join } from "node:path";
import { z } from "npm:zod@4.6.7";
import { exists, readBytes, readJson, writeAtomically, writeJson } from "../../util/fs.ts";
import type { Sampling } from "../sampler.ts";
import type { ChatTokenizer } from "../tokenizers/chat.ts";
import * as files from "./files.ts";

/** The files that are copied as they are, where the source has them. */
const COPIED_FILES = [
  ...[files.TOKENIZER, ...files.OPTIONAL_FILES, "tokenizer.model", "vocab.json", "merges.txt"],
  ...["chat_template.json", "LICENSE", "LICENSE.txt", "NOTICE"],
];
const MAX_COPIED_BYTES = 2 ** 28;

/** Copies a model's tokenizer, generation settings and licence. */
export async function copySideFiles(from: string, to: string): Promise<void> {
  for (const file of COPIED_FILES) {
    const path = join(from, file);
    // `copyFile` would also copy the permissions of a read-only cache.
    if (await exists(path)) {
      await Deno.writeFile(join(to, file), await readBytes(path, MAX_COPIED_BYTES));
    }
  }
}

/** Puts a run's template, end tokens and sampling in place of those that were copied to `folder`. */
export async function writeChatSettings(
  folder: string,
  { definition, template, ends }: ChatTokenizer,
  { temperature, topK, topP }: Sampling,
): Promise<void> {
  const path = join(folder, files.TOKENIZER_CONFIG), own = join(folder, files.CHAT_TEMPLATE);
  await writeJson(path, {
    ...await exists(path) && await readJson(z.looseObject({}), path),
    // An adapter's folder has no config.json, by which transformers may have chosen the class.
    tokenizer_class: definition.className,
    chat_template: template.source,
  });
  if (await exists(own)) await writeAtomically(own, template.source);
  await writeJson(join(folder, files.GENERATION_CONFIG), {
    eos_token_id: ends,
    pad_token_id: ends[0],
    do_sample: true,
    temperature,
    top_k: topK,
    top_p: topP,
  });
}
