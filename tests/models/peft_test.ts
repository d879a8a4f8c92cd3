/** The model against transformers and PEFT, in one run of the judge: its imports are slow. */

import assert from "node:assert/strict";
import type { Backend } from "../../kernels/backend.ts";
import { findAdapter, openBackend } from "../../kernels/open.ts";
import { Scope } from "../../kernels/scope.ts";
import { loraShapes } from "../../models/decoder/architecture.ts";
import type { Decoder } from "../../models/decoder/decoder.ts";
import { Logits } from "../../models/decoder/head.ts";
import { loadAdapter, saveAdapter, type SavedAdapter, saveModel } from "../../models/hf/builtin.ts";
import { exportMerged } from "../../models/hf/export.ts";
import { openPretrained, pretrainedToDevice } from "../../models/hf/pretrained.ts";
import { imitate, LIKELIHOOD, type Score, type Target } from "../../models/loss.ts";
import { Parameters } from "../../models/parameters.ts";
import { Sampler } from "../../models/sampler.ts";
import { layOut, ROOT, TokenTree } from "../../models/tree.ts";
import { HAS_BF16 } from "../support/backends.ts";
import { assertClose, assertTensorsClose, largest } from "../support/close.ts";
import { temporaryFolder } from "../support/folders.ts";
import {
  adapter,
  architecture,
  base,
  CLIPPED,
  differentiate,
  forest,
  freshLogProbs,
  llama,
  PLAIN,
  tokenizer,
  tokensTo,
  writePretrained,
} from "../support/models.ts";
import { runOracle, testWithOracle } from "../support/oracle.ts";

interface Pass {
  scores: Record<keyof Score, number[]>;
  gradients: Record<string, number[]>;
}

interface Judged {
  logits: number[][];
  clipped: Pass;
  likelihood: Pass;
}

interface Verdict {
  ids: number[][];
  saved: Judged;
  made: Judged[];
  /** For each made model that is bf16. */
  rounded: ({ exact: Pass; bf16: Pass } | null)[];
  exported: number[][];
  real: {
    folder: string;
    prompt: number[];
    logits: number[];
    bf16Logits: number[];
    reply: number[];
  };
}

const TEXTS = ["K bets shows-Q +2", "  go\tnorth\n\na ", "never seen é 🙂 win", "k A -1-2", ""];
const { tree, targets } = forest();
/** Enough for the models that the judge makes, since the loss's branches are not theirs to test. */
const FEW_TARGETS = 12;

const SIZES = {
  vocab_size: 44,
  hidden_size: 32,
  intermediate_size: 40,
  num_hidden_layers: 2,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  rms_norm_eps: 1e-3,
  rope_parameters: { rope_type: "default", rope_theta: 100 },
  eos_token_id: 2,
};
// Of the four frequencies, one is kept, one blended and two slowed.
const LLAMA3_ROPE = {
  rope_type: "llama3",
  rope_theta: 100,
  factor: 8,
  low_freq_factor: 1,
  high_freq_factor: 4,
  original_max_position_embeddings: 32,
};
const EVERY_MODULE = { r: 3, lora_alpha: 5, target_modules: "all-linear" };
const MADE = {
  "tied Llama with rsLoRA on two modules": {
    config: { model_type: "llama", tie_word_embeddings: true, num_key_value_heads: 4 },
    dtype: "float32",
    lora: { r: 4, lora_alpha: 3, use_rslora: true, target_modules: ["q_proj", "v_proj"] },
  },
  "untied Llama 3 with every bias, in bf16 shards": {
    config: {
      model_type: "llama",
      attention_bias: true,
      mlp_bias: true,
      rope_parameters: LLAMA3_ROPE,
    },
    dtype: "bfloat16",
    shardSize: "20KB",
  },
  "tied Qwen2 in f16, with one layer adapted": {
    config: { model_type: "qwen2", tie_word_embeddings: true, num_key_value_heads: 1 },
    dtype: "float16",
    lora: { ...EVERY_MODULE, target_modules: ["k_proj", "up_proj"], layers_to_transform: [1] },
  },
  "untied Qwen3 with attention biases, in bf16": {
    config: { model_type: "qwen3", head_dim: 16, attention_bias: true, num_hidden_layers: 3 },
    dtype: "bfloat16",
  },
};

