/** Whatever stops a run, its last checkpoint is good and resuming repeats the unbroken run. */

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { RandomStream } from "../../kernels/random.ts";
import { type Environment, evaluate, type Progress, train } from "../../mod.ts";
import { readTensors } from "../../models/hf/safetensors.ts";
import { overlay } from "../../trainers/config/overlay.ts";
import { testOnWebGpu } from "../support/backends.ts";
import { assertRefused, digestOf } from "../support/folders.ts";
import { REPOSITORY } from "../support/scripts.ts";
import { bandit, PICK } from "../support/toys.ts";
import { TINY, workspace } from "../support/training.ts";

const KILLS = 20;
const LEAGUE = {
  env: "kuhn",
  checkpointEvery: 2,
  league: { every: 3 },
  evaluation: { solve: false },
};

async function stateOf(path: string) {
  return JSON.parse((await readTensors(path)).metadata.state);
}

/** Starts a trainer in a process of its own, and returns once it has begun. */
async function startTraining(settings: object) {
  const script = `import { train } from "${new URL("mod.ts", REPOSITORY)}";
    await train({ ...${
    JSON.stringify(settings)
  }, onProgress: ({ phase }) => phase !== "prepare" && console.log(phase) });`;
  const child = new Deno.Command(Deno.execPath(), { args: ["eval", script], stdout: "piped" })
    .spawn();
  const reader = child.stdout.getReader();
  assert.ok(!(await reader.read()).done, "the run did not start");
  return { child, reader };
}

Deno.test(`killed ${KILLS} times, a run ends with the same adapter and each iteration once`, async () => {
  using space = await workspace();
  const own = { ...LEAGUE, iterations: 120, evaluation: { solve: false, checkpointInstances: 4 } };
  const started = performance.now();
  await space.train("whole", { ...own, model: undefined });
  const span = performance.now() - started;

  const random = new RandomStream(1), settings = overlay(TINY, { ...own, out: space.file("cut") });
  const reached = new Set<number>();
  for (let kill = 0; kill < KILLS; kill++) {
    const { child, reader } = await startTraining({ ...settings, resume: kill > 0 });
    // The first kills land in the warm start. The later ones wait for an iteration first.
    const decoder = new TextDecoder();
    while (kill > 2 && !decoder.decode((await reader.read()).value).includes("train"));
    await sleep(random.float() * span / KILLS / 2);
    child.kill("SIGKILL");
    assert.equal((await child.status).signal, "SIGKILL");
    await reader.cancel();
    if (kill > 2) reached.add(Deno.readTextFileSync(space.file("cut", "metrics.jsonl")).length);
  }
  assert.ok(reached.size > 3, "the kills all fell in one place");

  await train({ out: space.file("cut"), resume: true });
  assert.equal(space.adapterOf("cut"), space.adapterOf("whole"));
  assert.deepEqual(space.metricsOf("cut"), space.metricsOf("whole"));
  const [cut, whole] = ["cut", "whole"].map((name) =>
    digestOf(space.file(name, "checkpoints", "best.safetensors"))
  );
  assert.equal(cut, whole);
});

Deno.test("a damaged checkpoint falls back to the one before, with a warning", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { ...LEAGUE, iterations: 6 });
  const adapter = space.adapterOf("run"), metrics = space.metricsOf("run");
  const latest = space.file("run", "checkpoints", "latest.safetensors");
  const flipBit = (bytes: Uint8Array) => bytes.with(-8, bytes.at(-8)! ^ 1);
  const damages: [(bytes: Uint8Array) => Uint8Array, RegExp][] = [
    [flipBit, /checksum does not match/],
    [(bytes) => bytes.subarray(0, 10_000), /cut short/],
    [(bytes) => bytes.fill(0), /latest\.safetensors/],
  ];
  for (const [damage, cause] of damages) {
    Deno.writeFileSync(latest, damage(Deno.readFileSync(latest)));
    const warnings: string[] = [];
    const onProgress = (progress: Progress) =>
      progress.phase === "warning" && warnings.push(progress.message);
    await train({ out: run, resume: true, onProgress });
    assert.match(warnings[0], cause);
    assert.match(warnings[0], /checkpoint of iteration 4/);
    assert.deepEqual([space.adapterOf("run"), space.metricsOf("run")], [adapter, metrics]);
  }
});

