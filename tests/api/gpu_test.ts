/** Whole runs on a GPU that has too little memory, or that gives wrong results. */

import assert from "node:assert/strict";
import { basename } from "node:path";
import { worstError } from "../../kernels/cases/compare.ts";
import { evaluate, loadAgent, type Metrics, type Progress, type TrainOptions } from "../../mod.ts";
import { readTensors } from "../../models/hf/safetensors.ts";
import { testOnWebGpu } from "../support/backends.ts";
import { writeChatModel } from "../support/chat.ts";
import { type FakeGpu, installFakeGpu } from "../support/fake_gpu.ts";
import { assertRefused, digestOf } from "../support/folders.ts";
import { doors, duel } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

const SMALL = {
  backend: "webgpu",
  iterations: 2,
  groups: 2,
  attempts: 2,
  reflection: { maxTokens: 2 },
  evaluation: { instances: 2 },
} satisfies TrainOptions;

type Workspace = Awaited<ReturnType<typeof workspace>>;

/** Trains, and returns all that must not depend on memory, beside the warnings about it. */
async function runOn(space: Workspace, name: string, options: TrainOptions) {
  const warnings: string[] = [], metrics: Metrics[] = [];
  const onProgress = (progress: Progress) => {
    if (progress.phase === "warning" && /GPU/.test(progress.message)) {
      warnings.push(progress.message);
    }
    if (progress.phase === "train") metrics.push(progress.metrics);
    options.onProgress?.(progress);
  };
  const { evaluation } = await space.train(name, { ...SMALL, ...options, onProgress });
  const { tensors } = await readTensors(space.file(name, "adapter", "adapter_model.safetensors"));
  return {
    warnings,
    reward: evaluation.reward,
    numbers: {
      gradNorms: Float32Array.from(metrics, ({ gradNorm }) => gradNorm),
      ...Object.fromEntries(Array.from(tensors, ([name, { data }]) => [name, data])),
    },
  };
}

type Outcome = Awaited<ReturnType<typeof runOn>>;

function assertSameRun(actual: Outcome, expected: Outcome) {
  const { array, error } = worstError(actual.numbers, expected.numbers);
  assert.ok(error < 1e-3, `${array} differs by ${error}`);
  assert.deepEqual(actual.reward, expected.reward);
}

/** Makes the `count`th submission from now fail. */
function failSubmission(gpu: FakeGpu, count: number) {
  gpu.failsSubmit = () => --count === 0;
}

testOnWebGpu(
  "on a GPU that refuses buffers past a limit, a run has the same gradients",
  async () => {
    using space = await workspace(), gpu = installFakeGpu();
    const options = {
        env: doors,
        iterations: 1,
        groups: 6,
        groupSize: 8,
        attempts: 3,
        reflection: { maxTokens: 4 },
      },
      free = await runOn(space, "free", options);
    assert.ok(free.numbers.gradNorms.every((norm) => norm > 0));
    const limit = gpu.counts.peakBytes / 2;

    // The probe finds the limit, so nothing is repeated.
    gpu.capacity = limit;
    const probed = await runOn(space, "probed", options);
    assertSameRun(probed, free);
    assert.deepEqual(probed.warnings, []);

    // Another program takes the memory once the plan is made.
    gpu.capacity = Infinity;
    const onProgress = ({ phase }: Progress) => phase === "start" && (gpu.capacity = limit);
    const shrunk = await runOn(space, "shrunk", { ...options, onProgress });
    assertSameRun(shrunk, free);
    assert.match(shrunk.warnings[0], /the GPU ran out of memory, so the work is repeated/);

    gpu.capacity = 150_000;
    await assertRefused(runOn(space, "refused", options), /the GPU has 1 MB free.*cpu backend/);
  },
);

