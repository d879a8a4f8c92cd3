import assert from "node:assert/strict";
import { configSchema } from "../../trainers/config/schema.ts";
import { refuses, row, start, succeeds, TINY, workspace } from "./support.ts";

Deno.test("the train task works where the user stands, and closes with the run's figures", async () => {
  using here = await workspace();
  const { stdout, stderr } = await succeeds(
    ["train", ...TINY, "--env", "kuhn", "--iterations", "2", "--set", "builtin.tokens=2000"],
    { cwd: here.cwd, asTask: true },
  );
  assert.match(stderr, /^backend: cpu \(.*1 thread\)$/m);
  assert.match(stderr, /^warm start 2,000\/2,000 tokens, 0s left, loss \d/m);
  assert.match(stderr, /^training 2\/2 iterations, 0s left, success@3 \d/m);

  const { success, intervals, control, chance, reward, transcript } = here.json(
    "runs/kuhn-1/evaluation.json",
  );
  const [low, high] = intervals.reward[2];
  const shown = (value: number) => value.toFixed(3);
  assert.deepEqual(row(stdout, "3"), [
    "3",
    shown(success[2]),
    intervals.success[2].map(shown).join(" to "),
    shown(control.success[2]),
    shown(chance.success[2]),
    "0.583",
    shown(reward[2]),
    shown((high - low) / 2),
    shown(control.reward[2]),
    shown(chance.reward[2]),
    "0.383",
  ]);
  const unwrapped = (text: string) => text.replace(/\s+/g, " ");
  assert.ok(unwrapped(stdout).includes(unwrapped(transcript)));
  assert.ok(stdout.endsWith(`${here.path("runs/kuhn-1")}\n`));
  assert.ok(here.read("runs/kuhn-1/report.html").includes(`<td>${shown(success[2])}</td>`));
});

Deno.test("flags override --set, which overrides a file, whose paths start at the file", async () => {
  using here = await workspace({
    "jobs/meek.ts": `export default () => "pass";`,
    "jobs/job.toml": `env = "kuhn"\nseed = 1\nattempts = 5\ngroupSize = 3\niterations = 1\n` +
      `[opponents]\n"meek.ts" = 2`,
  });
  // A direct run must not follow an INIT_CWD that an unrelated task has left behind.
  const options = { cwd: here.cwd, env: { INIT_CWD: here.path("jobs") } };
  const sets = ["seed=2", "attempts=2", "opponents.random=1"].map((set) => `--set=${set}`);
  await succeeds(["train", "jobs/job.toml", "--seed=3", ...sets, ...TINY, "--out=a"], options);
  const { seed, attempts, groupSize, opponents } = here.json("a/config.json");
  assert.deepEqual({ seed, attempts, groupSize }, { seed: 3, attempts: 2, groupSize: 3 });
  assert.deepEqual(opponents, { "../jobs/meek.ts": 2, random: 1 });

  await succeeds(["train", "a/config.json", "--out=b"], options);
  assert.deepEqual(here.json("b/config.json"), {
    ...here.json("a/config.json"),
    savedIn: here.path("b"),
  });
  assert.deepEqual(here.json("b/evaluation.json"), here.json("a/evaluation.json"));
});

Deno.test("bad input to train is refused with its cause, and nothing is written", async () => {
  using here = await workspace({ "deep.json": "[".repeat(100_000) });
  const cases: [string[], RegExp][] = [
    [["--iterations", "0x10"], /--iterations.*'0x10'.*not a number/],
    [["--seed", "1.5"], /--seed.*expected int/],
    [["--out", ""], /--out.*empty/],
    [["--iteratons", "2"], /unknown option[^]*--iterations/],
    [["--resume"], /--resume needs the run folder/],
    [["--set", "out=elsewhere"], /no setting "out"/],
    [["--set", "sead=1"], /no setting "sead" \(did you mean "seed"\?\)/],
    [["--method", "lamar"], /did you mean "lamer"/],
    [["--set", "__proto__.iterations=1"], /no setting "__proto__"/],
    [["--set", "update.clip=wide"], /update\.clip: .*expected number/],
    [["--set", "env.boxes=1", "--env", "kuhn"], /kuhn takes no options, but env\.boxes is set/],
    [["deep.json"], /deep\.json, line 1, column 33: nested more than 32 deep/],
  ];
  await Promise.all(
    cases.map(([args, cause]) => refuses(["train", ...TINY, ...args], cause, { cwd: here.cwd })),
  );
  assert.deepEqual([...Deno.readDirSync(here.cwd)].map(({ name }) => name), ["deep.json"]);
});

