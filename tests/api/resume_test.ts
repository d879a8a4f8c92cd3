/** What was trained is never overwritten, and a run notices when what it depends on has changed. */

import assert from "node:assert/strict";
import { cpSync, existsSync, rmSync } from "node:fs";
import { type Environment, evaluate, loadAgent, type Progress, train } from "../../mod.ts";
import { readTensors, writeTensors } from "../../models/hf/safetensors.ts";
import { exportRun } from "../../trainers/run/export.ts";
import { RunFolder } from "../../trainers/run/folder.ts";
import { readAgent } from "../../trainers/run/saved_agent.ts";
import { writeChatModel } from "../support/chat.ts";
import { assertRefused, digestOf, filesIn, readJsonFile } from "../support/folders.ts";
import { bandit, duel, PICK } from "../support/toys.ts";
import { TINY, workspace } from "../support/training.ts";

const ON_CPU = { backend: "cpu", threads: 1, instances: 8 } as const;

const snapshot = (run: string) => filesIn(run).map((name) => [name, digestOf(`${run}/${name}`)]);
const remove = (path: string) => rmSync(path, { recursive: true });

function stopAfter(done: number, stop: () => void = () => assert.fail("killed")) {
  return (progress: Progress) => progress.phase === "train" && progress.done === done && stop();
}

function collectWarnings(warnings: string[]) {
  return (progress: Progress) => progress.phase === "warning" && warnings.push(progress.message);
}

/** A two-player module. Random play never meets `jackpot`, so only the code shows a change to it. */
function writeGame(folder: string, { prize = 1, jackpot = 5, comment = "" } = {}) {
  Deno.mkdirSync(folder, { recursive: true });
  Deno.writeTextFileSync(`${folder}/rival.ts`, `export default () => "a";`);
  Deno.writeTextFileSync(`${folder}/prizes.ts`, `export const jackpot = ${jackpot};`);
  Deno.writeTextFileSync(
    `${folder}/game.ts`,
    `import { jackpot } from "./prizes.ts"; ${comment}
    export default {
      name: "game", rules: "rules", opponents: { b: () => () => "b" },
      async *play({ instance, opponent }) {
        const turn = ${JSON.stringify(PICK)}, won = (yield turn) !== await opponent(turn);
        return { observation: "done", reward: instance === 7 ? jackpot : won ? ${prize} : 0, won };
      },
    };`,
  );
  return `${folder}/game.ts`;
}

async function nudgeWeights(model: string) {
  const path = `${model}/model.safetensors`, { tensors } = await readTensors(path);
  [...tensors.values()].at(-1)!.data[0] += 0.01;
  await writeTensors(path, tensors);
}

Deno.test("a run that lost its checkpoints or its base is refused, and left as it was", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: bandit, model: undefined, attempts: 1 });
  const cases: [string[], RegExp][] = [
    [["checkpoints"], /checkpoints\/ is gone.*--model \S+base --set adapter=\S+adapter$/],
    [["base"], /base model .* is gone.*--set adapter=\S+adapter$/],
    [["base", "checkpoints"], /base model .* is gone/],
    [["checkpoints", "adapter"], /checkpoints\/ is gone.*config\.json$/],
  ];
  for (const [lost, cause] of cases) {
    const out = space.file(lost.join("-"));
    cpSync(run, out, { recursive: true });
    for (const name of lost) remove(`${out}/${name}`);
    const before = snapshot(out);
    await assertRefused(train({ env: bandit, out, resume: true, iterations: 5 }), cause);
    assert.deepEqual(snapshot(out), before);
  }

  const more = { env: bandit, resume: true, iterations: 5 };
  await train({ ...more, out: space.file("base"), model: `${run}/base` });
  await train({ ...more, out: run });
  assert.equal(space.adapterOf("base"), space.adapterOf("run"));
  assert.deepEqual(snapshot(space.file("base", "base")), snapshot(`${run}/base`));
});

Deno.test("an adapter that is ahead of the last checkpoint is kept when the run resumes", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: bandit });
  const trained = space.adapterOf("run"), warnings: string[] = [];
  remove(`${run}/checkpoints/latest.safetensors`);
  const onProgress = collectWarnings(warnings);
  await train({ env: bandit, out: run, resume: true, iterations: 1, onProgress });
  assert.match(warnings[0], /iteration 0, so it is kept with its metrics as \S+adapter-kept-1$/);
  assert.equal(digestOf(`${run}/adapter-kept-1/adapter_model.safetensors`), trained);
  assert.equal(space.metricsOf("run/adapter-kept-1").length, 3);
});

Deno.test("a trainer whose folder is renamed stops, and spares a new run at the old path", async () => {
  using space = await workspace();
  const { run: other } = await space.train("other", { env: bandit, seed: 1 });
  const before = snapshot(other);
  const onProgress = stopAfter(2, () => {
    Deno.renameSync(space.file("run"), space.file("moved"));
    Deno.renameSync(other, space.file("run"));
  });
  const attempt = space.train("run", { env: bandit, checkpointEvery: 1, onProgress });
  await assertRefused(attempt, /was moved, deleted or taken over/);
  assert.deepEqual(snapshot(space.file("run")), before);
  await train({ env: bandit, out: space.file("moved"), resume: true });
  assert.equal(space.metricsOf("moved").length, 3);
});