testOnWebGpu(
  "a repeated iteration starts from the same weights, optimizer and league",
  async () => {
    using space = await workspace(), gpu = installFakeGpu();
    const options = {
      env: duel,
      opponents: { random: 1 },
      league: { every: 1 },
      update: { minibatches: 2 },
      evaluation: { instances: 2, checkpointInstances: 2 },
      checkpointEvery: 1,
    };
    // `ends` counts the submissions up to the end of each iteration.
    let submissions = 0;
    const ends: number[] = [];
    gpu.failsSubmit = () => (submissions++, false);
    const free = await runOn(space, "free", {
      ...options,
      onProgress: ({ phase }) => phase === "train" && ends.push(submissions),
    });

    // Iteration 2 fails in its last read, when all its state has changed. Then the evaluation fails.
    const failed = await runOn(space, "failed", {
      ...options,
      onProgress: (progress) => {
        if (progress.phase !== "train") return;
        failSubmission(gpu, progress.done === 1 ? ends[1] - ends[0] : 3);
      },
    });
    assertSameRun(failed, free);
    assert.equal(failed.warnings.length, 2);
    const [expected, actual] = await Promise.all(
      ["free", "failed"].map((name) =>
        readTensors(space.file(name, "checkpoints", "latest.safetensors"))
      ),
    );
    assert.deepEqual(actual.metadata, expected.metadata);

    let warnings = 0, isArmed = false;
    const settings = { backend: "webgpu", instances: 2 } as const;
    const { reward } = await evaluate(space.file("free"), {
      ...settings,
      env: duel,
      onProgress: ({ phase }) => {
        if (phase === "prepare") return;
        if (phase === "warning") warnings++;
        else if (!isArmed) failSubmission(gpu, 1);
        isArmed = true;
      },
    });
    assert.deepEqual([reward, warnings], [free.reward, 1]);
  },
);

testOnWebGpu("a supervised phase that fails starts again from the same weights", async () => {
  using space = await workspace(), gpu = installFakeGpu();
  const from = space.file("shown.jsonl");
  Deno.writeTextFileSync(
    from,
    JSON.stringify({ turns: [{ observation: "pick", actions: ["a", "b"], action: "b" }] }),
  );
  const common = {
    env: doors,
    iterations: 0,
    attempts: 1,
    demonstrations: { from, steps: 2, batch: 1 },
  };
  for (const model of [await writeChatModel(space.file("chat")), space.file("model")]) {
    const options = { ...common, model }, name = basename(model);
    const free = await runOn(space, `${name}-free`, options);
    gpu.failsSubmit = undefined;
    const failed = await runOn(space, `${name}-failed`, {
      ...options,
      onProgress: ({ phase }) => {
        if (phase === "demonstrations" && !gpu.failsSubmit) failSubmission(gpu, 1);
      },
    });
    assertSameRun(failed, free);
    assert.equal(failed.warnings.length, 1);
  }
  const [free, failed] = ["free", "failed"].map((name) =>
    digestOf(space.file(`model-${name}`, "base", "model.safetensors"))
  );
  assert.equal(failed, free);
});

testOnWebGpu("every command keeps a small model on cpu, and says why it leaves a GPU", async () => {
  using space = await workspace(),
    gpu = installFakeGpu({ isNewHardware: true, editShader: () => "not WGSL" });
  const options = { env: doors, backend: "auto", model: undefined, iterations: 1 } as const;
  for (const [width, expected] of [[16, 0], [512, 1]]) {
    const name = `${width}`, builtin = { width, layers: 1, heads: 2, kvHeads: 2, tokens: 1 };
    const trained = await runOn(space, name, { ...options, builtin });
    const evaluation = await evaluate(space.file(name), { env: doors, instances: 1, threads: 1 });
    using agent = await loadAgent(space.file(name), { env: doors });
    for (const { warnings } of [trained, evaluation, agent]) {
      assert.equal(warnings.filter((text) => /using the cpu backend/.test(text)).length, expected);
    }
    assert.equal(gpu.counts.adapters, 3 * expected);
  }
});
