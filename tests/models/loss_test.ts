import assert from "node:assert/strict";
import type { Backend } from "../../kernels/backend.ts";
import { baseShapes, loraShapes } from "../../models/decoder/architecture.ts";
import { Decoder } from "../../models/decoder/decoder.ts";
import { scoreTargets } from "../../models/loss.ts";
import { modelToDevice } from "../../models/model.ts";
import { Optimizer } from "../../models/optimizer.ts";
import { Parameters } from "../../models/parameters.ts";
import { cut, ROOT, TokenTree } from "../../models/tree.ts";
import { testOnBackends } from "../support/backends.ts";
import { assertClose, assertTensorsClose } from "../support/close.ts";
import { assertRefused } from "../support/folders.ts";
import {
  adapter,
  architecture,
  base,
  CLIPPED,
  differentiate,
  forest,
  llama,
  lora,
  noise,
  tokensTo,
} from "../support/models.ts";
import { testOnCpu } from "../support/training.ts";

/** One decoder that trains its adapter, and one that trains all its weights. */
function decodersOn(backend: Backend) {
  const { decoder } = modelToDevice(backend, base, adapter);
  return [decoder, decoder.withAdapter()];
}

function flatRow(tokens: number[]) {
  const tree = new TokenTree();
  return { tree, node: tree.extend(ROOT, tokens) };
}

testOnBackends("a tree's gradient is the mean of its flat rows' gradients", async (backend) => {
  const { tree, targets } = forest(6, 10);
  assert.ok(new Set(targets.map(({ node }) => tokensTo(tree, node)[0])).size > 1);
  for (const decoder of decodersOn(backend)) {
    const rows: Awaited<ReturnType<typeof differentiate>>[] = [];
    for (const target of targets) {
      const { tree: row, node } = flatRow(tokensTo(tree, target.node));
      rows.push(
        await differentiate(decoder, { tree: row, targets: [{ ...target, node }] }, CLIPPED),
      );
    }
    const { scores, gradients } = await differentiate(decoder, { tree, targets }, CLIPPED);
    const means = Array.from(gradients, ([name, { shape, data }]) => {
      const sumAt = (i: number) =>
        rows.reduce((sum, row) => sum + row.gradients.get(name)!.data[i], 0);
      return [name, { shape, data: data.map((_, i) => sumAt(i) / rows.length) }] as const;
    });
    assertClose(scores.map(({ loss }) => loss), rows.map(({ scores }) => scores[0].loss));
    assertTensorsClose(gradients, new Map(means));
  }
});

testOnBackends(
  "how the tree and the head are cut does not change the gradient",
  async (backend) => {
    const batch = forest(), { tree, targets } = batch;
    const cuts = [{ maxTokens: 45 }, { maxTokens: 20, maxLogits: 100 }, {
      maxTokens: 1,
      maxLogits: 1,
    }];
    const nodes = tree.preorder(targets.map(({ node }) => node));
    const pieces = [CLIPPED, ...cuts].map(({ maxTokens }) => cut(tree, nodes, maxTokens).length);
    assert.equal(new Set(pieces).size, 4, `the cuts give ${pieces} pieces`);

    for (const decoder of decodersOn(backend)) {
      const whole = await differentiate(decoder, batch, CLIPPED);
      for (const limits of cuts) {
        const { scores, gradients } = await differentiate(decoder, batch, {
          ...CLIPPED,
          ...limits,
        });
        assertClose(scores.map(({ loss }) => loss), whole.scores.map(({ loss }) => loss));
        assertTensorsClose(gradients, whole.gradients);
      }
    }
  },
);

testOnBackends(
  "recomputing activations gives the same gradient in less memory",
  async (backend) => {
    const deep = { ...llama, layers: 6 }, batch = forest(40);
    const [weights, loraWeights] = [baseShapes(deep), loraShapes(deep, lora)]
      .map((shapes) => new Parameters(backend, shapes).write(noise(shapes, 1, 0.7)));
    const plain = new Decoder(deep, weights);
    const decoders = [plain.withAdapter({ ...lora, weights: loraWeights }), plain], lean = [];
    for (const decoder of decoders) {
      lean.push(await differentiate(decoder, batch, { ...CLIPPED, recompute: true }));
    }
    const leanPeak = backend.usage.peakBytes;
    for (const [index, decoder] of decoders.entries()) {
      assertTensorsClose(
        lean[index].gradients,
        (await differentiate(decoder, batch, CLIPPED)).gradients,
      );
    }
    assert.ok(backend.usage.peakBytes > 1.3 * leanPeak);
  },
);

testOnCpu("parts that share a divisor sum to the whole gradient", async (backend) => {
  const [decoder] = decodersOn(backend), { tree, targets } = forest();
  using gradients = new Parameters(backend, decoder.adapter!.weights.shapes);
  for (const part of [targets.slice(0, 5), targets.slice(5)]) {
    await scoreTargets(decoder, tree, part, { ...CLIPPED, gradients, divisor: targets.length });
  }
  const whole = await differentiate(decoder, { tree, targets }, CLIPPED);
  assertTensorsClose(await gradients.read(), whole.gradients);
});

testOnBackends("a gradient that is not finite is dropped without a step", async (backend) => {
  const [decoder] = decodersOn(backend), { tree, targets } = forest();
  using optimizer = new Optimizer(decoder.adapter!.weights);
  const stepWith = async (advantage: number) => {
    using gradients = new Parameters(backend, optimizer.weights.shapes);
    const options = { ...CLIPPED, gradients };
    await scoreTargets(decoder, tree, targets.map((target) => ({ ...target, advantage })), options);
    return await optimizer.step(await gradients.values(), {
      learningRate: 0.1,
      weightDecay: 0.1,
      maxGradNorm: 1,
    });
  };

  assert.ok(!Number.isFinite(await stepWith(Infinity)));
  assert.deepEqual(await optimizer.weights.read(), adapter.tensors);
  assert.ok(Number.isFinite(await stepWith(1)));
  assert.notDeepEqual(await optimizer.weights.read(), adapter.tensors);
  assert.equal((await optimizer.state()).steps, 1);
});

testOnCpu("a context past the model's last position is refused", async (backend) => {
  const [decoder] = decodersOn(backend), [target] = forest().targets;
  const score = (length: number) => {
    const { tree, node } = flatRow(new Array(length).fill(1));
    return scoreTargets(decoder, tree, [{ ...target, node }], CLIPPED);
  };
  await score(architecture.maxPositions);
  await assertRefused(score(architecture.maxPositions + 1), /513 tokens.*limit is 512/);
});
