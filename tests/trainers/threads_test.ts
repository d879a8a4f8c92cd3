import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { InputError, type Progress, type TrainOptions } from "../../mod.ts";
import { assertWithin } from "../support/close.ts";
import { REPOSITORY } from "../support/scripts.ts";
import { countingThreads } from "../support/threads.ts";
import { workspace } from "../support/training.ts";

/** Kuhn poker as a user's module. `onLoad` and `onPlay` are statements, which may ask `isCopy`. */
async function userSpace({ fields = "copyable: true", onLoad = "", onPlay = "" } = {}) {
  const space = await workspace(), module = space.file("game.js"), log = space.file("log");
  Deno.writeTextFileSync(
    module,
    `import { kuhn } from "${REPOSITORY}envs/kuhn/mod.ts";
    const isCopy = "WorkerGlobalScope" in globalThis;
    const note = (text) => Deno.writeTextFileSync(${JSON.stringify(log)}, text, { append: true });
    export default ({ label = "" }) => {
      ${onLoad};
      note(label + "open ");
      return {
        ...kuhn,
        ${fields},
        async *play(setup) {
          ${onPlay};
          return yield* kuhn.play(setup);
        },
        close: () => new Promise((done) => setTimeout(done, 20)).then(() => note("close ")),
      };
    };`,
  );
  const warnings: string[] = [];
  const onProgress = (progress: Progress) =>
    progress.phase === "warning" && warnings.push(progress.message);
  const settings = { env: module, groups: 17, iterations: 2, threads: 2, onProgress };
  return {
    ...space,
    module,
    warnings,
    log: () => Deno.readTextFileSync(log),
    train: (name: string, options: TrainOptions = {}) =>
      space.train(name, { ...settings, ...options }),
  };
}

Deno.test("1, 2 and 5 threads give the same warm start, adapter, league and evaluation", async () => {
  using space = await userSpace();
  const evaluations: unknown[] = [];
  for (const threads of [1, 2, 5]) {
    const settings = {
      ...{
        threads,
        shards: 8,
        groups: 64,
        iterations: 3,
        league: { every: 1 },
        reflection: { kl: 0.1 },
      },
      ...{
        model: undefined,
        builtin: { tokens: 4000 },
        evaluation: { instances: 256, solve: false },
      },
    };
    const started = await countingThreads(async () =>
      evaluations.push((await space.train(`${threads}`, settings)).evaluation)
    );
    // Training has a thread for each but this one, and the warm start one for each further shard.
    assert.ok(threads === 1 ? started === 0 : started >= threads, `${started} threads started`);
    assert.equal(space.adapterOf(`${threads}`), space.adapterOf("1"));
    assert.deepEqual(space.metricsOf(`${threads}`), space.metricsOf("1"));
    assert.deepEqual(evaluations.at(-1), evaluations[0]);
  }
});

Deno.test("a run in shards learns what it would as one batch", async () => {
  using sharded = await userSpace(), whole = await userSpace({ fields: "copyable: false" });
  await sharded.train("run");
  await whole.train("run", { shards: 1 });
  const [own, expected] = [sharded, whole].map((space) => space.metricsOf("run")[1]);
  assert.deepEqual(own.reward, expected.reward);
  assertWithin([own.loss, own.gradNorm], [expected.loss, expected.gradNorm], 1e-5, "the update");
});

Deno.test("a solver gets its opponents as they are", async () => {
  const ceiling = `ceiling: ({ population: [{ opponent }], random }) =>
    ({ winnable: Number(opponent({ observation: "", actions: ["bet"] }, random) === "bet") })`;
  using space = await userSpace({ fields: `copyable: true, ${ceiling}` });
  const { evaluation } = await space.train("run", { iterations: 8, opponents: { random: 1 } });
  assert.deepEqual(evaluation.ceiling, { winnable: 1 });
});

Deno.test("each thread loads one copy, with the options, and closes it before the end", async () => {
  using space = await userSpace();
  await space.train("run", { env: { name: space.module, label: "my " } });
  assert.equal(space.log(), "my open my open close close ");
});

Deno.test("no copy is made unasked, beside a limit on attempts, or of an object", async () => {
  for (const fields of ["x: 0", "copyable: false", "copyable: true, concurrency: 99"]) {
    using space = await userSpace({ fields });
    await space.train("run");
    assert.equal(space.log(), "open close ");
  }
  using space = await userSpace();
  const env = (await import(pathToFileURL(space.module).href)).default({});
  await space.train("run", { env });
  assert.equal(space.log(), "open ");
});

Deno.test("threads share the gradients of an environment that cannot be copied", async () => {
  using space = await userSpace({ fields: "copyable: false" });
  assert.equal(await countingThreads(() => space.train("2", { groups: 64 })), 1);
  await space.train("1", { groups: 64, threads: 1 });
  assert.equal(space.adapterOf("2"), space.adapterOf("1"));
});

Deno.test("copyable must be true or false", async () => {
  using space = await userSpace({ fields: `copyable: "no"` });
  await assert.rejects(space.train("run"), /not an environment.*copyable/s);
});

Deno.test("a copy that cannot load is warned of, and the run gives the same adapter", async () => {
  using usual = await userSpace();
  using barred = await userSpace({ onLoad: `if (isCopy) throw new Error("the port is taken")` });
  await usual.train("run");
  await barred.train("run");
  assert.equal(barred.adapterOf("run"), usual.adapterOf("run"));
  assert.deepEqual(usual.warnings, []);
  assert.match(barred.warnings.join(), /a thread could not start.*the port is taken/);
  assert.equal(barred.log(), "open close ");
});

Deno.test("a copy's faults are reported with their place", async () => {
  const faults = [
    [`throw new Error("jam", { cause: () => {} })`, /failed at instance \d+, step 0: jam/],
    ["await new Promise(() => {})", /failed at instance \d+, step 0: it gave no answer/],
  ] as const;
  for (const [fault, message] of faults) {
    using space = await userSpace({ onPlay: `if (isCopy) ${fault}` });
    await assert.rejects(
      space.train("run", { stepTimeout: 1 }),
      (error) => error instanceof InputError && message.test(error.message),
    );
    assert.equal(space.log(), "open open close close ");
  }
});

Deno.test("a run that is stopped closes both copies", async () => {
  using space = await userSpace();
  const stop = new AbortController();
  const onProgress = ({ phase }: Progress) => phase === "train" && stop.abort();
  await assert.rejects(
    space.train("run", { iterations: 9, onProgress, signal: stop.signal }),
    { name: "AbortError" },
  );
  assert.equal(space.log(), "open open close close ");
});
