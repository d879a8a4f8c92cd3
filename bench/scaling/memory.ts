/**
 * Checks the memory estimate against the process's measured peak, on each backend, and that the
 * backends agree. Each samples a little, takes a LoRA step and reads a checkpoint, in its own process.
 *
 *     deno run -A bench/scaling/memory.ts [--model DIR] [--tokens N] [--backends cpu,webgpu] [--threads N]
 *
 * The default model has Qwen3-4B's widths and vocabulary, and two layers of random weights: 1.2 GB in
 * a temporary folder. On a hardware adapter the measured peak leaves out the card's own memory.
 */

import { join } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import { openBackend } from "../../kernels/open.ts";
import { RandomStream } from "../../kernels/random.ts";
import {
  type Architecture,
  baseShapes,
  freshWeights,
  loraShapes,
} from "../../models/decoder/architecture.ts";
import { toHfConfig } from "../../models/hf/config.ts";
import { encode } from "../../models/hf/dtypes.ts";
import { openPretrained, pretrainedToDevice } from "../../models/hf/pretrained.ts";
import { streamTensors, type TensorSource } from "../../models/hf/safetensors.ts";
import { imitate, LIKELIHOOD } from "../../models/loss.ts";
import { planMemory } from "../../models/memory_plan.ts";
import { Optimizer } from "../../models/optimizer.ts";
import { elementCount, Parameters } from "../../models/parameters.ts";
import { Sampler } from "../../models/sampler.ts";
import { loadChatTokenizer } from "../../models/tokenizers/chat.ts";
import { ROOT } from "../../models/tree.ts";
import { Replica } from "../../trainers/workers/replica.ts";
import { score } from "../../trainers/workers/shards.ts";
import { writeJson } from "../../util/fs.ts";
import { endingOf } from "../support/ending.ts";
import { QWEN3_4B } from "../support/random_model.ts";

const QWEN3_4B_WIDTHS: Architecture = { ...QWEN3_4B, layers: 2 };
const LORA = { rank: 16, alpha: 32 };
const ROLLOUTS = 4;
const MAX_ESTIMATE_ERROR = 0.15;
const MAX_DISAGREEMENT = 1e-4;

interface Result {
  device: string;
  estimated: number;
  measured: number;
  estimatedArrays: number;
  measuredArrays: number;
  /** What the backends must agree on. */
  values: Record<string, number[]>;
}

/** Weights are runs of one pool of random numbers, from random starts: fresh ones would take minutes. */
async function writeRandomModel(folder: string, architecture: Architecture): Promise<void> {
  const random = new RandomStream(1), run = 2 ** 18 - 1;
  const pool = encode(new Float32Array(2 * run).map(() => 0.02 * random.normal()), "bf16");
  const sources = Array.from(baseShapes(architecture), ([name, shape]): TensorSource => ({
    name,
    shape,
    format: "bf16",
    *chunks() {
      if (shape.length === 1) return yield encode(new Float32Array(shape[0]).fill(1), "bf16");
      for (let left = elementCount(shape); left > 0; left -= run) {
        yield pool.subarray(2 * random.int(run)).subarray(0, 2 * Math.min(left, run));
      }
    },
  }));
  await streamTensors(join(folder, "model.safetensors"), sources);
  await writeJson(join(folder, "config.json"), toHfConfig(architecture));
}

/** A BPE tokenizer with as many tokens and merges as a real one. */
async function writeTokenizer(folder: string, vocabulary: number): Promise<void> {
  const letters = [..."abcdefghijklmnopqrstuvwxyzĠ"], words = [...letters], merges = [];
  for (let i = 0; words.length < vocabulary - 1; i++) {
    const pair = [words[Math.floor(i / letters.length)], letters[i % letters.length]];
    words.push(pair.join(""));
    merges.push(pair.join(" "));
  }
  const byteLevel = { type: "ByteLevel", add_prefix_space: false };
  await writeJson(join(folder, "tokenizer.json"), {
    added_tokens: [{ id: words.length, content: "<|end|>", special: true }],
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: { type: "BPE", vocab: Object.fromEntries(words.map((word, id) => [word, id])), merges },
  });
  await writeJson(join(folder, "tokenizer_config.json"), {
    chat_template: "{% for m in messages %}{{ m.role }} {{ m.content }}<|end|>{% endfor %}" +
      "{% if add_generation_prompt %}assistant {% endif %}",
  });
}

