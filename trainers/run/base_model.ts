/** The model that a run starts from: the built-in one, or a pretrained one from a folder or the hub. */

import { dirname, isAbsolute } from "node:path";
import type { Backend } from "../../kernels/backend.ts";
import type { Architecture } from "../../models/decoder/architecture.ts";
import { type BuiltinModel, hasModel, isBuiltinModel, loadModel } from "../../models/hf/builtin.ts";
import { fetchModel, type FetchOptions, isModelId } from "../../models/hf/hub.ts";
import type { SavedAdapter } from "../../models/hf/peft.ts";
import {
  openPretrained,
  type Pretrained,
  pretrainedToDevice,
  readModelConfig,
} from "../../models/hf/pretrained.ts";
import { adapterToDevice, type Model, modelToDevice } from "../../models/model.ts";
import { type ChatTokenizer, loadChatTokenizer } from "../../models/tokenizers/chat.ts";
import { InputError } from "../../util/errors.ts";
import { exists } from "../../util/fs.ts";

/** A pretrained model whose weights are still on disk. */
export interface PretrainedModel {
  kind: "pretrained";
  architecture: Architecture;
  tokenizer: ChatTokenizer;
  files: Pretrained;
  /** The commit, for a model from the hub. */
  revision?: string;
}

export type BaseModel = BuiltinModel | PretrainedModel;

/** Whether `model` is `OWNER/NAME[@REVISION]` and the working directory has no folder `OWNER`. */
export async function isOnHub(model: string): Promise<boolean> {
  const [id] = model.split("@");
  return id.includes("/") && isModelId(id) && !await exists(dirname(id));
}

export async function isPretrained(model: string): Promise<boolean> {
  return await isOnHub(model) || (await hasModel(model) && !await isBuiltinModel(model));
}

export interface OpenOptions
  extends Pick<FetchOptions, "revision" | "onProgress" | "onWarning" | "signal"> {
  thinking: boolean;
}

/** Opens a model. `model` is an absolute path, or else an id on the hub. */
export async function openBaseModel(model: string, options: OpenOptions): Promise<BaseModel> {
  const { thinking, onProgress, onWarning, signal } = options;
  if (isAbsolute(model)) {
    if (!await hasModel(model)) {
      throw new InputError(
        `${model} is not a model folder, as it has no config.json. Name a Hugging Face model as ` +
          "OWNER/NAME, a folder that holds one, or an earlier run's RUN/base",
      );
    }
    if (await isBuiltinModel(model)) return await loadModel(model);
    return await openChat(model, await openTokenizer(model, model, thinking));
  }
  const [id, named] = model.split(/@(.*)/s);
  let tokenizer!: ChatTokenizer;
  const { folder, revision } = await fetchModel(id, {
    revision: options.revision ?? named,
    onProgress,
    onWarning,
    signal,
    // Any fault in the config, the tokenizer or the chat template shows before the weights download.
    check: async (folder) => tokenizer = await openTokenizer(folder, id, thinking),
  });
  return { ...await openChat(folder, tokenizer), revision };
}

/** Loads a model's tokenizer and checks it against the config. Errors call the model `name`. */
async function openTokenizer(
  folder: string,
  name: string,
  thinking: boolean,
): Promise<ChatTokenizer> {
  const { architecture: { vocabulary }, endTokens } = await readModelConfig(folder, name);
  const tokenizer = await loadChatTokenizer(folder, { thinking, endTokens, name });
  if (tokenizer.size <= vocabulary) return tokenizer;
  throw new InputError(
    `${name}: the tokenizer has ${tokenizer.size} tokens, but vocab_size is ${vocabulary}`,
  );
}

async function openChat(folder: string, tokenizer: ChatTokenizer): Promise<PretrainedModel> {
  const files = await openPretrained(folder);
  return { kind: "pretrained", architecture: files.architecture, tokenizer, files };
}

export async function baseModelToDevice(
  backend: Backend,
  base: BaseModel,
  { adapter, ...options }: { adapter?: SavedAdapter; trainable?: boolean; signal?: AbortSignal } =
    {},
): Promise<Model> {
  if (base.kind === "builtin") return modelToDevice(backend, base, adapter);
  const decoder = await pretrainedToDevice(backend, base.files, options);
  return {
    decoder: decoder.withAdapter(adapter && adapterToDevice(backend, base.architecture, adapter)),
    tokenizer: base.tokenizer,
  };
}
