/** Runs that repeat, stop and go on. */

import assert from "node:assert/strict";
import { type Progress, train, type TrainOptions } from "../../mod.ts";
import { testOnBackends } from "../support/backends.ts";
import { filesIn, readJsonFile } from "../support/folders.ts";
import { REPOSITORY, runDeno } from "../support/scripts.ts";
import { doors } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

const WARM_STARTED = { env: doors, model: undefined, iterations: 2, attempts: 2 };

/** By its fourth iteration the league is full, and has dropped a snapshot. */
const LEAGUE = {
  env: "kuhn",
  opponents: { aggressive: 1, random: 1 },
  iterations: 7,
  groups: 8,
  league: { every: 1, size: 2 },
};

function stopAfter(phase: "warm-start" | "train", done: number): TrainOptions {
  const controller = new AbortController();
  const onProgress = (progress: Progress) => {
    if (progress.phase === phase && progress.done >= done) controller.abort(new Error("stopped"));
  };
  return { signal: controller.signal, onProgress };
}

Deno.test("a run reports its phases in order, and leaves its files", async () => {
  using space = await workspace();
  const phases: string[] = [];
  const onProgress = ({ phase }: Progress) =>
    (phase !== "warm-start" || phases.at(-1) !== phase) && phases.push(phase);
  const { run, evaluation } = await space.train("run", {
    ...WARM_STARTED,
    checkpointEvery: 2,
    onProgress,
  });

  assert.deepEqual(phases, [
    "prepare",
    "start",
    "prepare",
    "warm-start",
    "prepare",
    "prepare",
    "train",
    "train",
    ...new Array(5).fill("evaluate"),
  ]);
  const files = filesIn(run);
  for (
    const file of [
      "base/model.safetensors",
      "adapter/adapter_config.json",
      "transcripts/iteration-2.txt",
    ]
  ) {
    assert.ok(files.includes(file), `${file} is missing`);
  }
  assert.equal(readJsonFile(space.file("run", "config.json")).formatVersion, 2);
  assert.deepEqual(readJsonFile(space.file("run", "evaluation.json")), evaluation);
  assert.deepEqual(
    space.metricsOf("run").map((
      { iteration, loss, gradNorm },
    ) => [iteration, typeof loss, gradNorm > 0]),
    [[1, "number", true], [2, "number", true]],
  );
});

testOnBackends(
  "the same seed gives the same adapter bit for bit, and another does not",
  async ({ name }) => {
    using space = await workspace();
    for (const [run, seed] of [["first", 1], ["again", 1], ["other", 2]] as const) {
      await space.train(run, { ...WARM_STARTED, backend: name, seed });
    }
    assert.deepEqual(space.adapterOf("again"), space.adapterOf("first"));
    assert.notDeepEqual(space.adapterOf("other"), space.adapterOf("first"));
  },
);

Deno.test("reusing a run's base gives the adapter of the run that made it, on any threads", async () => {
  using space = await workspace();
  await space.train("maker", WARM_STARTED);
  const onProgress = ({ phase }: Progress) => assert.notEqual(phase, "warm-start");
  await space.train("user", {
    ...WARM_STARTED,
    model: space.file("maker", "base"),
    threads: 3,
    onProgress,
  });
  assert.deepEqual(space.adapterOf("user"), space.adapterOf("maker"));
});

Deno.test("a run stopped by a signal and resumed in a new process equals an unbroken one", async () => {
  using space = await workspace();
  await space.train("whole", LEAGUE);
  await assert.rejects(space.train("parts", { ...LEAGUE, ...stopAfter("train", 4) }), /stopped/);
  assert.equal(space.metricsOf("parts").length, 4);

  const script = `import { train } from "${new URL("mod.ts", REPOSITORY)}";
    await train({ out: Deno.args[0], resume: true, onProgress: ({ phase, done }) => phase === "train" && console.log(\`\${done}\`) });`;
  assert.equal(await runDeno(["eval", script, space.file("parts")]), "5\n6\n7\n");
  assert.deepEqual(space.adapterOf("parts"), space.adapterOf("whole"));
  assert.deepEqual(space.metricsOf("parts"), space.metricsOf("whole"));
});

testOnBackends(
  "a run that crashed between checkpoints resumes with each iteration once",
  async ({ name }) => {
    using space = await workspace();
    const settings = {
      ...LEAGUE,
      backend: name,
      iterations: 4,
      groups: 4,
      attempts: 1,
      checkpointEvery: 2,
    };
    await space.train("whole", settings);
    const onProgress = (progress: Progress) => {
      if (progress.phase === "train" && progress.done === 3) throw new Error("crashed");
    };
    await assert.rejects(space.train("parts", { ...settings, onProgress }), /crashed/);
    await Deno.writeTextFile(space.file("parts", "metrics.jsonl"), '{"iterat', { append: true });

    await train({ out: space.file("parts"), resume: true });
    assert.deepEqual(space.metricsOf("parts").map(({ iteration }) => iteration), [1, 2, 3, 4]);
    assert.deepEqual(space.adapterOf("parts"), space.adapterOf("whole"));
  },
);

Deno.test("a run stopped in its warm start resumes to the same adapter", async () => {
  using space = await workspace();
  const settings = { ...WARM_STARTED, builtin: { tokens: 2000 } };
  await space.train("whole", settings);
  await assert.rejects(
    space.train("parts", { ...settings, ...stopAfter("warm-start", 1) }),
    /stopped/,
  );
  await train({ env: doors, out: space.file("parts"), resume: true });
  assert.deepEqual(space.adapterOf("parts"), space.adapterOf("whole"));
});

Deno.test("resuming with the same opponents in another order changes nothing", async () => {
  using space = await workspace();
  await space.train("whole", LEAGUE);
  await assert.rejects(space.train("parts", { ...LEAGUE, ...stopAfter("train", 1) }), /stopped/);
  await space.train("parts", { ...LEAGUE, opponents: { random: 1, aggressive: 1 }, resume: true });
  assert.deepEqual(space.adapterOf("parts"), space.adapterOf("whole"));
});

Deno.test("a finished run can be resumed for more iterations", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: doors, iterations: 2 });
  const before = space.metricsOf("run");
  await train({ env: doors, out: run, resume: true, iterations: 3 });
  assert.deepEqual(space.metricsOf("run").slice(0, -1), before);
});

Deno.test("settings override the preset, which overrides the environment's defaults", async () => {
  using space = await workspace();
  const env = {
    ...doors,
    defaults: { groups: 2, groupSize: 2, attempts: 2, update: { clip: 0.1, minibatches: 1 } },
    presets: { single: { method: "grpo", groups: 3, groupSize: 3, update: { kl: 0.3 } } },
  };
  const place = {
    out: space.file("run"),
    model: space.file("model"),
    evaluation: { instances: 1 },
  };
  const { config } = await train({ ...place, env, preset: "single", iterations: 0, groups: 4 });
  const { groups, groupSize, attempts, update, memory } = config;
  assert.deepEqual([groups, groupSize, attempts, update.clip, update.kl], [4, 3, 2, 0.1, 0.3]);
  assert.equal(memory, "none", "a single-attempt method has no memory, wherever it is chosen");
});
