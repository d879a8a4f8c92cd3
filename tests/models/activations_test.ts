import assert from "node:assert/strict";
import type { Backend } from "../../kernels/backend.ts";
import { activationBytes, ActivationCache } from "../../models/decoder/activations.ts";
import { type Architecture, baseShapes, loraShapes } from "../../models/decoder/architecture.ts";
import { Decoder } from "../../models/decoder/decoder.ts";
import type { CacheLimits } from "../../models/kv_cache.ts";
import { imitate, LIKELIHOOD } from "../../models/loss.ts";
import { Parameters } from "../../models/parameters.ts";
import { Sampler } from "../../models/sampler.ts";
import { ROOT } from "../../models/tree.ts";
import { testOnBackends } from "../support/backends.ts";
import { assertClose, assertTensorsClose } from "../support/close.ts";
import { architecture, differentiate, llama, lora, noise, PLAIN } from "../support/models.ts";
import { testOnCpu } from "../support/training.ts";

const QWEN = { ...architecture, layers: 4 }, LLAMA = { ...llama, layers: 3 };
const OPTIONS = { ...LIKELIHOOD, maxTokens: 4096 };

function decoderOf(backend: Backend, shape: Architecture) {
  const [base, weights] = [baseShapes(shape), loraShapes(shape, lora)].map((shapes, index) =>
    new Parameters(backend, shapes).write(noise(shapes, index, 1 / (1 + index)))
  );
  return new Decoder(shape, base, { ...lora, weights });
}

/** Three turns of five rollouts, two of which always write the same. */
async function play(decoder: Decoder, activations: ActivationCache, limits?: CacheLimits) {
  using sampler = new Sampler(decoder, PLAIN, limits, activations);
  const { tree } = sampler, targets = [];
  let nodes = [0, 0, 1, 2, 3].map((task) => tree.extend(ROOT, [5, 6, 7, 8 + task % 2, 9 + task]));
  for (let turn = 0; turn < 3; turn++) {
    const replies = await sampler.sample(
      nodes.map((node, index) => ({
        node,
        key: Math.max(1, index),
        counter: 9 * turn,
        maxTokens: 4,
      })),
    );
    targets.push(...replies.flat().map(imitate));
    nodes = replies.map((reply) => tree.extend(reply[3].node, [reply[3].token, 5, 6 + turn]));
  }
  return { tree, targets };
}

/** Counts the linear layers that run forward, and the arrays that are held. */
function watch(backend: Backend) {
  const counts = { linears: 0, arrays: 0 };
  for (
    const [method, key, step] of [["linear", "linears", 1], ["allocate", "arrays", 1], [
      "release",
      "arrays",
      -1,
    ]] as const
  ) {
    const original = backend[method].bind(backend) as (argument: unknown) => never;
    backend[method] = (argument: unknown) => (counts[key] += step, original(argument));
  }
  return counts;
}

testOnBackends(
  "kept activations give the gradient of a fresh pass, from one layer's work",
  async (backend) => {
    const counts = watch(backend);
    for (const shape of [QWEN, LLAMA]) {
      const adapted = decoderOf(backend, shape);
      for (const decoder of [adapted, adapted.withAdapter()]) {
        using activations = new ActivationCache(backend, shape, Infinity);
        const batch = await play(decoder, activations);
        const fresh = await differentiate(decoder, batch, OPTIONS);
        for (const maxTokens of [4096, 30]) {
          counts.linears = 0;
          const kept = await differentiate(decoder, batch, { ...OPTIONS, maxTokens, activations });
          if (maxTokens === 4096) assert.equal(counts.linears, 4);
          assertClose(kept.scores.map(({ loss }) => loss), fresh.scores.map(({ loss }) => loss));
          assertTensorsClose(kept.gradients, fresh.gradients);
        }
      }
    }
  },
);

testOnCpu(
  "past their budget, activations are given up in steps and the gradient stays",
  async (backend) => {
    const decoder = decoderOf(backend, QWEN), counts = watch(backend), seen = new Set<number>();
    for (let rows = 20; rows <= 130; rows += 5) {
      const activations = new ActivationCache(backend, QWEN, rows * activationBytes(QWEN));
      const batch = await play(decoder, activations);
      if (activations.holds(batch.targets.map(({ node }) => node))) {
        const fresh = await differentiate(decoder, batch, OPTIONS);
        counts.linears = 0;
        const kept = await differentiate(decoder, batch, { ...OPTIONS, activations });
        assertTensorsClose(kept.gradients, fresh.gradients);
        seen.add(counts.linears);
      } else {
        assert.equal(counts.arrays, 0);
        seen.add(Infinity);
      }
      activations[Symbol.dispose]();
      assert.equal(counts.arrays, 0);
    }
    // The last layer, and a product for each of the other three that has lost its gates.
    assert.deepEqual([...seen], [Infinity, 7, 6, 5, 4]);
  },
);

testOnCpu("a cache that forgets takes the activations with it", async (backend) => {
  using activations = new ActivationCache(backend, QWEN, Infinity);
  const limits = { cacheSlots: 40, prefillRows: 64 };
  const { targets } = await play(decoderOf(backend, QWEN), activations, limits);
  assert.ok(targets.every(({ node }) => !activations.holds([node])));
});
