import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { QWEN3_4B } from "../../bench/support/random_model.ts";
import type { Backend } from "../../kernels/backend.ts";
import { openBackend } from "../../kernels/open.ts";
import { type Architecture, baseShapes, loraShapes } from "../../models/decoder/architecture.ts";
import { Decoder } from "../../models/decoder/decoder.ts";
import { imitate, LIKELIHOOD, scoreTargets } from "../../models/loss.ts";
import {
  type MemoryNeeds,
  planForDevice,
  planMemory,
  shrinkPlan,
} from "../../models/memory_plan.ts";
import { Optimizer } from "../../models/optimizer.ts";
import { Parameters } from "../../models/parameters.ts";
import { Sampler } from "../../models/sampler.ts";
import { ROOT } from "../../models/tree.ts";
import { architecture, PLAIN } from "../support/models.ts";

const GB = 1e9;

/** Qwen3-4B on a card that binds 2 GiB, with 128 rollouts of three long attempts. */
const PAPER: MemoryNeeds = {
  architecture: QWEN3_4B,
  format: "bf16",
  backend: {
    name: "webgpu",
    maxBindingWords: 2 ** 29,
    maxArrayWords: 2 ** 29,
    maxTotalBytes: Infinity,
    runtimeBytes: 270e6,
  },
  lora: { rank: 16, alpha: 32 },
  contextTokens: 4096 + 8192,
  treeTokens: 128 * 3 * 6 * 2048,
  minibatchTokens: 16 * 3 * 6 * 2048,
  maxTokens: 65_536,
  budget: 24 * GB,
};

Deno.test("Qwen3-4B with LoRA and the paper's batch and lengths plans under 24 GB", () => {
  for (const contextTokens of [4096 + 8192, 8192 + 8192]) {
    const plan = planMemory({ ...PAPER, contextTokens });
    assert.ok(plan.bytes <= 24 * GB && plan.recompute);
    assert.ok(plan.maxTokens >= contextTokens && plan.cacheSlots >= contextTokens);
    assert.equal(plan.bytes, Object.values(plan.parts).reduce((a, b) => a + b));
    // 4.02 billion weights of two bytes, and 33 million of four.
    assert.ok(Math.abs(plan.parts.weights - 8.18 * GB) < 0.01 * GB);
  }
});

Deno.test("with room, a plan keeps its activations and its whole tree, within the device's limits", () => {
  const small = { ...PAPER, contextTokens: 500, treeTokens: 9000, minibatchTokens: 2000 };
  const plan = planMemory({ ...small, budget: 80 * GB, maxTokens: 4096 });
  assert.deepEqual([plan.recompute, plan.maxTokens], [false, 4096]);
  assert.ok(plan.cacheSlots >= small.treeTokens);

  const backend = { ...PAPER.backend, maxBindingWords: 2 ** 25 };
  const bound = planMemory({ ...small, backend, budget: Infinity, treeTokens: 1e6 });
  assert.deepEqual([bound.maxTokens, bound.prefillRows, bound.cacheSlots], [1724, 1724, 32_768]);
});

