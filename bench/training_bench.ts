/** Times prefill, decoding, the update and a whole iteration on both backends. Needs no permissions. */

import type { Backend } from "../kernels/backend.ts";
import { Optimizer } from "../models/optimizer.ts";
import { Sampler } from "../models/sampler.ts";
import { TokenTree } from "../models/tree.ts";
import { benchOnBackends, timeCalls } from "./support/backends.ts";
import { defaultTrainer } from "./support/default_trainer.ts";
import {
  BUILT_IN,
  growBranches,
  randomDecoder,
  SMOLLM2_SLICE,
  updateOn,
} from "./support/random_model.ts";

const MODELS = [
  { model: "built-in", architecture: BUILT_IN, format: "f32" },
  { model: "2 layers of SmolLM2-135M", architecture: SMOLLM2_SLICE, format: "bf16" },
] as const;
const TREE = { opening: 128, branches: 8, length: 48 };
const TOKENS = TREE.opening + TREE.branches * TREE.length;
const REPLY = 16;
const SAMPLING = { temperature: 1, topK: 0, topP: 1 };

/** Makes a value for each backend at its first use, so that a filtered run makes only its own. */
function lazily<T>(make: (backend: Backend) => T): (backend: Backend) => T {
  const made = new Map<Backend, T>();
  return (backend) => made.get(backend) ?? made.set(backend, make(backend)).get(backend)!;
}

for (const { model, architecture, format } of MODELS) {
  const decoderOn = lazily((backend) => randomDecoder(backend, architecture, format));
  const ask = (sampler: Sampler, nodes: number[], maxTokens: number): Promise<unknown> =>
    sampler.sample(nodes.map((node, key) => ({ node, key, counter: 0, maxTokens })));

  benchOnBackends(`${model}: prefill of ${TOKENS} tokens`, async (backend, timer) => {
    using sampler = new Sampler(decoderOn(backend), SAMPLING);
    const ends = growBranches(sampler.tree, architecture, TREE);
    await timeCalls(backend, timer, () => ask(sampler, ends, 1));
  });
  for (const branches of [1, 64]) {
    benchOnBackends(`${model}: decode of ${branches} × ${REPLY} tokens`, async (backend, timer) => {
      using sampler = new Sampler(decoderOn(backend), SAMPLING);
      const ends = growBranches(sampler.tree, architecture, { ...TREE, branches, length: 2 });
      await ask(sampler, ends, 1);
      await timeCalls(backend, timer, () => ask(sampler, ends, REPLY));
    });
  }
  benchOnBackends(`${model}: update of ${TOKENS} tokens`, async (backend, timer) => {
    const decoder = decoderOn(backend), tree = new TokenTree();
    using optimizer = new Optimizer(decoder.adapter!.weights);
    growBranches(tree, architecture, TREE);
    await timeCalls(backend, timer, () => updateOn(decoder, optimizer, tree));
  });
}

const trainerOn = lazily(defaultTrainer);
benchOnBackends("built-in: an iteration of `deno task train`", async (backend, timer) => {
  const trainer = await trainerOn(backend);
  await timeCalls(backend, timer, () => trainer.iterate());
});
