/** A Hugging Face folder of any size: checked from its headers, then streamed onto a backend. */

import { Buffer } from "node:buffer";
import { join } from "node:path";
import { z } from "npm:zod@4.6.7";
import type { Backend, DeviceArray, WeightFormat } from "../../kernels/backend.ts";
import { InputError } from "../../util/errors.ts";
import { exists, readJson } from "../../util/fs.ts";
import { type Architecture, baseShapes, EMBEDDING, UNTIED_HEAD } from "../decoder/architecture.ts";
import { Decoder } from "../decoder/decoder.ts";
import { FrozenWeights, groupStacks, Parameters } from "../parameters.ts";
import { generationSchema, parseConfig } from "./config.ts";
import { asBytes, decode } from "./dtypes.ts";
import {
  ADAPTER_CONFIG,
  CONFIG,
  GENERATION_CONFIG,
  readShardIndex,
  SHARD_INDEX,
  WEIGHTS,
} from "./files.ts";
import {
  checkShapes,
  CHUNK_VALUES,
  readChunks,
  readHeader,
  type StoredTensor,
} from "./safetensors.ts";

/** How many chunks are uploaded between waits for the device. WebGPU holds a copy of each till then. */
const CHUNKS_PER_WAIT = 8;

/** What a model's config files say. */
export interface ModelConfig {
  architecture: Architecture;
  /** Every token that config.json or generation_config.json says ends a reply. */
  endTokens: number[];
}

/** A model whose weights are still on disk. */
export interface Pretrained extends ModelConfig {
  folder: string;
  /** The format in which frozen matrices are kept in memory. */
  format: WeightFormat;
  /** Exactly the tensors of `baseShapes`. */
  stored: ReadonlyMap<string, StoredTensor>;
  /** The head, if the file holds one although it is tied. */
  headCopy?: StoredTensor;
}

async function readHeaders(folder: string): Promise<[Map<string, StoredTensor>, string]> {
  const single = join(folder, WEIGHTS), index = join(folder, SHARD_INDEX);
  if (await exists(single)) return [(await readHeader(single)).stored, single];
  if (!await exists(index)) {
    throw new InputError(
      `${folder} has neither ${WEIGHTS} nor ${SHARD_INDEX}: other weight formats are not supported`,
    );
  }
  const shardByTensor = await readShardIndex(index), stored = new Map<string, StoredTensor>();
  for (const shard of new Set(shardByTensor.values())) {
    for (const [name, tensor] of (await readHeader(join(folder, shard))).stored) {
      if (shardByTensor.get(name) !== shard) {
        throw new InputError(
          `${tensor.path} holds ${name}, which ${SHARD_INDEX} does not put there`,
        );
      }
      stored.set(name, tensor);
    }
  }
  for (const [name, shard] of shardByTensor) {
    if (!stored.has(name)) throw new InputError(`${join(folder, shard)} lacks the tensor ${name}`);
  }
  return [stored, index];
}

/** Chooses the matrices' own format if they share one that the kernels can read, and else f32. */
function chooseFormat(stored: Iterable<StoredTensor>): WeightFormat {
  const matrices = [...stored].filter(({ shape }) => shape.length > 1), { format } = matrices[0];
  return matrices.every((matrix) => matrix.format === format && matrix.shape[1] % 8 === 0)
    ? format
    : "f32";
}

/** Reads the config files, and refuses whatever we would misread. Errors call the model `name`. */
export async function readModelConfig(folder: string, name = folder): Promise<ModelConfig> {
  const configPath = join(name, CONFIG);
  const { architecture, endTokens } = parseConfig(
    await readJson(z.unknown(), join(folder, CONFIG)),
    configPath,
  );
  const generationPath = join(folder, GENERATION_CONFIG);
  const generation = await exists(generationPath)
    ? await readJson(generationSchema, generationPath)
    : {};
  const ends = [...new Set([generation.eos_token_id ?? [], endTokens].flat())];
  const stray = ends.find((token) => token >= architecture.vocabulary);
  if (stray !== undefined) {
    const path = endTokens.includes(stray) ? configPath : generationPath;
    throw new InputError(`${path}: eos_token_id ${stray} is not below vocab_size`);
  }
  return { architecture, endTokens: ends };
}

