/** What sampling and scoring cost: slots, reads and dispatches. */

import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import type { Backend } from "../../kernels/backend.ts";
import { RandomStream } from "../../kernels/random.ts";
import { openWebGpu } from "../../kernels/webgpu/backend.ts";
import { type Architecture, baseShapes, loraShapes } from "../../models/decoder/architecture.ts";
import { Decoder } from "../../models/decoder/decoder.ts";
import { scoreTargets } from "../../models/loss.ts";
import { Parameters } from "../../models/parameters.ts";
import { type Request, Sampler } from "../../models/sampler.ts";
import { cut, layOut, MAX_PATH_WORDS, ROOT, TokenTree } from "../../models/tree.ts";
import { testOnBackends, testOnWebGpu } from "../support/backends.ts";
import { assertClose } from "../support/close.ts";
import { assertRefused } from "../support/folders.ts";
import { CLIPPED, forest, freshLogProbs, llama, lora, noise, PLAIN } from "../support/models.ts";
import { testOnCpu } from "../support/training.ts";

const UNTIMED = { matmul: "register-4x4" };

function decoderOn(backend: Backend, sizes: Architecture = llama) {
  const [weights, adapter] = [baseShapes(sizes), loraShapes(sizes, lora)]
    .map((shapes) => new Parameters(backend, shapes).write(noise(shapes, 1, 0.7)));
  return new Decoder(sizes, weights, { ...lora, weights: adapter });
}

function prompt({ tree }: Sampler, key: number, length: number, from = ROOT) {
  const random = new RandomStream(key);
  return tree.extend(from, Array.from({ length }, () => random.int(llama.vocabulary)));
}

/** Calls `observe` with each use of one of the backend's methods. */
function watch<K extends "allocate" | "matmul" | "attention">(
  backend: Backend,
  method: K,
  observe: (args: ArgumentOf<K>) => void,
) {
  const original = backend[method].bind(backend) as (args: ArgumentOf<K>) => unknown;
  Object.assign(backend, { [method]: (args: ArgumentOf<K>) => (observe(args), original(args)) });
}
type ArgumentOf<K extends keyof Backend> = Backend[K] extends (args: infer A) => unknown ? A
  : never;

testOnCpu("a small cache changes no draw, however many tokens a read brings", async (backend) => {
  const decoder = decoderOn(backend);
  const request = fc.record({
    prompt: fc.nat(3),
    length: fc.integer({ min: 1, max: 12 }),
    maxTokens: fc.integer({ min: 1, max: 20 }),
    allowed: fc.constantFrom(undefined, undefined, [3, 9, 30]),
  });
  const limits = fc.record({
    cacheSlots: fc.integer({ min: 64, max: 200 }),
    prefillRows: fc.integer({ min: 1, max: 20 }),
  });
  const property = fc.asyncProperty(
    fc.array(request, { minLength: 1, maxLength: 8 }),
    limits,
    fc.constantFrom(1, 5, 16),
    async (requests, limits, tokensPerRead) => {
      const twoTurns = async (sampler: Sampler) => {
        using _ = sampler;
        let nodes = requests.map(() => ROOT);
        for (const counter of [0, 100]) {
          const replies = await sampler.sample(requests.map((request, key) => ({
            ...request,
            node: prompt(sampler, request.prompt, request.length, nodes[key]),
            key,
            counter,
            stop: [7],
          })));
          nodes = replies.map((reply) =>
            sampler.tree.child(reply.at(-1)!.node, reply.at(-1)!.token)
          );
        }
        return nodes.map((node) =>
          sampler.tree.path(node).map((node) => sampler.tree.tokens[node])
        );
      };
      Object.assign(backend, { tokensPerRead: 1 });
      const expected = await twoTurns(new Sampler(decoder, PLAIN));
      Object.assign(backend, { tokensPerRead });
      assert.deepEqual(await twoTurns(new Sampler(decoder, PLAIN, limits)), expected);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 40 });
});

testOnBackends("a full cache forgets, and never passes its bound", async (backend) => {
  const decoder = decoderOn(backend), cacheSlots = 200;
  let longestKeys = 0;
  watch(backend, "attention", ({ k }) => longestKeys = Math.max(longestKeys, k.length));
  using sampler = new Sampler(decoder, PLAIN, { cacheSlots, prefillRows: 32 });
  const requests = Array.from({ length: 9 }, (_, key) => (
    { node: prompt(sampler, key, 30), key, counter: 0, maxTokens: 6 }
  ));
  const decisions = (await sampler.sample(requests)).flat();
  assert.equal(longestKeys, cacheSlots * llama.kvHeads * llama.headDim);
  assert.ok(sampler.tree.size > cacheSlots);
  assertClose(
    decisions.map(({ logProb }) => logProb),
    await freshLogProbs(decoder, sampler.tree, decisions, 1),
  );
  const tooLong = { node: prompt(sampler, 0, cacheSlots + 1), key: 0, counter: 0 };
  await assertRefused(sampler.sample([tooLong]), /201 tokens, and the cache holds 200/);
});