const REAL = {
  id: "HuggingFaceTB/SmolLM2-135M-Instruct",
  files: [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
  ],
  prompt: "Name a card game.",
  maxTokens: 6,
};

async function logitsAt(decoder: Decoder, tree: TokenTree, at: readonly number[]) {
  using stack = new DisposableStack(), scope = new Scope(decoder.backend);
  const nodes = tree.preorder(at), rows = tree.tokens.map((_, node) => nodes.indexOf(node));
  const { hidden } = await decoder.forward(stack, layOut(tree, nodes, rows), { keep: "nothing" });
  const choices = at.map((node) => ({ node }));
  const { policies } = new Logits(scope, decoder, hidden, at.map((node) => rows[node]), choices);
  return new Float32Array((await decoder.backend.read([policies.logits]))[0]);
}

function adapted(decoder: Decoder, { tensors, ...lora }: SavedAdapter) {
  const weights = new Parameters(decoder.backend, loraShapes(decoder.architecture, lora));
  return decoder.withAdapter({ ...lora, weights: weights.write(tensors) });
}

/** The judge has no gradient for the modules that its adapter leaves out. */
function assertAgrees(ours: Awaited<ReturnType<typeof differentiate>>, theirs: Pass) {
  for (const [key, values] of Object.entries(theirs.scores)) {
    assertClose(ours.scores.map((score) => score[key as keyof Score]), values, key);
  }
  const names = Object.keys(theirs.gradients);
  assertTensorsClose(
    new Map(names.map((name) => [name, ours.gradients.get(name)!])),
    new Map(
      names.map((name) => [name, { shape: [], data: new Float32Array(theirs.gradients[name]) }]),
    ),
  );
  return names.length;
}

async function assertMatches(
  backend: Backend,
  folders: { base: string; adapter: string },
  targets: Target[],
  theirs: Judged,
) {
  const pretrained = await openPretrained(folders.base);
  const frozen = await pretrainedToDevice(backend, pretrained);
  const decoder = adapted(frozen, await loadAdapter(folders.adapter, pretrained.architecture));
  const logits = await logitsAt(decoder, tree, targets.map(({ node }) => node));
  assertClose(logits, theirs.logits.flat(), "logits");

  const reference = await freshLogProbs(frozen, tree, targets, CLIPPED.temperature);
  const anchored = targets.map((target, i) => ({ ...target, referenceLogProb: reference[i] }));
  assertAgrees(await differentiate(decoder, { tree, targets: anchored }, CLIPPED), theirs.clipped);

  const trainable = await pretrainedToDevice(backend, pretrained, { trainable: true });
  const ours = await differentiate(trainable, { tree, targets: targets.map(imitate) }, {
    ...CLIPPED,
    ...LIKELIHOOD,
    recompute: true,
  });
  assert.equal(assertAgrees(ours, theirs.likelihood), ours.gradients.size);
}

const distance = (a: ArrayLike<number>, b: ArrayLike<number>) =>
  Math.sqrt(Array.from(a).reduce((sum, value, i) => sum + (value - b[i]) ** 2, 0));

/** Asserts that two of our results are no further apart than PyTorch's bf16 is from the exact one. */
function assertWithinBf16(
  label: string,
  ours: [ArrayLike<number>, ArrayLike<number>],
  theirs: [number[], number[]],
) {
  const [error, allowed] = [distance(...ours), distance(...theirs)];
  assert.ok(error <= allowed, `${label}: off by ${error}, and PyTorch's bf16 by ${allowed}`);
}