/** Reads the configs and the tensors' headers, and refuses whatever we would misread. */
export async function openPretrained(folder: string): Promise<Pretrained> {
  const { architecture, endTokens } = await readModelConfig(folder);
  if (await exists(join(folder, ADAPTER_CONFIG))) {
    throw new InputError(
      `${folder} holds a model and also an ${ADAPTER_CONFIG}, which transformers would apply to it: ` +
        "move the adapter's files to a folder of their own, and name that in the adapter setting",
    );
  }
  const [stored, path] = await readHeaders(folder), shapes = baseShapes(architecture);
  // Old checkpoints hold the rotary frequencies, which transformers also computes afresh.
  for (const name of stored.keys()) if (name.endsWith(".rotary_emb.inv_freq")) stored.delete(name);
  const headCopy = shapes.has(UNTIED_HEAD) ? undefined : stored.get(UNTIED_HEAD);
  if (headCopy) stored.delete(UNTIED_HEAD);
  checkShapes(stored, shapes, path);
  const format = chooseFormat(stored.values());
  return { folder, architecture, endTokens, format, stored, headCopy };
}

/** Refuses a head that differs from the embedding it is tied to: either could be the one meant. */
export async function checkHeadCopy({ stored, headCopy }: Pretrained): Promise<void> {
  if (!headCopy) return;
  const embedding = stored.get(EMBEDDING)!;
  const refusal = new InputError(
    `${headCopy.path}: ${UNTIED_HEAD} differs from the embedding, but tie_word_embeddings is true`,
  );
  if (`${headCopy.shape} ${headCopy.format}` !== `${embedding.shape} ${embedding.format}`) {
    throw refusal;
  }
  await using copy = readChunks(headCopy, new Uint8Array(4 * CHUNK_VALUES));
  for await (const chunk of readChunks(embedding, new Uint8Array(4 * CHUNK_VALUES))) {
    if (Buffer.compare(chunk, (await copy.next()).value) !== 0) throw refusal;
  }
}

/** Sends tensors to a backend through buffers of a fixed size. */
class Uploader {
  readonly #read = new Uint8Array(4 * CHUNK_VALUES);
  readonly #decoded = new Float32Array(CHUNK_VALUES);
  /** The next chunk. It is sent when full or at a stack's end, so that each chunk starts aligned. */
  readonly #outgoing = new Uint32Array(CHUNK_VALUES);
  #chunksSinceWait = 0;

  constructor(private readonly backend: Backend) {}

  /** Fills `target` with the tensors end to end, in their own format or as f32. */
  async fill(target: DeviceArray, tensors: StoredTensor[], format: WeightFormat): Promise<void> {
    const outgoing = asBytes(this.#outgoing);
    let sent = 0, held = 0;
    for (const tensor of tensors) {
      for await (let bytes of readChunks(tensor, this.#read)) {
        if (tensor.format !== format) bytes = asBytes(decode(bytes, tensor.format, this.#decoded));
        while (bytes.length > 0) {
          const part = bytes.subarray(0, outgoing.length - held);
          outgoing.set(part, held);
          held += part.length;
          bytes = bytes.subarray(part.length);
          if (held < outgoing.length && sent + held / 4 < target.length) continue;
          await this.#send(this.backend.view(target, sent, held / 4));
          sent += held / 4;
          held = 0;
        }
      }
    }
  }

  async #send(view: DeviceArray): Promise<void> {
    this.backend.write(view, this.#outgoing.subarray(0, view.length));
    this.#chunksSinceWait += view.length / CHUNK_VALUES;
    if (this.#chunksSinceWait < CHUNKS_PER_WAIT) return;
    this.#chunksSinceWait = 0;
    await this.backend.read([this.backend.view(view, 0, 1)]);
  }
}

/** Loads a model onto a backend. Frozen weights keep their format, and trainable ones are f32. */
export async function pretrainedToDevice(
  backend: Backend,
  pretrained: Pretrained,
  { trainable = false, signal }: { trainable?: boolean; signal?: AbortSignal } = {},
): Promise<Decoder> {
  await checkHeadCopy(pretrained);
  const { architecture, stored, format } = pretrained, shapes = baseShapes(architecture);
  using onFailure = new DisposableStack();
  const weights = onFailure.use(
    trainable ? new Parameters(backend, shapes) : new FrozenWeights(backend, shapes, format),
  );
  const uploader = new Uploader(backend);
  for (const [stack, { members, isMatrix }] of groupStacks(shapes)) {
    signal?.throwIfAborted();
    const tensors = members.map(({ name }) => stored.get(name)!);
    await uploader.fill(weights.get(stack), tensors, isMatrix ? weights.format : "f32");
  }
  onFailure.move();
  return new Decoder(architecture, weights);
}

export { isBuiltinModel } from "./builtin.ts";