Deno.test("runs that start together with no folder named each get their own", async () => {
  using space = await workspace();
  using restore = new DisposableStack();
  restore.adopt(Deno.cwd(), Deno.chdir);
  Deno.chdir(space.path);
  const settings = { ...TINY, env: bandit, model: space.file("model"), iterations: 1 };
  const results = await Promise.all([1, 2, 3].map((seed) => train({ ...settings, seed })));
  assert.deepEqual(
    results.map(({ run }) => run).sort(),
    [1, 2, 3].map((number) => space.file("runs", `bandit-${number}`)),
  );
});

Deno.test("other base weights are refused by all that opens a run", async () => {
  using space = await workspace();
  const chat = await writeChatModel(space.file("chat"));
  for (const [name, model] of Object.entries({ builtin: space.file("model"), pretrained: chat })) {
    const { run } = await space.train(name, { env: bandit, model, iterations: 1, attempts: 1 });
    await nudgeWeights(model === chat ? chat : `${run}/base`);
    const uses = [
      () => train({ env: bandit, out: run, resume: true }),
      () => evaluate(run, { ...ON_CPU, env: bandit }),
      () => loadAgent(run, { env: bandit }),
      () => exportRun(run, space.file("exported")),
    ];
    for (const use of uses) await assertRefused(use(), /holds other weights than the base model/);
  }
});

Deno.test("a pretrained run finds its model's new place, and survives a lost record of it", async () => {
  using space = await workspace();
  const model = await writeChatModel(space.file("chat")), moved = space.file("elsewhere");
  const settings = { env: bandit, model, iterations: 1, attempts: 1 };
  const { run } = await space.train("run", settings);
  const before = await evaluate(run, { ...ON_CPU, env: bandit });
  Deno.renameSync(model, moved);
  await assertRefused(evaluate(run, { env: bandit }), /no longer in .*chat: .* --model/);
  assert.deepEqual(await evaluate(run, { ...ON_CPU, env: bandit, model: moved }), before);

  await train({ env: bandit, out: run, resume: true, model: moved });
  remove(`${run}/pretrained.json`);
  await train({ env: bandit, out: run, resume: true });
  assert.deepEqual(await evaluate(run, { ...ON_CPU, env: bandit }), before);
  assert.ok(existsSync(`${run}/pretrained.json`));
});

Deno.test("resume refuses an edited environment by name, and an evaluation says so", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: writeGame(space.file("first")) });
  const edits: [object, RegExp | undefined][] = [
    [{ comment: "// A note changes nothing.\n" }, undefined],
    [{ prize: 2 }, /change to the environment's rewards, the environment's code/],
    [{ jackpot: 6 }, /change to the environment's code/],
  ];
  for (const [index, [edit, cause]] of edits.entries()) {
    // Deno imports a path only once, so each edit has a folder of its own.
    const env = writeGame(space.file(`edit-${index}`), edit);
    const { warnings } = await evaluate(run, { ...ON_CPU, env });
    if (!cause) {
      assert.deepEqual(warnings, []);
      await train({ env, out: run, resume: true });
      continue;
    }
    assert.match(warnings.join(), cause);
    await assertRefused(train({ env, out: run, resume: true }), cause);
  }
  await train({ env: space.file("edit-2/game.ts"), out: run, resume: true, acceptChanges: true });
  assert.deepEqual((await evaluate(run, ON_CPU)).warnings, []);
});

Deno.test("an environment that is an object has a fingerprint, unless its play is chance", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: duel });
  const edited = train({ env: { ...duel, rules: "go" }, out: run, resume: true });
  await assertRefused(edited, /change to the environment's rules/);

  let attempts = 0;
  const drifting: Environment = {
    ...bandit,
    *play() {
      yield PICK;
      return { observation: "done", reward: attempts++ % 7, won: false };
    },
  };
  const { run: out } = await space.train("drifting", { env: drifting, freshInstances: true });
  await train({ env: drifting, out, resume: true, iterations: 4 });
  assert.equal(space.metricsOf("drifting").length, 4);
});

