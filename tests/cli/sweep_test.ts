import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { type GridFlags, readGrid } from "../../cli/sweep/grid.ts";
import { planSweep, type SweepRun } from "../../cli/sweep/plan.ts";
import { divideMachine } from "../../cli/sweep/queue.ts";
import { train } from "../../mod.ts";
import { pairedDifference } from "../../report/paired.ts";
import { configSchema } from "../../trainers/config/schema.ts";
import { UNUSED_BY_WARM_START, warmStartKey } from "../../trainers/config/warm_start_key.ts";
import { assertNear } from "../envs/support.ts";
import { assertRefused, digestOf, filesIn } from "../support/folders.ts";
import { workspace as trainingWorkspace } from "../support/training.ts";
import { refuses, rematch, row, start, succeeds, workspace } from "./support.ts";

const CONFIG = `
env = "./game.ts"
backend = "cpu"
iterations = 2
groups = 2
builtin = { width = 16, layers = 1, heads = 2, kvHeads = 1, tokens = 1000 }
evaluation = { instances = 16, checkpointInstances = 0 }
`;
const game = (prize = 1) =>
  `export default (options) => ({
  name: "game", rules: "call",
  *play({ random }) {
    if (options.apiKey && options.apiKey !== "correct-horse") throw new Error("wrong key");
    const won = random.pick(["a", "b"]) === (yield { observation: "go", actions: ["a", "b"] });
    return { observation: "over", reward: won ? ${prize} : 0, won };
  },
});`;
const project = (files = {}) => workspace({ "c.toml": CONFIG, "game.ts": game(), ...files });
const WEIGHTS = "model/model.safetensors";

Deno.test("a grid is every variant with every value, and a file's paths start at the file", async () => {
  using here = await workspace({
    "in/c.toml": `groups = 2
      [sweep]
      seeds = 4
      vary = { update.entropy = [0, 1], groupSize = [5, 6] }
      variants = { plain = {}, mine = { method = "./rule.ts", update.clip = 0.1 } }`,
  });
  const flags = { vary: ["groupSize = 3"], set: ["update.clip=0.3"] };
  const { variants, seeds } = await readGrid(here.path("in/c.toml"), flags);
  assert.deepEqual([seeds, variants.length], [4, 4]);
  assert.deepEqual(variants[0].settings, {
    groups: 2,
    groupSize: 3,
    update: { clip: 0.3, entropy: 0 },
  });
  assert.deepEqual(variants[3], {
    parts: ["mine", "update.entropy=1", "groupSize=3"],
    settings: {
      groups: 2,
      groupSize: 3,
      method: pathToFileURL(here.path("in/rule.ts")).href,
      update: { clip: 0.1, entropy: 1 },
    },
  });

  const lists: [string, unknown[]][] = [
    ["seats=[first],[first,second]", [["first"], ["first", "second"]]],
    ['opponents={"a":1,"b":2}, {c = 1}', [{ a: 1, b: 2 }, { c: 1 }]],
    [`preset="a,b",it's,o'clock,'[',1e-3`, ["a,b", "it's", "o'clock", "[", 0.001]],
  ];
  for (const [flag, values] of lists) {
    const { variants } = await readGrid(undefined, { vary: [flag] });
    assert.deepEqual(variants.map(({ settings }) => Object.values(settings)[0]), values);
  }
});

Deno.test("bad input is refused before any run starts", async () => {
  using here = await project({
    "scalar.toml": "sweep.vary.groups = 2",
    "typo.toml": "sweep.seed = 2",
  });
  const plan = async (flags: GridFlags, file = "c.toml") =>
    planSweep(await readGrid(here.path(file), flags), () => here.path("out"), {});
  const cases: [string[], RegExp][] = [
    [["method"], /--vary takes KEY=A,B/],
    [["method=mage,"], /no empty value/],
    [["=1,2"], /not the name of a setting/],
    [["grups=1,2"], /no setting "grups".*"groups"/],
    [["groups=1,0"], /in the variant groups=…: bad setting: groups/],
    [["groups=1", "groups=2"], /varied twice/],
    [["seed=1,2"], /--seeds N/],
    [["update.kl=0.1,0.10"], /the same experiment/],
    [["threads=1,2"], /the same experiment/],
    [["loss=ppo,./none.ts"], /cannot import/],
    [["demonstrations.from=null,./none.jsonl"], /no such file/],
    [["evaluation.opponent=null,nobody"], /takes no opponent/],
  ];
  for (const [vary, cause] of cases) await assertRefused(plan({ vary }), cause);
  await assertRefused(
    plan({ vary: ["groups=1,2"], seeds: 501 }),
    /1002 runs, and the limit is 1000/,
  );
  await assertRefused(plan({}, "scalar.toml"), /sweep\.vary\.groups must be a list/);
  await assertRefused(plan({}, "typo.toml"), /sweep.*"seed"/);
  await refuses(["sweep", "c.toml", "--vary=groups=1,0"], /bad setting: groups/, here);
  await refuses(["train", "scalar.toml"], /is for deno .* sweep/, here);
  assert.deepEqual(filesIn(here.cwd), ["c.toml", "game.ts", "scalar.toml", "typo.toml"]);

  const { runs } = await plan({ vary: ["env.note=../a,..\\a,A,a"], seeds: 1 });
  const names = runs.map(({ folder }) => folder.path.replace(here.path("out/"), "").toLowerCase());
  assert.equal(new Set(names).size, 4);
  for (const name of names) assert.match(name, /^\w[\w.=-]+$/);
});