Deno.test("train --help lists the settings with the schema's defaults", async () => {
  const { stdout } = await succeeds(["train", "--help"]);
  const defaults = configSchema.parse({});
  for (const key of Object.keys(configSchema.shape)) assert.ok(stdout.includes(`\n  ${key}`), key);
  assert.match(stdout, new RegExp(`^  update.clip +${defaults.update.clip}$`, "m"));
  assert.match(
    stdout,
    /^ {2}memory +"\w+" {2}\(both, history, reflection, none\)\n +What an attempt sees/m,
  );
});

/** Sends `signal` once stderr shows `cue`. */
async function interrupt(args: string[], cwd: string, cue: string, signal: Deno.Signal) {
  const child = start(["train", ...TINY, "--env=kuhn", "--out=run", ...args], { cwd });
  let stderr = "";
  for await (const text of child.stderr.pipeThrough(new TextDecoderStream())) {
    if (!stderr.includes(cue) && (stderr + text).includes(cue)) child.kill(signal);
    stderr += text;
  }
  assert.equal(await new Response(child.stdout).text(), "");
  return { code: (await child.status).code, stderr };
}

Deno.test("an interrupted run leaves a report, says how to resume, and resumes", async () => {
  using here = await workspace();
  const { cwd } = here;
  const iterations = () =>
    here.read("run/metrics.jsonl").trim().split("\n").map((line) => JSON.parse(line).iteration);

  const stopped = await interrupt(["--iterations=1000000"], cwd, "training", "SIGINT");
  assert.equal(stopped.code, 130);
  assert.ok(stopped.stderr.includes(`main.ts train --resume --out ${here.path("run")}\n`));
  const done = iterations().length;
  assert.ok(here.read("run/report.html").includes(`${done} of 1,000,000 iterations`));

  await succeeds(["train", "--resume", "--out=run", `--iterations=${done + 1}`], { cwd });
  assert.deepEqual(iterations(), Array.from({ length: done + 1 }, (_, index) => index + 1));
  assert.doesNotMatch(here.read("run/report.html"), /has not finished/);

  // The earlier evaluation was of an earlier agent, so it has to go.
  const longer = ["--resume", `--iterations=${done + 2}`, "--set=evaluation.instances=1000000"];
  assert.equal((await interrupt(longer, cwd, "evaluating", "SIGTERM")).code, 143);
  assert.match(here.read("run/report.html"), /has not finished/);
});

Deno.test("a second signal ends a run that the first cannot", async () => {
  using here = await workspace({
    "stuck.ts": `export default {
      name: "stuck", rules: "wait",
      async *play() { await new Promise(() => setInterval(() => console.error("stuck"), 100)); },
    };`,
  });
  const child = start(["train", ...TINY, "--env=stuck.ts"], { cwd: here.cwd });
  let stderr = "";
  for await (const text of child.stderr.pipeThrough(new TextDecoderStream())) {
    stderr += text;
    if (text.includes("stuck\n")) child.kill("SIGTERM");
  }
  await child.stdout.cancel();
  const { code, signal } = await child.status;
  assert.deepEqual({ code, signal }, { code: 143, signal: null });
  assert.match(stderr, /interrupt again to exit at once/);
});

Deno.test("a step skipped for a non-finite gradient draws a warning", async () => {
  using here = await workspace();
  const { stderr } = await succeeds(
    ["train", ...TINY, "--env=kuhn", "--iterations=1", "--set=credit.rewardScale=1e38"],
    { cwd: here.cwd },
  );
  assert.match(stderr, /^warning: steps skipped for a non-finite gradient: \d+ by iteration 1/m);
});