/** A whole tree, a cut one and the sampler's cache, each held to PyTorch's own error in bf16. */
async function assertRoundsNoWorse(
  backend: Backend,
  folders: { base: string; adapter: string },
  { exact, bf16 }: { exact: Pass; bf16: Pass },
) {
  const pretrained = await openPretrained(folders.base);
  const frozen = await pretrainedToDevice(backend, pretrained);
  const decoder = adapted(frozen, await loadAdapter(folders.adapter, pretrained.architecture));
  const names = Object.keys(exact.gradients), batch = { tree, targets: targets.map(imitate) };
  const [truth, theirs] = [exact, bf16].map(({ scores, gradients }) => (
    { logProbs: scores.logProb, gradient: names.flatMap((name) => gradients[name]) }
  ));
  const compute = async (maxTokens: number) => {
    const ours = await differentiate(decoder, batch, { ...LIKELIHOOD, maxTokens });
    const gradient = names.flatMap((name) => [...ours.gradients.get(name)!.data]);
    return { logProbs: ours.scores.map(({ logProb }) => logProb), gradient };
  };
  const whole = await compute(4096), cut = await compute(24);
  for (const key of ["logProbs", "gradient"] as const) {
    assertWithinBf16(key, [whole[key], truth[key]], [theirs[key], truth[key]]);
    assertWithinBf16(`${key} of a cut tree`, [cut[key], whole[key]], [theirs[key], truth[key]]);
  }

  using sampler = new Sampler(decoder, PLAIN);
  const node = sampler.tree.extend(ROOT, [1, 2, 3]), maxTokens = targets.length / 4;
  const requests = [0, 1, 2, 3].map((key) => ({ node, key, counter: 0, maxTokens }));
  const decisions = (await sampler.sample(requests)).flat();
  assertWithinBf16(
    "sampled logProbs",
    [
      decisions.map(({ logProb }) => logProb),
      await freshLogProbs(decoder, sampler.tree, decisions, 1),
    ],
    [theirs.logProbs, truth.logProbs],
  );
}

/** Exports of a tied and of an untied model, each with the log-probabilities that it should give. */
async function exportAll(file: (name: string) => string) {
  using backend = await openBackend({ backend: "cpu", threads: 1 });
  await writePretrained(file("llama"), llama, { format: "bf16", shards: 2 });
  const cases = [];
  for (const name of ["base", "llama"]) {
    const source = await openPretrained(file(name));
    const frozen = await pretrainedToDevice(backend, source);
    const logProbs = await freshLogProbs(adapted(frozen, adapter), tree, targets, 1);
    const unadapted = await freshLogProbs(frozen, tree, targets, 1);
    assert.ok(largest(logProbs.map((value, i) => value - unadapted[i])) > 0.1);
    await saveAdapter(file(`${name}-adapter`), source.architecture, adapter, {
      name: source.folder,
    });
    await exportMerged(source, { adapter }, file(`${name}-merged`), { f32: true });
    cases.push(
      { folder: file(`${name}-adapter`), isAdapter: true, logProbs },
      { folder: file(`${name}-merged`), isAdapter: false, logProbs },
    );
  }
  const measure = {
    prompts: [[1, 2, 3, 4]],
    openBackend: () => openBackend({ backend: "cpu", threads: 1 }),
  };
  const merged = await exportMerged(
    await openPretrained(file("llama")),
    { adapter },
    file("rounded"),
    { measure },
  );
  assert.notEqual(merged.dtype, "f32");
  const rounded = await pretrainedToDevice(backend, await openPretrained(file("rounded")));
  const logProbs = await freshLogProbs(rounded, tree, targets, 1);
  return [...cases, { folder: file("rounded"), isAdapter: false, logProbs }];
}