Deno.test("the settings that share a warm start make the same base model", async () => {
  using space = await trainingWorkspace();
  const changes = {
    preset: "paper",
    method: "grpo",
    loss: new URL("../../examples/gspo.ts", import.meta.url).href,
    onRollouts: () => {},
    credit: { rewardScale: 3, stepGamma: 0.5, attemptGamma: 0.1, invalidPenalty: 1 },
    update: { learningRate: 0.5, entropy: 1, weightDecay: 0.5, maxGradNorm: 0.1, maxTokens: 64 },
    iterations: 1,
    checkpointEvery: 1,
    groups: 1,
    groupSize: 2,
    groupsPerJob: 3,
    mixOpponents: true,
    league: { size: 1 },
    weights: "all",
    lora: { rank: 1 },
    evaluation: { instances: 16, opponent: { random: 1, aggressive: 1 }, solve: false },
    threads: 2,
  } as const;
  assert.deepEqual(Object.keys(changes), UNUSED_BY_WARM_START);
  const base = { env: "kuhn", model: undefined, iterations: 0, evaluation: { solve: false } };
  const results = [await space.train("a", base), await space.train("b", { ...base, ...changes })];
  const [a, b] = results.map(({ run, config }) => [
    warmStartKey(config),
    ...filesIn(`${run}/base`).map((file) => digestOf(`${run}/base/${file}`)),
  ]);
  assert.deepEqual(a, b);
  assert.deepEqual(Object.keys(results[1].evaluation.opponents), ["aggressive", "random"]);

  const others = [{}, { seed: 1 }, { memory: "none" }, { attempts: 2 }, { builtin: { layers: 9 } }];
  assert.equal(new Set(others.map((own) => warmStartKey(configSchema.parse(own)))).size, 5);
  assert.equal(warmStartKey(configSchema.parse({ model: "a/b" })), undefined);
});

Deno.test("runs divide the cores and the memory, but a pretrained model takes them all", () => {
  const divide = (runs: number, settings = {}, isPretrained = false) => {
    const config = configSchema.parse({ memoryBudget: 0.01, ...settings });
    const { jobs, resources } = divideMachine(
      new Array<SweepRun>(runs).fill({ config, isPretrained } as SweepRun),
      undefined,
      8,
    );
    return [jobs, resources.threads];
  };
  assert.deepEqual(divide(20), [8, 1]);
  assert.deepEqual(divide(2), [2, 4]);
  assert.deepEqual(divide(20, { threads: 4 }), [2, 4]);
  assert.deepEqual(divide(20, { memoryBudget: 65536 }), [1, undefined]);
  assert.deepEqual(divide(20, {}, true), [1, undefined]);
});

Deno.test("a difference is taken over the seeds that both have", () => {
  const own = new Map([[3, 33], [1, 11], [2, 22], [4, 0]]),
    other = new Map([[1, 10], [2, 20], [3, 30], [5, 9]]);
  // scipy.stats.ttest_rel([11, 22, 33], [10, 20, 30]).confidence_interval()
  assertNear(pairedDifference(own, other)!.interval!, [-0.484138, 4.484138], 1e-4);
  assert.equal(pairedDifference(own, new Map()), undefined);
});

