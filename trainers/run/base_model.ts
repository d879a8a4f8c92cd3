/** The model that a run starts from: the built-in one, or a pretrained one from a folder or the hub. */

import { dirname, isAbsolute, join } from "node:path";
import { z } from "npm:zod@4.6.7";
import type { Backend } from "../../kernels/backend.ts";
import type { Architecture } from "../../models/decoder/architecture.ts";
import { type BuiltinModel, hasModel, isBuiltinModel, loadModel } from "../../models/hf/builtin.ts";
import { parseConfig } from "../../models/hf/config.ts";
import { fetchModel, type FetchOptions, isModelId } from "../../models/hf/hub.ts";
import type { SavedAdapter } from "../../models/hf/peft.ts";
import { openPretrained, type Pretrained, pretrainedToDevice } from "../../models/hf/pretrained.ts";
import { adapterToDevice, type Model, modelToDevice } from "../../models/model.ts";
import { type ChatTokenizer, loadChatTokenizer } from "../../models/tokenizers/chat.ts";
import { InputError } from "../../util/errors.ts";
import { exists, readJson } from "../../util/fs.ts";

/** A pretrained model whose weights are still on disk. */
export interface PretrainedModel {
  kind: "pretrained";
  architecture: Architecture;
  tokenizer: ChatTokenizer;
  files: Pretrained;
  /** Its commit, if it came from the hub. */
  revision?: string;
}

export type BaseModel = BuiltinModel | PretrainedModel;

/** `OWNER/NAME[@REVISION]` is on the hub, unless the working directory has a folder `OWNER`. */
export async function isOnHub(model: string): Promise<boolean> {
  const [id] = model.split("@");
  return id.includes("/") && isModelId(id) && !await exists(dirname(id));
}

export async function isPretrained(model: string): Promise<boolean> {
  return await isOnHub(model) || (await hasModel(model) && !await isBuiltinModel(model));
}

export interface OpenOptions extends Pick<FetchOptions, "revision" | "onProgress" | "signal"> {
  thinking: boolean;
}

/** `model` is an absolute path, or else an id on the hub. */
export async function openBaseModel(model: string, options: OpenOptions): Promise<BaseModel> {
  const { thinking, onProgress, signal } = options;
  if (isAbsolute(model)) {
    if (!await hasModel(model)) {
      throw new InputError(
        `${model} is not a model folder, as it has no config.json. Name a Hugging Face model as ` +
          "OWNER/NAME, a folder that holds one, or an earlier run's RUN/base",
      );
    }
    return await isBuiltinModel(model) ? await loadModel(model) : await openChat(model, thinking);
  }
  const [id, named] = model.split(/@(.*)/s);
  const { folder, revision } = await fetchModel(id, {
    revision: options.revision ?? named,
    onProgress,
    signal,
    async check(folder: string): Promise<void> {
      parseConfig(await readJson(z.unknown(), join(folder, "config.json")), `${id}'s config.json`);
    },
  });
  return { ...await openChat(folder, thinking), revision };
}

async function openChat(folder: string, thinking: boolean): Promise<PretrainedModel> {
  const files = await openPretrained(folder), { architecture, endTokens } = files;
  const tokenizer = await loadChatTokenizer(folder, { thinking, endTokens });
  if (tokenizer.size > architecture.vocabulary) {
    throw new InputError(
      `${folder}: the tokenizer has ${tokenizer.size} tokens, but vocab_size is ${architecture.vocabulary}`,
    );
  }
  return { kind: "pretrained", architecture, tokenizer, files };
}

export async function baseModelToDevice(
  backend: Backend,
  base: BaseModel,
  { adapter, trainable }: { adapter?: SavedAdapter; trainable?: boolean } = {},
): Promise<Model> {
  if (base.kind === "builtin") return modelToDevice(backend, base, adapter);
  const decoder = await pretrainedToDevice(backend, base.files, { trainable });
  return {
    decoder: decoder.withAdapter(adapter && adapterToDevice(backend, base.architecture, adapter)),
    tokenizer: base.tokenizer,
  };
}