Deno.test("the best checkpoint outlives a worse one", async () => {
  using space = await workspace();
  let isUpsideDown = false;
  // Late in the run, training rewards losing, while validation still counts wins.
  const env: Environment = {
    ...bandit,
    *play() {
      const won = (yield PICK) === "b";
      return { observation: "done", reward: Number(won !== isUpsideDown), won };
    },
  };
  const { run, evaluation } = await space.train("run", {
    ...{ env, iterations: 40, checkpointEvery: 4, attempts: 1, groupSize: 32 },
    update: { entropy: 0.2 },
    evaluation: { instances: 32, checkpointInstances: 32 },
    onProgress: (progress) => isUpsideDown = progress.phase === "train" && progress.done >= 8,
  });
  const { iteration, score } = await stateOf(space.file("run", "checkpoints", "best.safetensors"));
  const best = await evaluate(run, { env, backend: "cpu", instances: 32, best: true });
  assert.ok(iteration <= 8 && score > 0.9 && best.success[0] > 0.9 && evaluation.success[0] < 0.1);
});

Deno.test({
  name: "a full disk is named, and leaves the last checkpoint good",
  ignore: Deno.build.os !== "linux",
  async fn() {
    using space = await workspace();
    await space.train("whole", { ...LEAGUE, iterations: 6 });
    const draft = space.file("run", "checkpoints", "next.safetensors.partial");
    const onProgress = (progress: Progress) =>
      progress.phase === "train" && progress.done === 3 && Deno.symlinkSync("/dev/full", draft);
    const attempt = space.train("run", { ...LEAGUE, iterations: 6, onProgress });
    await assertRefused(attempt, /disk .* is full/);
    const { iteration } = await stateOf(space.file("run", "checkpoints", "latest.safetensors"));
    assert.equal(iteration, 2);
    await train({ out: space.file("run"), resume: true });
    assert.equal(space.adapterOf("run"), space.adapterOf("whole"));
  },
});

testOnWebGpu("a lost device is named, and the run resumes from its checkpoint", async () => {
  using space = await workspace();
  using restore = new DisposableStack();
  const { requestDevice } = GPUAdapter.prototype;
  let device: GPUDevice;
  GPUAdapter.prototype.requestDevice = async function (descriptor) {
    return device = await requestDevice.call(this, descriptor);
  };
  restore.defer(() => GPUAdapter.prototype.requestDevice = requestDevice);
  const attempt = space.train("run", {
    ...{ env: bandit, backend: "webgpu", iterations: 5, checkpointEvery: 2 },
    onProgress: (progress) => progress.phase === "train" && progress.done === 3 && device.destroy(),
  });
  await assertRefused(attempt, /device was lost.*last checkpoint of .*run is good/);
  assert.equal(
    (await stateOf(space.file("run", "checkpoints", "latest.safetensors"))).iteration,
    2,
  );
  await train({ env: bandit, out: space.file("run"), resume: true, backend: "cpu" });
  assert.deepEqual(space.metricsOf("run").map(({ iteration }) => iteration), [1, 2, 3, 4, 5]);
});

Deno.test("a run whose gradients are never finite stops, with its checkpoint untouched", async () => {
  using space = await workspace();
  const attempt = space.train("run", {
    env: bandit,
    iterations: 50,
    credit: { rewardScale: 1e38 },
  });
  await assertRefused(attempt, /no gradient was finite in iterations 1 to 10/);
  assert.equal((await stateOf(space.file("run", "checkpoints", "latest.safetensors"))).steps, 0);
});

Deno.test("a step that hangs is reported with its place, and the run resumes past it", async () => {
  using space = await workspace();
  let hangs = false;
  const env: Environment = {
    ...bandit,
    async *play(setup) {
      yield PICK;
      if (hangs) await new Promise(() => {});
      return yield* bandit.play(setup) as Generator<never>;
    },
  };
  const settings = { env, iterations: 4, checkpointEvery: 1, stepTimeout: 0.05 };
  await space.train("whole", settings);
  const onProgress = (progress: Progress) =>
    hangs = progress.phase === "train" && progress.done === 2;
  const attempt = space.train("run", { ...settings, onProgress });
  await assertRefused(
    attempt,
    /bandit failed at instance \d+, step 1: it gave no answer in 0.05 s/,
  );
  hangs = false;
  await train({ env, out: space.file("run"), resume: true });
  assert.equal(space.adapterOf("run"), space.adapterOf("whole"));
});

Deno.test("a folder with no saved settings takes a new run, but is not resumed", async () => {
  using space = await workspace();
  const out = space.file("run");
  Deno.mkdirSync(out);
  await assertRefused(train({ out, resume: true }), /holds no run to resume/);
  for (const name of ["lock", "lock.owner", "config.json.partial"]) {
    Deno.writeTextFileSync(space.file("run", name), "");
  }
  await assertRefused(train({ out, resume: true }), /holds no run to resume/);
  await space.train("run", { env: bandit });
  assert.equal(space.metricsOf("run").length, 3);
});