Deno.test("sweep", async (t) => {
  using here = await project();
  const args = [
    "sweep",
    "c.toml",
    "--vary=method=mage,lamer",
    "--seeds=2",
    "--seed=7",
    "--jobs=2",
    "--set=env.apiKey=correct-horse",
  ];
  const { stdout } = await succeeds(args, { cwd: here.cwd, asTask: true });
  const run = (method: string, seed: number, file = "") =>
    `runs/c-sweep/method=${method}-seed${seed}/${file}`;

  await t.step("it prints the paired differences, and writes them in the page", () => {
    const last = (method: string, seed: number) =>
      here.json(run(method, seed, "evaluation.json")).success[2];
    const [a, b] = [7, 8].map((seed) => last("lamer", seed) - last("mage", seed));
    const difference = `${((a + b) / 2).toFixed(3)} ± ${
      (12.7062 * Math.abs(a - b) / 2).toFixed(3)
    }`;
    assert.deepEqual(row(stdout, "method=lamer")!.filter((_, at) => at === 1 || at === 4), [
      "2",
      difference,
    ]);
    assert.ok(stdout.endsWith(`${here.path("runs/c-sweep/comparison.html")}\n`));
    assert.ok(here.read("runs/c-sweep/comparison.html").includes(`<td>${difference}</td>`));
  });

  await t.step(
    "a seed makes one warm start, and a run equals one that is trained alone",
    async () => {
      const made = [7, 8].flatMap((seed) =>
        ["mage", "lamer"].map((method) =>
          /^warm start .* tokens/m.test(here.read(run(method, seed, "train.log")))
        )
      );
      assert.deepEqual(made, [true, false, true, false]);
      await succeeds(["train", "c.toml", "--method=lamer", "--seed=8", "--out=alone"], here);
      assert.equal(
        digestOf(here.path(`alone/${WEIGHTS}`)),
        digestOf(here.path(run("lamer", 8, WEIGHTS))),
      );
    },
  );

  await t.step("a secret reaches the runs, and is saved nowhere", () => {
    for (const file of filesIn(here.path("runs"))) {
      assert.doesNotMatch(here.read(`runs/${file}`), /horse/);
    }
  });

  await t.step(
    "a second time it trains nothing, and another evaluation only evaluates",
    async () => {
      const again = await succeeds(args, here),
        metrics = here.read(run("mage", 7, "metrics.jsonl"));
      assert.deepEqual([again.stdout, again.stderr.includes("runs to train")], [stdout, false]);
      await succeeds([
        "sweep",
        "c.toml",
        "--vary=method=mage",
        ...args.slice(3),
        "--seeds=1",
        "--set=evaluation.instances=5",
      ], here);
      assert.equal(here.json(run("mage", 7, "evaluation.json")).instances, 5);
      assert.equal(here.read(run("mage", 7, "metrics.jsonl")), metrics);
    },
  );

  await t.step("runs with other settings or another environment are never mixed in", async () => {
    await refuses(
      [...args, "--set=iterations=3"],
      /seed7 differs from this sweep's run in iterations/,
      here,
    );
    Deno.writeTextFileSync(here.path("game.ts"), game(2));
    await refuses(args, /differs .* in the environment's rewards/, here);
  });
});

Deno.test("a stopped sweep saves its runs and goes on, and a run that fails stops no other", async () => {
  // The hook holds a run at its second iteration while the file `hold` exists.
  using here = await project({
    "hold": "",
    "hook.ts": `import { existsSync } from "node:fs";
      export default async (_, iteration) => {
        if (iteration === 2) Deno.writeTextFileSync("held", "");
        while (iteration === 2 && existsSync("hold")) await new Promise((go) => setTimeout(go, 20));
      };`,
    "broken.ts": `export default () => "no advantages";`,
  });
  const args = [
    "sweep",
    "c.toml",
    "--vary=method=mage,./broken.ts,lamer",
    "--seeds=1",
    "--jobs=1",
    "--out=out",
    "--set=onRollouts=./hook.ts",
    "--set=iterations=20",
  ];
  const child = start(args, here), output = child.output();
  let hasEnded = false;
  output.then(() => hasEnded = true);
  while (!existsSync(here.path("held")) && !hasEnded) await sleep(20);
  await refuses(args, /another sweep is running/, here);
  child.kill("SIGINT");
  while (!here.read("out/method=mage-seed0/train.log").includes("stopping") && !hasEnded) {
    await sleep(20);
  }
  Deno.removeSync(here.path("hold"));
  const stopped = await output;
  assert.deepEqual([stopped.code, stopped.stdout.length], [130, 0]);
  assert.match(new TextDecoder().decode(stopped.stderr), /stopped. The same command goes on/);
  assert.ok(!existsSync(here.path("out/method=lamer-seed0")));
  const [first] = here.read("out/method=mage-seed0/metrics.jsonl").split("\n");

  const { code, stdout, stderr } = await rematch(args, here);
  assert.equal(code, 1);
  assert.match(stderr, /broken.* failed: the credit rule's result/);
  assert.ok(row(stdout, "method=lamer"));
  assert.ok(here.read("out/method=mage-seed0/metrics.jsonl").startsWith(`${first}\n`));
  const { config } = await train({ out: here.path("out/method=mage-seed0"), resume: true });
  await train({ ...config, onRollouts: undefined, out: here.path("alone") });
  assert.equal(
    digestOf(here.path(`alone/${WEIGHTS}`)),
    digestOf(here.path(`out/method=mage-seed0/${WEIGHTS}`)),
  );
});

Deno.test("a length that follows the task is fitted once for a variant's seeds", async () => {
  using here = await project();
  const flags = { env: here.path("game.ts"), vary: ["groups=512,1024"], seeds: 2 };
  const { runs } = await planSweep(await readGrid(undefined, flags), () => here.path("out"), {});
  const [a, b, ...secondSeed] = runs.map(({ config }) => config.iterations);
  assert.deepEqual(secondSeed, [a, b]);
  assert.ok(a > b, `${a}, ${b}`);
});
