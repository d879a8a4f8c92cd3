/** The bridge itself, with environments, opponents and faults in users' files. */

import assert from "node:assert/strict";
import { moduleUrl } from "../../envs/modules.ts";
import { PythonProcess } from "../../envs/python/process.ts";
import { loadScript } from "../../envs/registry.ts";
import { RandomStream } from "../../kernels/random.ts";
import { checkEnvironment } from "../../trainers/check/check.ts";
import { playAtRandom } from "../../trainers/rollout/random_play.ts";
import { train } from "../../trainers/train.ts";
import { hashModule } from "../../util/hash.ts";
import { refuses, ROOT, succeeds, workspace } from "../cli/support.ts";
import { assertRefused } from "../support/folders.ts";
import { testWithOracle } from "../support/oracle.ts";
import { serveRepository } from "../support/repository_server.ts";
import { runDeno } from "../support/scripts.ts";
import { open, TINY } from "./python_support.ts";
import { attempt, scripted } from "./support.ts";

const LIMITS = {
  attempts: 1,
  maxTurns: 8,
  timeoutReward: 0,
  stepTimeout: 60,
  stopOnWin: false,
  freshInstances: false,
};

/** Two turns, with some code between them. */
const envWith = (code: string) =>
  `import os, random, sys, time
def play(setup):
    yield {"observation": "one", "actions": ["a", "b"]}
    ${code}
    yield {"observation": "two", "actions": ["a", "b"]}
    return {"observation": "over", "reward": 1, "won": True}
`;

testWithOracle("a Python file takes options, has opponents, and trains with a league", async () => {
  using site = await workspace({
    "mirror.py": `async def opponent(turn, random, history):
    last = (history["agent"] or ["take 1"])[-1]
    return last if last in turn["actions"] else "take 1"`,
  });
  const spec = { name: `${ROOT}examples/last_stone.py`, most: 5 };
  await using env = await open(spec);
  assert.deepEqual([env.name, Object.keys(env.opponents!)], ["last_stone", ["greedy", "careless"]]);
  const greedy = await loadScript(env, "greedy");
  const opponent = (turn, random) => greedy(turn, random, { agent: [], own: [] });
  const { observations, outcome } = await attempt(env, {
    agent: scripted("take 1", "take 1"),
    opponent,
  });
  assert.deepEqual([observations, outcome.reward], [["5 left", "1 left", "You win."], 1]);

  const mirror = await loadScript(env, site.path("mirror.py"));
  const turn = { observation: "", actions: ["take 1", "take 2"] };
  assert.equal(await mirror(turn, new RandomStream(0), { agent: ["take 2"], own: [] }), "take 2");

  const opponents = { greedy: 1, [site.path("mirror.py")]: 1 }, league = { every: 1 };
  const { evaluation } = await train({
    ...TINY,
    env: spec,
    opponents,
    league,
    out: site.path("run"),
  });
  assert.equal(Object.keys(evaluation.opponents).length, 2);
  assert.ok("../mirror.py" in site.json("run/config.json").opponents);
});

testWithOracle("attempts that interleave each have their own global generators", async () => {
  using site = await workspace({
    "global.py": `import random
from numpy.random import rand, seed
def play(setup):
    if setup.seat == "second":
        random.seed(5), seed(5)
    for _ in range(3):
        yield {"observation": f"{random.random()} {rand()}", "actions": ["a"]}
    return {"observation": "", "reward": rand(1)[0], "won": rand(1)[0] > 1}`,
  });
  await using env = await open(site.path("global.py"));
  const seen = async (options) => (await attempt(env, options)).observations;
  const starts = [{ instance: 1 }, { instance: 2 ** 32 - 1 }, { instance: 1 }, { seat: "second" }];
  const together = await Promise.all(starts.map(seen));
  for (const [index, start] of starts.entries()) {
    assert.deepEqual(await seen(start), together[index]);
  }
  assert.deepEqual(together[0], together[2]);
  assert.notDeepEqual(together[0], together[1]);
  // The first two draws of each library after seed(5).
  assert.deepEqual(together[3].slice(0, 2), [
    "0.6229016948897019 0.22199317108973948",
    "0.7417869892607294 0.8707323061773764",
  ]);
});

testWithOracle("a step of all rollouts is one exchange", async () => {
  using site = await workspace({
    "lines.py": `import json
loads, exchanges = json.loads, []
json.loads = lambda line: exchanges.append(1) or loads(line)
def play(setup):
    for _ in range(3):
        yield {"observation": "", "actions": ["a"]}
    return {"observation": "", "reward": len(exchanges), "won": False}`,
  });
  await using env = await open(site.path("lines.py"));
  const games = await Promise.all(Array.from({ length: 100 }, () => attempt(env)));
  // One exchange creates the environment, one opens the attempts, and three take their actions.
  assert.deepEqual(new Set(games.map(({ outcome }) => outcome.reward)), new Set([5]));
});

