/** A run that is resumed with another length, rate or entropy goes on in its schedules. */

import assert from "node:assert/strict";
import { cpSync, existsSync, rmSync } from "node:fs";
import { RandomStream } from "../../kernels/random.ts";
import { type Progress, train, type TrainOptions } from "../../mod.ts";
import { poolSeeds } from "../../report/pool.ts";
import { readRecord } from "../../report/record.ts";
import { scheduleAt, type Stage } from "../../trainers/algorithm/schedule.ts";
import { configSchema } from "../../trainers/config/schema.ts";
import { assertNear } from "../envs/support.ts";
import { assertRefused, digestOf } from "../support/folders.ts";
import { bandit } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

const resume = (out: string, changes: TrainOptions) =>
  train({ env: bandit, out, resume: true, ...changes });

Deno.test("a change of length moves neither schedule, and both then only fall", () => {
  for (let seed = 0; seed < 200; seed++) {
    const random = new RandomStream(seed), stages: Stage[] = [];
    let config = configSchema.parse({ iterations: 20 + random.int(200) });
    // The warm-up is over.
    let iteration = Math.ceil(config.iterations / 20), last = scheduleAt(config, iteration);
    for (let stage = 0; stage < 4; stage++) {
      const until = Math.min(config.iterations, iteration + 1 + random.int(config.iterations));
      while (iteration < until) {
        const now = scheduleAt(config, ++iteration, stages);
        assert.ok(now.learningRate <= last.learningRate + 1e-15, `seed ${seed}`);
        assert.ok(now.entropyFactor <= last.entropyFactor + 1e-12, `seed ${seed}`);
        last = now;
      }
      stages.push({ until, iterations: config.iterations });
      config = { ...config, iterations: until + 1 + random.int(200) };
      assertNear(Object.values(scheduleAt(config, iteration, stages)), Object.values(last));
    }
    const { learningRate, entropyDecay } = config.update;
    const end = scheduleAt(config, config.iterations, stages);
    assertNear(Object.values(end), [learningRate / 10, entropyDecay]);
  }
});

Deno.test("a finished run goes on at its last rate, or at the rate and entropy that it is given", async () => {
  using space = await workspace();
  const update = { learningRate: 0.02, entropy: 0.5, entropyDecay: 0.25 };
  const { run } = await space.train("run", { env: bandit, iterations: 4, update });
  const ratesOf = (name: string) => space.metricsOf(name).slice(4).map((line) => line.learningRate);
  const goOn = async (name: string, changes: TrainOptions["update"]) => {
    const warnings: string[] = [];
    const onProgress = (progress: Progress) =>
      progress.phase === "warning" && warnings.push(progress.message);
    cpSync(run, space.file(name), { recursive: true });
    await resume(space.file(name), { iterations: 6, update: changes, onProgress });
    return warnings.join();
  };
  assert.equal(await goOn("longer", {}), "");
  assertNear(ratesOf("longer"), [0.002, 0.002]);
  assert.match(
    await goOn("slower", { learningRate: 0.01 }),
    /rate of 0.001 and an entropy bonus of 0.125/,
  );
  assertNear(ratesOf("slower"), [0.001, 0.001]);
  await goOn("constant", { learningRate: 0.005, schedule: "constant" });
  assert.deepEqual(ratesOf("constant"), [0.005, 0.005]);

  await goOn("same-entropy", { entropy: 0.125, entropyDecay: 1 });
  await goOn("more-entropy", { entropy: 2 });
  assert.equal(space.adapterOf("same-entropy"), space.adapterOf("longer"));
  assert.notEqual(space.adapterOf("more-entropy"), space.adapterOf("longer"));

  const unbroken = await space.train("unbroken", { env: bandit, iterations: 6, update, seed: 1 });
  const records = await Promise.all([unbroken.run, space.file("longer")].map(readRecord));
  assert.equal(poolSeeds(records).length, 2);

  const config = digestOf(`${run}/config.json`);
  await assertRefused(
    resume(run, { update: { entropy: 1 } }),
    /update\.entropy .* raise iterations/,
  );
  assert.deepEqual([digestOf(`${run}/config.json`), existsSync(`${run}/stages.json`)], [
    config,
    false,
  ]);
});

Deno.test("a later stage survives a stop, and the loss of its checkpoints", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: bandit, iterations: 4, checkpointEvery: 2 });
  for (const name of ["stopped", "damaged"]) cpSync(run, space.file(name), { recursive: true });
  const changes = { iterations: 8, update: { learningRate: 0.01 } };
  await resume(run, changes);

  for (const phase of ["start", "train"]) {
    const stop = new AbortController();
    const onProgress = (progress: Progress) => progress.phase === phase && stop.abort();
    await assert.rejects(
      resume(space.file("stopped"), { ...changes, onProgress, signal: stop.signal }),
    );
  }
  await resume(space.file("stopped"), {});
  assert.equal(space.adapterOf("stopped"), space.adapterOf("run"));

  const onProgress = (progress: Progress) => progress.phase === "start" && assert.fail("killed");
  await assert.rejects(resume(space.file("damaged"), { ...changes, onProgress }), /killed/);
  rmSync(space.file("damaged/checkpoints/latest.safetensors"));
  await resume(space.file("damaged"), {});
  // Iteration 2 of 4 is half-way down the cosine, and six iterations share the other half.
  assertNear(
    space.metricsOf("damaged").slice(2).map((line) => line.learningRate),
    [0, 1, 2, 3, 4, 5].map((step) => 0.01 * (0.55 + 0.45 * Math.cos(Math.PI * (0.5 + step / 12)))),
  );
});

Deno.test("a run of no iterations starts its schedules when it is given some", async () => {
  using space = await workspace();
  const { run } = await space.train("run", {
    env: bandit,
    iterations: 0,
    update: { learningRate: 0.5 },
  });
  await resume(run, { iterations: 3, update: { learningRate: 0.02 } });
  await space.train("unbroken", { env: bandit, iterations: 3 });
  assert.equal(space.adapterOf("run"), space.adapterOf("unbroken"));
});
