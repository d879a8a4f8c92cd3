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
import { bytesOf, decode } from "./dtypes.ts";
import {
  checkShapes,
  CHUNK_VALUES,
  readChunks,
  readHeader,
  type StoredTensor,
} from "./safetensors.ts";

const INDEX = "model.safetensors.index.json";
const MAX_SHARDS = 1000;
/** WebGPU holds a copy of every upload until the device is next waited for. */
const CHUNKS_PER_WAIT = 8;

const indexSchema = z.object({
  weight_map: z.record(
    z.string(),
    z.string().regex(/^[^/\\:\0]+\.safetensors$/, {
      error: ({ input }) => `${JSON.stringify(input)} is not a .safetensors file in this folder`,
    }),
  ),
});

/** A model whose weights are still on disk. */
export interface Pretrained {
  folder: string;
  architecture: Architecture;
  /** Every token that config.json or generation_config.json says ends a reply. */
  endTokens: number[];
  /** How its matrices are kept in memory when frozen. */
  format: WeightFormat;
  /** Exactly the tensors of `baseShapes`. */
  stored: ReadonlyMap<string, StoredTensor>;
  /** The head, if the file holds one although it is tied. */
  headCopy?: StoredTensor;
}

async function readHeaders(folder: string): Promise<[Map<string, StoredTensor>, string]> {
  const single = join(folder, "model.safetensors"), index = join(folder, INDEX);
  if (await exists(single)) return [(await readHeader(single)).stored, single];
  if (!await exists(index)) {
    throw new InputError(
      `${folder} has neither model.safetensors nor ${INDEX}: other weight formats are not supported`,
    );
  }
  const shardOf = new Map(Object.entries((await readJson(indexSchema, index)).weight_map));
  const shards = new Set(shardOf.values()), stored = new Map<string, StoredTensor>();
  if (shards.size > MAX_SHARDS) {
    throw new InputError(`${index} names ${shards.size} shards, and the limit is ${MAX_SHARDS}`);
  }
  for (const shard of shards) {
    for (const [name, tensor] of (await readHeader(join(folder, shard))).stored) {
      if (shardOf.get(name) !== shard) {
        throw new InputError(`${tensor.path} holds ${name}, which ${INDEX} does not put there`);
      }
      stored.set(name, tensor);
    }
  }
  for (const [name, shard] of shardOf) {
    if (!stored.has(name)) throw new InputError(`${join(folder, shard)} lacks the tensor ${name}`);
  }
  return [stored, index];
}

/** The matrices' own format if they share one that the kernels can read at their widths. */
function formatOf(stored: Iterable<StoredTensor>): WeightFormat {
  const matrices = [...stored].filter(({ shape }) => shape.length > 1), { format } = matrices[0];
  return matrices.every((matrix) => matrix.format === format && matrix.shape[1] % 8 === 0)
    ? format
    : "f32";
}

/** Reads the configs and the tensors' headers, and refuses whatever we would misread. */
export async function openPretrained(folder: string): Promise<Pretrained> {
  const configPath = join(folder, "config.json");
  const { architecture, endTokens } = parseConfig(
    await readJson(z.unknown(), configPath),
    configPath,
  );
  const generationPath = join(folder, "generation_config.json");
  const generation = await exists(generationPath)
    ? await readJson(generationSchema, generationPath)
    : {};
  const ends = [...new Set([generation.eos_token_id ?? [], endTokens].flat())];
  const stray = ends.find((token) => token >= architecture.vocabulary);
  if (stray !== undefined) {
    const path = endTokens.includes(stray) ? configPath : generationPath;
    throw new InputError(`${path}: eos_token_id ${stray} is not below vocab_size`);
  }

  const [stored, path] = await readHeaders(folder), shapes = baseShapes(architecture);
  // Old checkpoints hold the rotary frequencies, which transformers also computes afresh.
  for (const name of stored.keys()) if (name.endsWith(".rotary_emb.inv_freq")) stored.delete(name);
  const headCopy = shapes.has(UNTIED_HEAD) ? undefined : stored.get(UNTIED_HEAD);
  if (headCopy) stored.delete(UNTIED_HEAD);
  checkShapes(stored, shapes, path);
  const format = formatOf(stored.values());
  return { folder, architecture, endTokens: ends, format, stored, headCopy };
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
  /** Only whole ones are sent until a stack ends, so that each starts where a view can. */
  readonly #outgoing = new Uint32Array(CHUNK_VALUES);
  #unwaited = 0;

  constructor(private readonly backend: Backend) {}

  /** Fills `target` with the tensors end to end, in their own format or as f32. */
  async fill(target: DeviceArray, tensors: StoredTensor[], format: WeightFormat): Promise<void> {
    const outgoing = bytesOf(this.#outgoing);
    let sent = 0, held = 0;
    for (const tensor of tensors) {
      for await (let bytes of readChunks(tensor, this.#read)) {
        if (tensor.format !== format) bytes = bytesOf(decode(bytes, tensor.format, this.#decoded));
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
    this.#unwaited += view.length / CHUNK_VALUES;
    if (this.#unwaited < CHUNKS_PER_WAIT) return;
    this.#unwaited = 0;
    await this.backend.read([this.backend.view(view, 0, 1)]);
  }
}

/** Frozen weights keep their format. Trainable ones are f32, and are the decoder's `weights`. */
export async function pretrainedToDevice(
  backend: Backend,
  pretrained: Pretrained,
  { trainable = false }: { trainable?: boolean } = {},
): Promise<Decoder> {
  await checkHeadCopy(pretrained);
  const { architecture, stored, format } = pretrained, shapes = baseShapes(architecture);
  using unlessPlaced = new DisposableStack();
  const weights = unlessPlaced.use(
    trainable ? new Parameters(backend, shapes) : new FrozenWeights(backend, shapes, format),
  );
  const uploader = new Uploader(backend);
  for (const [stack, { members, isMatrix }] of groupStacks(shapes)) {
    const tensors = members.map(({ name }) => stored.get(name)!);
    await uploader.fill(weights.get(stack), tensors, isMatrix ? weights.format : "f32");
  }
  unlessPlaced.move();
  return new Decoder(architecture, weights);
}

export { isBuiltinModel } from "./builtin.ts";