Deno.test("a copied or moved project uses its own modules, and trains on as if it had stayed", async () => {
  using space = await workspace();
  const settings = (project: string) => ({
    env: writeGame(space.file(project)),
    opponents: { [space.file(project, "rival.ts")]: 1, b: 1 },
    ...{ iterations: 6, groups: 16, league: { every: 1 } },
  });
  await space.train("whole/run", settings("whole"));
  const stop = new AbortController(), onProgress = stopAfter(3, () => stop.abort());
  await assert.rejects(
    space.train("old/run", { ...settings("old"), onProgress, signal: stop.signal }),
  );

  cpSync(space.file("old"), space.file("copy"), { recursive: true });
  writeGame(space.file("copy"), { prize: 100 });
  assert.ok((await evaluate(space.file("copy/run"), ON_CPU)).reward[0]! > 1);

  Deno.renameSync(space.file("old"), space.file("new"));
  await train({ out: space.file("new/run"), resume: true });
  assert.equal(space.adapterOf("new/run"), space.adapterOf("whole/run"));
  const winRates = async (run: string) =>
    JSON.parse(
      (await readTensors(space.file(run, "checkpoints/latest.safetensors"))).metadata.state,
    ).winRates;
  assert.deepEqual(await winRates("new/run"), await winRates("whole/run"));

  // A run that leaves its project behind still finds it.
  Deno.renameSync(space.file("new/run"), space.file("alone"));
  assert.deepEqual((await evaluate(space.file("alone"), ON_CPU)).warnings, []);
  remove(space.file("new"));
  await assertRefused(evaluate(space.file("alone")), /game\.ts: name its new place with --env/);
});

for (const weights of ["lora", "all"] as const) {
  Deno.test(`a killed run of ${weights} weights names the iteration that it hands over`, async () => {
    using space = await workspace();
    const settings = { env: bandit, weights, iterations: 6, checkpointEvery: 2 };
    const run = space.file("run"), own = `${run}/${weights === "all" ? "model" : "adapter"}`;
    const describe = async () => {
      const { iteration, warnings } = await evaluate(run, { ...ON_CPU, env: bandit });
      return `${iteration}: ${warnings}`;
    };
    await assert.rejects(space.train("run", { ...settings, onProgress: stopAfter(1) }), /killed/);
    assert.match(await describe(), /^0: .*untrained, from iteration 0 of 6$/);
    await assertRefused(loadAgent(run, { env: bandit }), /only the untrained agent/);

    cpSync(own, space.file("untrained"), { recursive: true });
    const resumed = train({ env: bandit, out: run, resume: true, onProgress: stopAfter(3) });
    await assert.rejects(resumed, /killed/);
    assert.match(await describe(), /^2: .*from iteration 2 of 6$/);

    // This is what a kill between a checkpoint and its agent leaves.
    const trained = await readAgent(new RunFolder(run));
    cpSync(space.file("untrained"), own, { recursive: true });
    const { iteration, adapter, tensors } = await readAgent(new RunFolder(run));
    const expected = trained.base.kind === "builtin" && (trained.adapter ?? trained.base).tensors;
    assert.deepEqual([iteration, adapter?.tensors ?? tensors], [2, expected]);

    await train({ env: bandit, out: run, resume: true });
    assert.equal(await describe(), "6: ");
    remove(`${run}/checkpoints`);
    assert.match(await describe(), /^null: .*iteration is unknown$/);
  });
}

Deno.test("the fingerprint of a game stays what saved runs have recorded", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: duel, iterations: 0 });
  const parts = Object.values<string>(readJsonFile(`${run}/fingerprints.json`).run).slice(0, 3);
  assert.deepEqual(parts.map((hash) => hash.slice(0, 8)), ["13c43d05", "464ac5a8", "86309fca"]);
});

Deno.test("a file of the same name elsewhere does not pass for the run's own", async () => {
  using space = await workspace();
  for (const [name, seed] of [["a/rival", 1], ["b/rival", 2]] as const) {
    await space.train(name, { env: duel, seed });
  }
  const against = (name: string) => ({ env: duel, opponents: { [`run:${space.file(name)}`]: 1 } });
  await space.train("run", against("a/rival"));
  await assert.rejects(
    space.train("run", { ...against("b/rival"), resume: true }),
    /with a changed opponents/,
  );

  // A run of format 1 has no fingerprint of its base model.
  const [own, other] = [
    await writeChatModel(space.file("a/chat")),
    await writeChatModel(space.file("b/chat")),
  ];
  const weights = Deno.readFileSync(`${other}/model.safetensors`);
  Deno.writeFileSync(`${other}/model.safetensors`, weights.fill(0, -256));
  const { run } = await space.train("old", {
    env: "kuhn",
    model: own,
    iterations: 0,
    evaluation: { solve: false },
  });
  Deno.removeSync(`${run}/fingerprints.json`);
  await assert.rejects(train({ out: run, resume: true, model: other }), /with a changed model/);
  await assert.rejects(evaluate(run, { model: other }), /holds other weights/);
});

Deno.test("a resume repeats the run's choice of CPU kernels, in every replica", async () => {
  using space = await workspace();
  const resumeOn = async (name: string, instructions?: string) => {
    await space.train(name, { env: duel, iterations: 0 });
    const path = space.file(name, "device.json"), saved = JSON.parse(Deno.readTextFileSync(path));
    if (instructions) {
      Deno.writeTextFileSync(path, JSON.stringify({ ...saved, variants: { instructions } }));
    }
    await space.train(name, { env: duel, resume: true });
    return JSON.parse(Deno.readTextFileSync(path)).variants.instructions;
  };
  assert.equal(await resumeOn("wasm", "wasm"), "wasm");
  // WebAssembly and native code round differently.
  assert.equal(
    await resumeOn("usual") === "wasm",
    space.adapterOf("usual") === space.adapterOf("wasm"),
  );
});