testWithOracle("transformers and PEFT agree with us", async (t) => {
  using folder = temporaryFolder();
  const saved = { base: folder.file("base"), adapter: folder.file("adapter"), texts: TEXTS };
  await saveModel(saved.base, base);
  await saveAdapter(saved.adapter, architecture, adapter);
  const exported = await exportAll(folder.file);
  const made = Object.entries(MADE).map(([name, { config, ...rest }], index) => ({
    name,
    base: folder.file(`made-${index}`),
    adapter: folder.file(`made-${index}-adapter`),
    config: { ...SIZES, ...config },
    lora: EVERY_MODULE,
    shardSize: "1GB",
    targets: FEW_TARGETS,
    ...rest,
  }));
  const verdict = await runOracle("peft_judge.py", {
    targets: targets.map((target) => ({ ...target, context: tokensTo(tree, target.node) })),
    objective: CLIPPED,
    saved,
    made,
    exported,
    real: REAL,
  }) as Verdict;

  await t.step("AutoTokenizer gives our ids", () => {
    assert.deepEqual(TEXTS.map((text) => tokenizer.encode(text)), verdict.ids);
  });

  await t.step("the targets reach every branch of the clipped loss", () => {
    const branches = targets.map(({ logProb, advantage }, index) => {
      const ratio = Math.exp(verdict.saved.clipped.scores.logProb[index] - logProb);
      const bounds = [1 - CLIPPED.clip, 1 + CLIPPED.clipHigh, CLIPPED.dualClip];
      return `${Math.sign(advantage)} ${bounds.filter((bound) => ratio > bound).length}`;
    });
    assert.equal(new Set(branches).size, 8);
  });

  await t.step("exported adapters and merged models give our log-probabilities", () => {
    exported.forEach(({ folder, logProbs }, i) =>
      assertClose(logProbs, verdict.exported[i], folder)
    );
  });

  const precision = HAS_BF16 ? "bf16" : "f32";
  await t.step(`bf16 models are as exact as in PyTorch's bf16 [cpu, ${precision}]`, async () => {
    using backend = await openBackend({ backend: "cpu", precision });
    assert.equal(verdict.rounded.filter(Boolean).length, 2);
    for (const [i, passes] of verdict.rounded.entries()) {
      if (passes) await assertRoundsNoWorse(backend, made[i], passes);
    }
    const { folder, prompt, logits, bf16Logits } = verdict.real;
    const decoder = await pretrainedToDevice(backend, await openPretrained(folder));
    const tree = new TokenTree(), ours = await logitsAt(decoder, tree, [tree.extend(ROOT, prompt)]);
    assertWithinBf16(`${REAL.id}'s logits`, [ours, logits], [bf16Logits, logits]);
  });

  for (const name of ["cpu", "webgpu"] as const) {
    const ignore = name === "webgpu" && !await findAdapter() && Deno.env.get("CI") !== "true";
    using backend = ignore ? undefined : await openBackend({ backend: name });
    const step = (title: string, test: (backend: Backend) => Promise<void>) =>
      t.step({ name: `${title} [${name}]`, ignore, fn: () => test(backend!) });

    await step(
      "the built-in model",
      (backend) => assertMatches(backend, saved, targets, verdict.saved),
    );
    for (const [i, folders] of made.entries()) {
      const few = targets.slice(0, FEW_TARGETS);
      await step(folders.name, (backend) => assertMatches(backend, folders, few, verdict.made[i]));
    }
    await step(`${REAL.id} gives the same logits and greedy reply`, async (backend) => {
      const { prompt, logits, reply } = verdict.real;
      const pretrained = await openPretrained(verdict.real.folder);
      const decoder = await pretrainedToDevice(backend, pretrained);
      using sampler = new Sampler(decoder, { ...PLAIN, topK: 1 });
      const node = sampler.tree.extend(ROOT, prompt);
      assertClose(await logitsAt(decoder, sampler.tree, [node]), logits, "logits");
      const [decisions] = await sampler.sample([
        { node, key: 0, counter: 0, maxTokens: REAL.maxTokens, stop: pretrained.endTokens },
      ]);
      assert.deepEqual(decisions.map(({ token }) => token), reply);
    });
  }
});
