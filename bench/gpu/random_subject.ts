/** A chat model of any shape with random bf16 weights, made with no download. */

import { join } from "node:path";
import { tictactoe } from "../../envs/tictactoe/mod.ts";
import { type Backend, VIEW_ALIGNMENT } from "../../kernels/backend.ts";
import { RandomStream } from "../../kernels/random.ts";
import { type Architecture, baseShapes } from "../../models/decoder/architecture.ts";
import { Decoder } from "../../models/decoder/decoder.ts";
import { toHfConfig } from "../../models/hf/config.ts";
import { encode } from "../../models/hf/dtypes.ts";
import { WEIGHTS } from "../../models/hf/files.ts";
import { streamTensors } from "../../models/hf/safetensors.ts";
import { adapterToDevice } from "../../models/model.ts";
import { elementCount, FrozenWeights, groupStacks } from "../../models/parameters.ts";
import { loadChatTokenizer } from "../../models/tokenizers/chat.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import { playAtRandom } from "../../trainers/rollout/random_play.ts";
import type { PretrainedModel } from "../../trainers/run/base_model.ts";
import { writeJson } from "../../util/fs.ts";
import { randomAdapter, type Subject } from "../peers/subject.ts";

/** Weights repeat after this many values, as drawing billions would take minutes. It is a prime times 128. */
const PERIOD = 16_381 * 2 * VIEW_ALIGNMENT;
const DEVIATION = 0.02;

/** Qwen's way to split a text into the pieces that are tokenized. */
const SPLIT = "[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" +
  "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";
const [START, END] = ["<|im_start|>", "<|im_end|>"];
const TEMPLATE = `{% for m in messages %}${START}{{ m.role }}\n{{ m.content }}${END}\n` +
  `{% endfor %}{% if add_generation_prompt %}${START}assistant\n{% endif %}`;

/** Lists every string in a value, at any depth. */
function listStrings(value: unknown): string[] {
  if (typeof value === "string") return [value];
  return typeof value === "object" && value ? Object.values(value).flatMap(listStrings) : [];
}

/** Writes a tokenizer that has a token for each word of the game, as a real one would. */
async function writeTokenizer(folder: string): Promise<void> {
  let shifted = 256;
  const letters = Array.from({ length: 256 }, (_, byte) => {
    const isPrintable = (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
    return String.fromCodePoint(isPrintable ? byte : shifted++);
  });
  const config = { ...resolveConfig(tictactoe, {}, true), text: "full" as const };
  const played = await Promise.all([0, 1, 2, 3].map((key) => playAtRandom(tictactoe, config, key)));
  const pieces = listStrings([tictactoe.rules, played, "system", "user", "assistant"])
    .flatMap((text) => text.match(new RegExp(SPLIT, "gu")) ?? [])
    .map((piece) => Array.from(new TextEncoder().encode(piece), (byte) => letters[byte]).join(""));
  const words = [...new Set([...letters, ...pieces])];
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, use_regex: false };
  const split = { type: "Split", pattern: { Regex: SPLIT }, behavior: "Isolated", invert: false };
  const vocab = Object.fromEntries(words.map((word, id) => [word, id]));
  await writeJson(join(folder, "tokenizer.json"), {
    added_tokens: [START, END].map((content, n) => ({
      id: words.length + n,
      content,
      special: true,
    })),
    normalizer: null,
    pre_tokenizer: { type: "Sequence", pretokenizers: [split, byteLevel] },
    post_processor: null,
    decoder: byteLevel,
    model: { type: "BPE", vocab, merges: [], ignore_merges: true },
  });
  await writeJson(join(folder, "tokenizer_config.json"), {
    eos_token: END,
    chat_template: TEMPLATE,
  });
}

/** Returns a function that yields so many bf16 weights, in pieces. */
function randomWeights(): (count: number) => Generator<Uint8Array> {
  const random = new RandomStream(1);
  const bytes = encode(new Float32Array(PERIOD).map(() => DEVIATION * random.normal()), "bf16");
  return function* (count) {
    while (count > 0) {
      // Each piece has its own start, so that no two layers are equal.
      const skipped = 2 * VIEW_ALIGNMENT * random.int(1024);
      const length = Math.min(count, PERIOD - skipped);
      yield bytes.subarray(2 * skipped, 2 * (skipped + length));
      count -= length;
    }
  };
}

/** Writes the model as a Hugging Face folder, which PyTorch can load too. */
export async function writeRandomModel(folder: string, architecture: Architecture): Promise<void> {
  await writeTokenizer(folder);
  await writeJson(join(folder, "config.json"), toHfConfig(architecture));
  const draw = randomWeights();
  const tensors = Array.from(baseShapes(architecture), ([name, shape]) => {
    const count = elementCount(shape);
    const chunks = (): Iterable<Uint8Array> =>
      shape.length > 1 ? draw(count) : [encode(new Float32Array(count).fill(1), "bf16")];
    return { name, shape, format: "bf16" as const, chunks };
  });
  await streamTensors(join(folder, WEIGHTS), tensors);
}

/** Puts the model straight on a backend. Only its tokenizer is written to `folder`. */
export async function placeRandomSubject(
  backend: Backend,
  architecture: Architecture,
  folder: string,
): Promise<Subject> {
  await writeTokenizer(folder);
  const tokenizer = await loadChatTokenizer(folder, { thinking: false, endTokens: [] });
  const files = { folder, architecture, endTokens: [], format: "bf16" as const, stored: new Map() };
  const base: PretrainedModel = { kind: "pretrained", architecture, tokenizer, files };

  const shapes = baseShapes(architecture), weights = new FrozenWeights(backend, shapes, "bf16");
  const draw = randomWeights();
  for (const [name, { size, isMatrix }] of groupStacks(shapes)) {
    const array = weights.get(name);
    if (!isMatrix) {
      backend.write(array, new Float32Array(size).fill(1));
      continue;
    }
    let written = 0;
    for (const { buffer, byteOffset, length } of draw(size)) {
      const words = new Uint32Array(buffer, byteOffset, length / 4);
      backend.write(backend.view(array, written, words.length), words);
      written += words.length;
    }
    // WebGPU holds a copy of all that was written until the next read.
    await backend.read([]);
  }
  const adapter = randomAdapter(architecture);
  const decoder = new Decoder(
    architecture,
    weights,
    adapterToDevice(backend, architecture, adapter),
  );
  return { base, adapter, model: { decoder, tokenizer } };
}