testWithOracle("an error, a crash and a hang each name their own instance and step", async () => {
  const cases: [string, RegExp, isFatal?: true][] = [
    ["1 / 0", /ZeroDivisionError: division by zero \(.*faulty\.py, line 4\)$/],
    ["sys.exit(0)", /SystemExit: 0/],
    ["input()", /EOFError/],
    ['yield {"observation": "", "actions": {"a"}}', /it holds a set/],
    ['yield {"observation": "", "actions": ["a"], "reward": float("nan")}', /finite numbers/],
    ["yield 3", /needs an observation/],
    ["os._exit(3)", /Python exited with code 3$/, true],
    ["os.kill(os.getpid(), 9)", /Python was ended by SIGKILL$/, true],
    ["time.sleep(60)", /no answer in 1 s/, true],
  ];
  for (const [code, cause, isFatal] of cases) {
    using site = await workspace({ "faulty.py": envWith(`if setup.instance == 5: ${code}`) });
    await using env = await open(site.path("faulty.py"));
    const errors: string[] = [];
    await Promise.all(
      Array.from(
        { length: 8 },
        (_, instance) =>
          playAtRandom(env, { ...LIMITS, stepTimeout: 1 }, 0, instance)
            .catch((error) => errors.push(error.message)),
      ),
    );
    assert.match(errors[0], /^faulty failed at instance 5, step 1: /);
    assert.match(errors[0], cause);
    assert.equal(errors.length, isFatal ? 8 : 1, code);
  }
});

testWithOracle("slow steps that only wait in line are no hang", async () => {
  using site = await workspace({ "slow.py": envWith("time.sleep(0.1)") });
  await using env = await open(site.path("slow.py"));
  const limits = { ...LIMITS, stepTimeout: 1 };
  const rollouts = await Promise.all(
    Array.from({ length: 20 }, (_, key) => playAtRandom(env, limits, key)),
  );
  assert.ok(rollouts.every(([{ outcome }]) => outcome.won));
});

testWithOracle(
  "what is printed goes to stderr with its place, and finally blocks run",
  async () => {
    using site = await workspace({
      "json.py": "raise ImportError('a file in the working folder hid the standard library')",
      "envs/helper.py": "WORD = 'café'",
      "envs/loud.py": `import os, helper
def close():
    print("closed")
def play(setup):
    try:
        yield {"observation": helper.WORD, "actions": ["a"]}
        print('[["outcome",', 1)
        os.write(1, b"raw\\n")
        yield {"observation": "two", "actions": ["a"]}
    finally:
        print("left")`,
    });
    const args = ["play", "--env=envs/loud.py", "--instance=4", "--json"];
    const { stdout, stderr } = await succeeds(args, { cwd: site.cwd, input: "a\n" });
    const frames = stdout.trim().split("\n").map((line) => JSON.parse(line));
    assert.deepEqual(frames.map(({ observation }) => observation), ["café", "two"]);
    const place = "[instance 4, step 1]";
    assert.equal(stderr, `${place} [["outcome", 1\nraw\n${place} left\nclosed\n`);
  },
);

testWithOracle("a file that is no environment is refused with the cause", async () => {
  const cases: [string, RegExp, object?][] = [
    ["def play(:", /SyntaxError: .*line 1/],
    ["x = 1", /defines no play\(setup\)/],
    [
      "import no_such_package",
      /no module "no_such_package".*python -m pip install no_such_package$/,
    ],
    [envWith("pass"), /no environment\(\*\*options\) to take env\.size/, { size: 3 }],
    ["def environment(size): pass", /unexpected keyword argument 'sise'/, { sise: 3 }],
    [`${envWith("pass")}rules = 3`, /not an environment: rules/],
    ["def play(setup): return {}", /instance \d+, step 0: play\(\) must be a generator/],
  ];
  for (const [source, cause, options] of cases) {
    using site = await workspace({ "bad.py": source });
    const check = async () => {
      await using env = await open({ name: site.path("bad.py"), ...options });
      await checkEnvironment(env);
    };
    await assertRefused(check(), cause);
  }
  using site = await workspace({ "empty.py": "" });
  await assertRefused(open(site.path("absent.py")), /absent\.py: no such file/);
  await assertRefused(
    PythonProcess.load(site.path("empty.py"), { defining: "reward" }),
    /no function named reward/,
  );
});

Deno.test("without Python, the message says how to name one", async () => {
  const env = { REMATCH_PYTHON: "/no/such/python" };
  await refuses(["play", "--env=gym:Taxi-v4"], /cannot start \/no\/such\/python.*REMATCH_PYTHON/s, {
    env,
  });
});

Deno.test("a Python file's hash follows its imports, and ignores comments but not indents", async () => {
  const hashWith = async (prize: string) => {
    using site = await workspace({
      "env.py": "import os\nfrom lib.prize import A",
      "lib/prize.py": prize,
    });
    return await hashModule(moduleUrl(site.path("env.py")), () => false);
  };
  const original = await hashWith("if x:\n  A = 1 // 1\n  B = 2");
  assert.equal(await hashWith("# Prizes.\r\nif x: \r\n\r\n  A = 1 // 1\r\n  B = 2\r\n"), original);
  assert.notEqual(await hashWith("if x:\n  A = 1 // 2\n  B = 2"), original);
  assert.notEqual(await hashWith("if x:\n  A = 1 // 1\nB = 2"), original);
});

testWithOracle(
  "Rematch from a URL starts Python, and an idle one lets the program end",
  async () => {
    await using server = serveRepository();
    using site = await workspace({
      "first.py": "def opponent(turn, random, history): return turn['actions'][0]",
      "main.ts": `import { loadEnvironment, loadScript } from "${server.origin}/envs/registry.ts";
      const env = await loadEnvironment({ name: "openspiel:tic_tac_toe" });
      const opponent = await loadScript(env, "first.py");
      console.log(env.name, await opponent({ actions: ["x"] }, { int: () => 0 }, {}));`,
    });
    const printed = await runDeno(["run", "-A", `--reload=${server.origin}/`, "main.ts"], site.cwd);
    assert.equal(printed, "tic_tac_toe x\n");
  },
);
