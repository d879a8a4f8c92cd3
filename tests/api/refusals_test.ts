/** Bad input is refused with its cause, before anything is written. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { evaluate, loadAgent, train, type TrainOptions } from "../../mod.ts";
import { assertRefused, digestOf, editJson, filesIn } from "../support/folders.ts";
import { bandit } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

function contentsOf(folder: string) {
  return [
    Array.from(Deno.readDirSync(folder), ({ name }) => name).sort(),
    filesIn(folder).map((name) => [name, digestOf(join(folder, name))]),
  ];
}

async function assertLeftAlone(folder: string, attempt: () => Promise<unknown>, cause: RegExp) {
  const before = contentsOf(folder);
  await assertRefused(attempt(), cause);
  assert.deepEqual(contentsOf(folder), before, `something was written before ${cause}`);
}

function* endlessAndMessy() {
  using _mess = { [Symbol.dispose]: () => assert.fail("cannot clean up") };
  while (true) yield { observation: "again", actions: ["wait"] };
}

const BAD_SETTINGS: Record<string, [object, RegExp]> = {
  "a misspelt key": [{ iteration: 3 }, /iteration/],
  "a misspelt inner key": [{ update: { learnignRate: 0.1 } }, /update.*learnignRate/],
  "a group of one": [{ groupSize: 1 }, /groupSize/],
  "a rate that is not a number": [{ update: { learningRate: NaN } }, /update\.learningRate/],
  "an environment whose play is no generator": [
    { env: { ...bandit, play: () => ({}) } },
    /step 0: play\(\) must be a generator/,
  ],
  "an environment that fails to clean up after a time-out": [
    { env: { ...bandit, play: endlessAndMessy } },
    /instance \d+, step 8: cannot clean up/,
  ],
  "heads that do not divide the width": [{ builtin: { width: 16, heads: 3 } }, /builtin/],
  "an unknown method": [{ method: "ppo" }, /method/],
  "an unknown preset": [{ preset: "toString" }, /no preset "toString". It has: paper/],
  "an unknown environment": [{ env: "chess" }, /unknown environment "chess"/],
  "a missing environment module": [{ env: "./missing.ts" }, /cannot import .*missing\.ts/],
  "an object that is no environment": [
    { env: { name: "x", play: 1 } },
    /not an environment.*rules/,
  ],
  "an option that the environment lacks": [{ env: { name: "kuhn", cards: 4 } }, /env\.cards/],
  "an unknown opponent": [{ opponents: { shark: 1 } }, /no opponent "shark"/],
  "no opponents": [{ opponents: {} }, /at least one opponent/],
  "an opponent that is no run": [{ opponents: { "run:missing": 1 } }, /not a run folder/],
  "an unknown closing opponent": [{ evaluation: { opponent: "shark" } }, /no opponent "shark"/],
  "an opponent in a task played alone": [{ env: bandit, opponents: { random: 1 } }, /played alone/],
  "a league in a task played alone": [{ env: bandit, league: { every: 1 } }, /league/],
  "a second seat in a task played alone": [{ env: bandit, seats: ["second"] }, /no second seat/],
  "a closing second seat in a task played alone": [
    { env: bandit, evaluation: { seat: "second" } },
    /no second seat/,
  ],
  "a model that is no folder": [{ model: "/no/such/model" }, /not a model folder/],
  "a base from another environment": [{ env: "tictactoe" }, /made for another environment/],
  "resuming what never started": [{ resume: true }, /not a run folder/],
};

for (const [fault, [settings, cause]] of Object.entries(BAD_SETTINGS)) {
  Deno.test(`training refuses ${fault}, and writes nothing`, async () => {
    using space = await workspace();
    await assertLeftAlone(
      space.path,
      () => space.train("run", { env: "kuhn", ...settings }),
      cause,
    );
  });
}

Deno.test("a folder in use is refused and left as it was", async () => {
  using space = await workspace();
  await space.train("run", { env: bandit });
  const into = (name: string) => () => space.train(name, { env: bandit });
  await assertLeftAlone(space.path, into("run"), /already holds a run/);
  await Deno.mkdir(space.file("notes"));
  await Deno.writeTextFile(space.file("notes", "todo.txt"), "mine");
  for (const name of ["notes", "notes/todo.txt"]) {
    await assertLeftAlone(space.path, into(name), /not an empty folder/);
  }
});

Deno.test("resuming with a changed setting is refused, and the setting named", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: "kuhn", opponents: { random: 1 } });
  const changes: [TrainOptions, RegExp][] = [
    [{ seed: 5 }, /changed seed:/],
    [
      { update: { clip: 0.5 }, lora: { rank: 9 } },
      /changed update\.clip, lora\.rank:/,
    ],
    [{ opponents: { aggressive: 1 } }, /changed opponents\./],
    [{ env: "tictactoe" }, /changed env\.name/],
  ];
  for (const [change, cause] of changes) {
    await assertLeftAlone(run, () => train({ out: run, resume: true, ...change }), cause);
  }
});

Deno.test("a run is refused while another trainer has it", async () => {
  using space = await workspace();
  let refusal: Promise<void> | undefined;
  await space.train("run", {
    env: {
      ...bandit,
      async *play(setup) {
        await refusal;
        return yield* bandit.play(setup);
      },
    },
    onProgress({ phase }) {
      if (phase !== "start") return;
      refusal ??= assertRefused(
        space.train("run", { env: bandit, resume: true }),
        /another process/,
      );
    },
  });
  await refusal;
});

Deno.test("a run in a newer format is refused by everything that opens one", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: "kuhn" });
  editJson(space.file("run", "config.json"), { formatVersion: 999, futureSetting: true });
  for (const open of [evaluate, loadAgent, (out: string) => train({ out, resume: true })]) {
    await assertLeftAlone(run, () => open(run), /format 999.*upgrade/);
  }
});

Deno.test("damage to both checkpoints is refused, not trained over", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: "kuhn" });
  for (const slot of ["latest", "previous"]) {
    await Deno.truncate(space.file("run", "checkpoints", `${slot}.safetensors`), 10_000);
  }
  const resume = () => train({ out: run, resume: true, iterations: 9 });
  await assertLeftAlone(run, resume, /latest\.safetensors is cut short/);
});

Deno.test("a run cannot resume for fewer iterations than it has done", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: "kuhn", iterations: 3 });
  const resume = () => train({ out: run, resume: true, iterations: 2 });
  await assertLeftAlone(run, resume, /has done 3 iterations/);
});

Deno.test("an evaluation that makes no sense is refused", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: bandit, memory: "history" });
  await assertRefused(evaluate(run), /pass it again as the env option/);
  const faults: [object, RegExp][] = [
    [{ instances: 0 }, /instances/],
    [{ attempt: 5 }, /attempt/],
    [{ seat: "second" }, /no second seat/],
    [{ opponent: "random" }, /played alone/],
    [{ reflections: "blank" }, /no reflections to blank/],
  ];
  for (const [options, cause] of faults) {
    await assertRefused(evaluate(run, { env: bandit, ...options }), cause);
  }
});
