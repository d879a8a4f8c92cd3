import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { homedir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import * as fc from "npm:fast-check@5.0.1";
import { readConfigFile } from "../../cli/config/config_file.ts";
import { assign } from "../../cli/config/settings.ts";
import { configSchema } from "../../trainers/config/schema.ts";
import { listSchemaKeys, validate } from "../../util/schema.ts";
import { didYouMean } from "../../util/suggest.ts";
import { workspace } from "./support.ts";

/** Without the undefined values and null prototypes, which mean nothing to a config. */
const plain = (value: unknown) => JSON.parse(JSON.stringify(value));

async function read(name: string, content: string | Uint8Array) {
  using here = await workspace({ [name]: content });
  return plain(await readConfigFile(here.path(name)));
}

Deno.test("a config reads the same however it was saved", async () => {
  const toml = `# A note\nenv = "kuhn"\n[update]\nclip = 0.1\n`;
  const json = `// A note\n{ "env": "kuhn", /* more */ "update": { "clip": 0.1, }, }\n`;
  for (const [extension, text] of Object.entries({ toml, json })) {
    const windows = `\ufeff${text.replaceAll("\n", "\r\n")}`;
    for (
      const content of [text, text.replaceAll("\n", "\r"), windows, Buffer.from(windows, "utf16le")]
    ) {
      for (const name of [`job.${extension}`, "job.txt"]) {
        const expected = { env: { name: "kuhn" }, update: { clip: 0.1 } };
        assert.deepEqual(await read(name, content), expected);
      }
    }
  }
});

Deno.test("a faulty config is refused with the place of the fault", async () => {
  const cases: [string, string, RegExp][] = [
    ["a.toml", "seed = 1\nenv = kuhn", /a\.toml, line 2, column 7/],
    ["a.toml", "seed = 1\n\nseed = 2", /line 3.*already defined/],
    ["a.toml", `a = ${"[".repeat(100_000)}`, /line 1.*nested/],
    ["a.toml", `${"a.".repeat(100_000)}a = 1`, /nested more than 32 deep/],
    ["a.json", `{\n"seed": 1\n"env": "kuhn"}`, /a\.json, line 3, column 1: .*comma expected/],
    ["a.json", `{"lora": {"rank": 1,\n"rank": 2}}`, /line 2.*"rank" is given twice/],
    ["a.json", `{"a":`.repeat(100_000), /nested more than 32 deep/],
    ["a.toml", "env = kuhn", /put text in double quotes/],
    ["a.toml", "env = “kuhn”", /straight quotes/],
    ["a.toml", "seed\u00a0= 1", /no-break/],
    ["a.toml", "thinking = True", /lower case/],
    ["a.yaml", "env: kuhn", /key = value/],
    ["a.toml", "```toml\nseed = 1\n```", /remove the ```/],
    ["a.json", String.raw`{"model": "C:\Users"}`, /write a path with \//],
    ["a.toml", String.raw`adapter = "runs\new"`, /in the path "runs\\new", write \//],
    ["a.json", "[]", /one object of settings/],
    ["a.toml", "\n", /a\.toml is empty/],
  ];
  for (const [name, text, message] of cases) {
    await assert.rejects(read(name, text), { name: "InputError", message });
  }
});

Deno.test("every path in a config is relative to the file", async () => {
  using here = await workspace({
    "jobs/old/base/config.json": "{}",
    "jobs/a.json": JSON.stringify({
      $schema: "../config.schema.json",
      adapter: "old/adapter",
      demonstrations: { from: "~/plays.jsonl" },
      env: { name: "maze.ts", data: "../levels", boxes: 1 },
      model: "old/base",
      opponents: { "run:old": 1, "mcts:100": 2 },
      evaluation: { opponent: "./rival.js" },
    }),
  });
  const url = (name: string) => pathToFileURL(here.path(name)).href;
  assert.deepEqual(await readConfigFile(here.path("jobs/a.json")), {
    env: { name: url("jobs/maze.ts"), data: here.path("levels"), boxes: 1 },
    model: here.path("jobs/old/base"),
    adapter: here.path("jobs/old/adapter"),
    demonstrations: { from: join(homedir(), "plays.jsonl") },
    opponents: { [`run:${here.path("jobs/old")}`]: 1, "mcts:100": 2 },
    evaluation: { opponent: url("jobs/rival.js") },
  });
});

Deno.test("a model's id and the words environment and boxoban are not paths", async () => {
  const settings = {
    model: "org/model@v1",
    demonstrations: { from: "environment" },
    env: { name: "ws://host/game.ts", data: "boxoban" },
  };
  assert.deepEqual(await read("a.json", JSON.stringify(settings)), settings);
});

Deno.test("a misspelt key or value gets the nearest right one", async () => {
  const cases: [object, string | undefined][] = [
    [{ iteration: 1 }, "iterations"],
    [{ group_size: 2 }, "groupSize"],
    [{ update: { entorpy: 1 } }, "entropy"],
    [{ update: { rank: 1 } }, "lora.rank"],
    [{ clip: 1 }, "update.clip"],
    [{ learning_rate: 1 }, "update.learningRate"],
    [{ method: "GRPO" }, "grpo"],
    [{ memory: "reflect" }, "reflection"],
    [{ seats: ["frist"] }, "first"],
    [{ banana: 1 }, undefined],
    [{ backend: "metal" }, undefined],
  ];
  for (const [settings, meant] of cases) {
    assert.throws(() => validate(configSchema, settings, "bad"), ({ message }: Error) => {
      assert.equal(/did you mean "(.*)"/.exec(message)?.[1], meant, message);
      return true;
    });
  }
  assert.throws(() => validate(configSchema, { update: { seed: 1 } }, "bad"), /at the top level/);
  const keys = listSchemaKeys(configSchema),
    long = fc.constantFrom(...keys.filter((key) => key.length > 5));
  await fc.assert(
    fc.property(long, fc.nat(), (key, at) => {
      const slip = [...key].toSpliced(at % key.length, 0, "q").join("");
      assert.equal(didYouMean(slip, keys), ` (did you mean "${key}"?)`);
    }),
    { seed: 1 },
  );
});

Deno.test("--set reads JSON, TOML or plain text, under dotted keys", () => {
  const cases: [string[], unknown][] = [
    [["update.clip = 1e-1", "update.kl=0"], { update: { clip: 0.1, kl: 0 } }],
    [["builtin.tokens=2_000", "stopOnWin=false"], { builtin: { tokens: 2000 }, stopOnWin: false }],
    [["evaluation.opponent=mcts:100"], { evaluation: { opponent: "mcts:100" } }],
    [["evaluation.seat=null"], { evaluation: { seat: null } }],
    [[`seats=["first"]`], { seats: ["first"] }],
    [["seats=[first, second]"], { seats: ["first", "second"] }],
    [["opponents.random=1", `opponents={"mcts:100":1}`], { opponents: { "mcts:100": 1 } }],
    [["opponents={random=1}", "opponents.my.ts=2"], { opponents: { random: 1, "my.ts": 2 } }],
    [["env.boxes=1", "env=maze.ts"], { env: { boxes: 1, name: "maze.ts" } }],
    [["model=2026-01-02", "preset=a=b"], { model: "2026-01-02", preset: "a=b" }],
  ];
  for (const [sets, expected] of cases) assert.deepEqual(plain(sets.reduce(assign, {})), expected);
  for (const set of ["seed", "=1", "update..clip=1", "opponents={random:1"]) {
    assert.throws(() => assign({}, set), { name: "InputError", message: /^--set/ });
  }
});

Deno.test("__proto__ is a key like any other", async () => {
  const expected = `{"env":{"__proto__":{"polluted":1}}}`;
  const results = [
    assign({}, "env.__proto__.polluted=1"),
    await read("a.json", expected),
    await read("a.toml", "env.__proto__.polluted = 1"),
  ];
  for (const settings of results) assert.equal(JSON.stringify(settings), expected);
  assert.ok(!("polluted" in {}));
});