testOnCpu("fitting counts a shared prefix once and a reply at its longest", (backend) => {
  using sampler = new Sampler(decoderOn(backend), PLAIN, { cacheSlots: 110, prefillRows: 64 });
  const shared = prompt(sampler, 0, 50);
  const group = (maxTokens: number) =>
    Array.from({ length: 8 }, (_, key) => ({ node: sampler.tree.child(shared, key), maxTokens }));
  assert.deepEqual([1, 10, 25, 1000].map((length) => sampler.fitting(group(length))), [8, 5, 2, 1]);
  return Promise.resolve();
});

testOnCpu("requests at one node share the head's product", async (backend) => {
  using sampler = new Sampler(decoderOn(backend), PLAIN);
  const rows: number[] = [];
  watch(backend, "matmul", ({ m, n }) => n === llama.vocabulary && rows.push(m));
  const replies = await sampler.sample(
    Array.from(
      { length: 24 },
      (_, key) => ({ node: prompt(sampler, key % 3, 5), key, counter: 0 }),
    ),
  );
  assert.deepEqual(rows, [3]);
  assert.ok(new Set(replies.map(([{ token }]) => token)).size > 3);
});

testOnWebGpu("a call reads once per 16 tokens of its longest reply", async (adapter) => {
  using backend = await openWebGpu(adapter, UNTIMED);
  // A vocabulary this large takes 64 rows at a time through the head.
  const decoder = decoderOn(backend, { ...llama, width: 8, vocabulary: 66_000 });
  using sampler = new Sampler(decoder, PLAIN);
  const requests = Array.from({ length: 100 }, (_, key): Request => ({
    node: prompt(sampler, key, 2),
    key,
    counter: 0,
    ...key % 4 === 0 ? { allowed: [1, 2] } : { maxTokens: key === 99 ? 32 : 2 },
  }));
  let rows = 0;
  watch(backend, "attention", (args) => rows += args.rows);
  const before = backend.usage.reads;
  const decisions = (await sampler.sample(requests)).flat();
  assert.equal(backend.usage.reads - before, 2);
  assert.ok(rows <= llama.layers * (2 * 100 + 74 + 31), `${rows} rows were computed`);
  assertClose(
    decisions.map(({ logProb }) => logProb),
    await freshLogProbs(decoder, sampler.tree, decisions, 1),
  );
});

testOnWebGpu(
  "a decode step takes at most 8 dispatches a layer, 4 for LoRA, and 8 more",
  async (adapter) => {
    using backend = await openWebGpu(adapter, UNTIMED);
    const perStep = async (layers: number, batch: number, hasLora: boolean) => {
      const adapted = decoderOn(backend, { ...llama, headNorms: true, layers }), counts = [];
      const decoder = hasLora ? adapted : adapted.withAdapter();
      for (const maxTokens of [2, 3]) {
        using sampler = new Sampler(decoder, PLAIN);
        const before = backend.usage.dispatches;
        await sampler.sample(Array.from({ length: batch }, (_, key) => (
          { node: prompt(sampler, key, 4), key, counter: 0, maxTokens }
        )));
        counts.push(backend.usage.dispatches - before);
      }
      return counts[1] - counts[0];
    };
    for (const [batch, hasLora] of [[1, false], [64, false], [1, true], [64, true]] as const) {
      const [one, three] = [await perStep(1, batch, hasLora), await perStep(3, batch, hasLora)];
      const perLayer = (three - one) / 2;
      assert.ok(
        perLayer > 0 && perLayer <= 8 + (hasLora ? 4 : 0) && one - perLayer <= 8,
        `${batch}: ${one}, ${three}`,
      );
    }
  },
);

testOnBackends("scoring a tree in many passes reads once", async (backend) => {
  const { tree, targets } = forest(), decoder = decoderOn(backend), before = backend.usage.reads;
  await scoreTargets(decoder, tree, targets, { ...CLIPPED, maxTokens: 20, maxLogits: 100 });
  assert.equal(backend.usage.reads - before, 1);
});

Deno.test("the path lists of a pass do not grow with the square of a long context", () => {
  const tree = new TokenTree(), leaves = [];
  for (let node = ROOT; tree.size < 8000;) leaves.push(tree.child(node = tree.child(node, 1), 0));
  const slots = tree.tokens.map((_, node) => node);
  const lengths = cut(tree, tree.preorder(leaves), Infinity)
    .map(({ nodes }) => layOut(tree, nodes, slots).paths.length);
  assert.ok(lengths.reduce((a, b) => a + b) > 3 * MAX_PATH_WORDS);
  assert.ok(Math.max(...lengths) <= MAX_PATH_WORDS + 4000);
});