async function measure(
  folder: string,
  name: "cpu" | "webgpu",
  tokens: number,
  threads?: number,
): Promise<Result> {
  const pretrained = await openPretrained(folder), { architecture, format, endTokens } = pretrained;
  const tokenizer = await loadChatTokenizer(folder, { thinking: false, endTokens });
  using backend = await openBackend({ backend: name, threads });
  const branch = Math.ceil(tokens / (ROLLOUTS + 1));
  const plan = planMemory({
    architecture,
    format,
    backend,
    lora: LORA,
    contextTokens: 2 * branch + 2,
    treeTokens: tokens,
    minibatchTokens: tokens,
    maxTokens: 2 * tokens,
    budget: Infinity,
  });

  const shapes = loraShapes(architecture, LORA);
  const weights = new Parameters(backend, shapes).write(freshWeights(shapes, 2));
  const decoder = (await pretrainedToDevice(backend, pretrained)).withAdapter({ ...LORA, weights });
  const optimizer = new Optimizer(weights), random = new RandomStream(3);
  const text = () => Array.from({ length: branch }, () => random.int(architecture.vocabulary));
  const sampler = new Sampler(decoder, { temperature: 1, topK: 1, topP: 1 }, plan);
  const { tree } = sampler, shared = tree.extend(ROOT, text());
  const decisions = (await sampler.sample(Array.from({ length: ROLLOUTS }, (_, key) => (
    { node: tree.extend(shared, text()), key, counter: 0, maxTokens: 2, stop: tokenizer.ends }
  )))).flat();
  sampler[Symbol.dispose]();

  const replica = new Replica({ agent: { decoder, tokenizer, limits: plan } });
  const batch = { tree, targets: decisions.map(imitate), objective: LIKELIHOOD, groups: 1 };
  const { scores, gradient } = await score(replica, batch, "backward");
  const norm = await optimizer.step(gradient!, {
    learningRate: 1e-4,
    weightDecay: 0,
    maxGradNorm: 1,
  });
  const [{ mean }] = [await optimizer.state(), await weights.read()];
  return {
    device: backend.device,
    estimated: plan.bytes,
    measured: process.resourceUsage().maxRSS * 1024,
    estimatedArrays: plan.arrayBytes,
    measuredArrays: backend.usage.peakBytes,
    values: {
      sampled: decisions.map(({ logProb }) => logProb),
      scored: scores.map(({ logProb }) => logProb),
      norm: [norm],
      // After one step, the first moment is the clipped gradient over ten.
      gradient: [...mean.values()].flatMap(({ data }) => [...data.subarray(0, 256)]),
    },
  };
}

async function measureApart(folder: string, backend: string): Promise<Result> {
  const output = await new Deno.Command(Deno.execPath(), {
    args: ["run", "-A", import.meta.url, ...Deno.args, "--model", folder, "--child", backend],
    stderr: "inherit",
  }).output();
  if (!output.success) throw new Error(`the run on ${backend} ${endingOf(output)}`);
  return JSON.parse(new TextDecoder().decode(output.stdout));
}

/** Prints the results, and returns whether they are within their bounds. */
function report(results: readonly Result[]): boolean {
  const mb = (bytes: number): string => `${Math.round(bytes / 1e6)} MB`;
  let passed = true;
  for (const { device, estimated, measured, estimatedArrays, measuredArrays } of results) {
    const error = estimated / measured - 1;
    console.log(
      `${device}: estimated ${mb(estimated)}, measured ${mb(measured)} (${
        (100 * error).toFixed(1)
      }%); ` +
        `arrays alone ${mb(estimatedArrays)} and ${mb(measuredArrays)}`,
    );
    passed &&= Math.abs(error) <= MAX_ESTIMATE_ERROR;
  }
  for (const [name, ours] of Object.entries(results[1]?.values ?? {})) {
    const theirs = results[0].values[name];
    const largest = (values: number[]) => values.reduce((a, b) => Math.max(a, Math.abs(b)), 0);
    const gap = largest(theirs.map((value, i) => value - ours[i])) / largest(theirs);
    console.log(`${name}: the backends differ by ${gap.toExponential(1)} of the largest value`);
    passed &&= gap <= MAX_DISAGREEMENT;
  }
  return passed;
}

const { values: flags } = parseArgs({
  options: {
    model: { type: "string" },
    tokens: { type: "string", default: "40" },
    backends: { type: "string", default: "cpu,webgpu" },
    threads: { type: "string" },
    child: { type: "string" },
  },
});
if (flags.child) {
  const backend = flags.child === "cpu" ? "cpu" : "webgpu";
  const threads = flags.threads ? Number(flags.threads) : undefined;
  console.log(JSON.stringify(await measure(flags.model!, backend, Number(flags.tokens), threads)));
} else {
  const folder = flags.model ?? await Deno.makeTempDir(), results = [];
  try {
    if (!flags.model) {
      await writeRandomModel(folder, QWEN3_4B_WIDTHS);
      await writeTokenizer(folder, QWEN3_4B_WIDTHS.vocabulary);
    }
    for (const backend of flags.backends.split(",")) {
      results.push(await measureApart(folder, backend));
    }
  } finally {
    if (!flags.model) await Deno.remove(folder, { recursive: true });
  }
  if (!report(results)) Deno.exit(1);
}