Deno.test("what cannot fit is refused with what to change", () => {
  const cpu = {
    name: "cpu",
    maxBindingWords: 2 ** 30,
    maxArrayWords: 2 ** 30,
    maxTotalBytes: 2 ** 32,
    runtimeBytes: 100e6,
  } as const;
  const cases: [Partial<MemoryNeeds>, RegExp][] = [
    [{ budget: 12 * GB }, /at least .* GB \(.*weights 8\.2 GB.*budget is 12\.0 GB.*contextTokens/],
    [{ backend: cpu, budget: Infinity }, /4 GiB: use the webgpu backend/],
    [{ lora: undefined }, /train a LoRA adapter/],
    [{ snapshots: 8 }, /fewer snapshots/],
    [{ contextTokens: 30_000, budget: Infinity }, /past the 27594 .* lower contextTokens/],
  ];
  for (const [changes, message] of cases) {
    assert.throws(() => planMemory({ ...PAPER, ...changes }), { name: "InputError", message });
  }
});

/** A card with so many bytes free. */
function card(free: number) {
  const deviceMemory = { probe: (bytes: number) => Promise.resolve(Math.min(bytes, free)) };
  return { ...PAPER.backend, deviceMemory } as Backend;
}

/** Qwen3-0.6B and 1.7B on a machine with 32 GB of RAM. */
const [SMALL_QWEN, LARGER_QWEN] = [1024, 2048].map((width) => ({
  ...PAPER,
  architecture: { ...PAPER.architecture, width, mlpWidth: 3 * width, layers: 28, heads: 16 },
  ...{ contextTokens: 1500, treeTokens: 60_000, minibatchTokens: 30_000, maxTokens: 2048 },
  budget: 0.6 * 32 * GB,
}));

Deno.test("with no setting, a plan fills the card that it finds and does not pass it", async () => {
  for (const needs of [SMALL_QWEN, LARGER_QWEN]) {
    const whole = planMemory(needs).arrayBytes;
    assert.equal((await planForDevice(needs, card(80 * GB))).arrayBytes, whole);
    for (const free of [7.5 * GB, 11.5 * GB]) {
      const { arrayBytes } = await planForDevice(needs, card(free));
      assert.ok(whole > free && arrayBytes > 0.9 * free && arrayBytes < free, `${arrayBytes}`);
    }
  }
  await assert.rejects(planForDevice(LARGER_QWEN, card(4 * GB)), {
    name: "InputError",
    message: /the GPU has 4\.0 GB free of the \d\.\d GB it must hold: close other programs/,
  });
});

Deno.test("a plan shrinks towards the least that runs, even if the probe finds room", async () => {
  const roomy = card(80 * GB);
  let plan = await planForDevice(SMALL_QWEN, roomy);
  for (let time = 0; time < 7; time++) {
    const next = await shrinkPlan(plan, roomy);
    assert.ok(next.arrayBytes < plan.arrayBytes);
    plan = next;
  }
  assert.deepEqual([plan.recompute, plan.maxTokens], [true, 1500]);
  assert.ok(plan.cacheSlots > 1500 && plan.arrayBytes < 2.5 * GB, `${plan.arrayBytes}`);
});

const SMALL: Architecture = {
  ...architecture,
  width: 32,
  mlpWidth: 64,
  layers: 6,
  maxPositions: 4096,
};

/** Samples and trains on four branches under the least memory or the most. Gives the arrays' peak. */
async function measure(
  name: "cpu" | "webgpu",
  context: number,
  changes: Partial<MemoryNeeds>,
  lean: boolean,
) {
  using backend = await openBackend({ backend: name, threads: 1 });
  const needs = {
    ...PAPER,
    architecture: SMALL,
    format: "f32" as const,
    backend,
    lora: { rank: 4, alpha: 4 },
    contextTokens: context,
    treeTokens: 4 * context,
    minibatchTokens: 4 * context,
    budget: Infinity,
    ...changes,
  };
  let plan = planMemory(needs);
  while (lean && !plan.recompute) {
    plan = planMemory({ ...needs, budget: plan.bytes - plan.arrayBytes / 10 });
  }

  const { lora } = needs, base = new Parameters(backend, baseShapes(SMALL));
  const adapter = lora && { ...lora, weights: new Parameters(backend, loraShapes(SMALL, lora)) };
  const decoder = new Decoder(SMALL, base, adapter);
  const { shapes } = new Optimizer(adapter?.weights ?? base).weights,
    gradients = new Parameters(backend, shapes);
  const sampler = new Sampler(decoder, PLAIN, plan);
  const replies = await sampler.sample([0, 1, 2, 3].map((key) => (
    { node: sampler.tree.extend(ROOT, new Array(context).fill(key)), key, counter: 0 }
  )));
  sampler[Symbol.dispose]();
  const targets = replies.flat().map(imitate);
  await scoreTargets(decoder, sampler.tree, targets, { ...LIKELIHOOD, ...plan, gradients });
  return { estimated: plan.arrayBytes, measured: backend.usage.peakBytes };
}

Deno.test("the estimate of the arrays is close to their measured peak, and never far below", async () => {
  for (const changes of [{}, { lora: undefined }]) {
    for (const lean of [false, true]) {
      const { estimated, measured } = await measure("cpu", 150, changes, lean);
      assert.ok(
        estimated > 0.95 * measured && estimated < 1.25 * measured,
        `${estimated}, ${measured}`,
      );
    }
  }
});

Deno.test("at ten times the context, memory grows at most tenfold", async () => {
  const [short, long] = [await measure("cpu", 60, {}, false), await measure("cpu", 600, {}, false)];
  assert.ok(long.measured <= 10 * short.measured && long.estimated <= 10 * short.estimated);
});

Deno.test({
  name: "Qwen3-4B's true widths train alike on both backends, within 15% of the estimate (CI only)",
  ignore: Deno.env.get("CI") !== "true",
  async fn() {
    const script = fileURLToPath(new URL("../../bench/scaling/memory.ts", import.meta.url));
    const { success, stdout, stderr } = await new Deno.Command(Deno.execPath(), {
      args: ["run", "-A", script],
    }).output();
    const [out, errors] = [stdout, stderr].map((bytes) => new TextDecoder().decode(bytes));
    assert.ok(success && out.includes("gradient: the backends differ by"), out + errors);
  },
});
