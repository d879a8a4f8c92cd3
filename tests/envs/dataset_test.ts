import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { normalize } from "../../envs/dataset/match.ts";
import { type Environment, FIRST_HELD_OUT } from "../../envs/environment.ts";
import { train } from "../../trainers/train.ts";
import { workspace } from "../cli/support.ts";
import { writeChatModel } from "../support/chat.ts";
import { assertRefused } from "../support/folders.ts";
import { testWithOracle } from "../support/oracle.ts";
import { open, TINY } from "./python_support.ts";
import { attempt } from "./support.ts";

const jsonLines = (...rows: object[]) => rows.map((row) => JSON.stringify(row)).join("\n");
const SUMS = Array.from({ length: 20 }, (_, n) => ({ question: `${n} + 1?`, answer: n + 1 }));

async function load(name: string, content: string | Uint8Array, options = {}, files = {}) {
  using site = await workspace({ [name]: content, ...files });
  const [module] = Object.keys(files), reward = module && site.path(module);
  return await open({ name: "dataset", data: site.path(name), reward, ...options });
}

const answer = (env: Environment, instance: number, text: string) =>
  attempt(env, { instance, agent: () => text });

/** The first turns of many instances from `first` on, without repeats, by question. */
async function turnsFrom(env: Environment, first: number) {
  const instances = Array.from({ length: 60 }, (_, index) => first + index);
  const games = await Promise.all(instances.map((instance) => answer(env, instance, "")));
  return new Map(
    games.map(({ turns: [turn] }, at) => [turn.observation, { ...turn, instance: first + at }]),
  );
}

/** Each row as its system message, question, choices and those of `candidates` that win. */
async function contents(env: Environment, candidates: string[]) {
  const rows = [];
  for (
    const [question, turn] of [...await turnsFrom(env, 0), ...await turnsFrom(env, FIRST_HELD_OUT)]
  ) {
    const games = await Promise.all(candidates.map((text) => answer(env, turn.instance, text)));
    const right = candidates.filter((_, at) => games[at].outcome.won);
    rows.push([turn.task, question, turn.actions.join("|"), ...right].join(" / "));
  }
  return rows.sort();
}

Deno.test("every format and naming of one data set gives the same rows", async () => {
  const choices = ["red", "blue, dark"], sky = 'The "sky"?', rose = "A rosé, then?";
  const both = (make: (question: string, index: number) => object) => [make(sky, 1), make(rose, 0)];
  const csv =
    `prompt,answer,choices\n"The ""sky""?","blue, dark","red|blue, dark"\n"A rosé, then?",RED,"red | blue, dark"\n`;
  const files: [string, string | Uint8Array, object?][] = [
    ["a.jsonl", jsonLines(...both((prompt, at) => ({ prompt, answer: choices[at], choices })))],
    [
      "a.json",
      JSON.stringify(both((question, answer) => ({ question, answer, options: choices })), null, 2),
    ],
    ["lines.json", jsonLines(...both((problem, at) => ({ problem, solution: "AB"[at], choices })))],
    ["a.csv", csv],
    ["excel.CSV", `\uFEFF${csv.replaceAll("\n", "\r\n")},,\r\n`],
    ["gaps.csv", csv.replaceAll("\n", "\n  \n")],
    ["latin.csv", Uint8Array.from(csv, (char) => char.charCodeAt(0))],
    ["a.tsv", `Q\tKey\tA\tB\n${sky}\t2\tred\tblue, dark\n${rose}\t1\tred\tblue, dark`, {
      prompt: "q",
      answer: "Key",
      choices: ["A", "B"],
    }],
    [
      "semicolons.csv",
      ` Question ;Answer;Choices\n${sky};b;["red", "blue, dark"]\n${rose};a;["red", "blue, dark"]`,
    ],
    [
      "chat.jsonl",
      jsonLines(...both((content, at) => ({
        messages: [{ role: "User", content }, { role: "assistant", content: choices[at] }],
        choices,
      }))),
    ],
    [
      "trl.jsonl",
      jsonLines(...both((text, at) => ({
        prompt: [{ role: "user", content: [{ type: "text", text }] }],
        completion: [{ role: "assistant", content: `It is so.\n#### ${choices[at]}` }],
        choices,
      }))),
    ],
  ];
  for (const [name, content, options] of files) {
    assert.deepEqual(await contents(await load(name, content, options), choices), [
      ` / ${rose} / red|blue, dark / red`,
      ` / ${sky} / red|blue, dark / blue, dark`,
    ], name);
  }
});

Deno.test("a system message is the task, and earlier turns are part of the question", async () => {
  const chat = (question: string) => ({
    prompt: [["system", "Be brief."], ["user", "Hi"], ["assistant", "Hello"], ["user", question]]
      .map(([role, content]) => ({ role, content })),
    ground_truth: 1000,
  });
  const env = await load("a.jsonl", jsonLines(chat("1e3?"), chat("M?")));
  const [row] = await contents(env, ["1,000.", "100", "1000.0"]);
  assert.equal(row, "Be brief. / user: Hi\nassistant: Hello\nuser: 1e3? /  / 1,000. / 1000.0");
});

Deno.test("a match ignores how an answer is written, but not what it says", () => {
  const same = [
    ["Paris", ' "paris." '],
    ["0.5", "+.50"],
    ["-0", "0"],
    ["1234.5", "1,234.50"],
    ["1234.5", "1.2345E+03"],
    ["-12", "–１２"],
    ["don't", "“Don’t”"],
    ["é", "e\u0301"],
  ];
  const different = [["5", "-5"], ["1.5", "15"], ["1,5", "15"], ["10", "1"], ["10²", "102"], [
    "C",
    "C++",
  ], ["9007199254740993", "9007199254740992"]];
  for (const [a, b] of same) assert.equal(normalize(a), normalize(b));
  for (const [a, b] of different) assert.notEqual(normalize(a), normalize(b));
  fc.assert(
    fc.property(fc.double({ noNaN: true, noDefaultInfinity: true }), (value) => {
      const spelled = normalize(`${value}`);
      assert.match(spelled, /^-?(0|[1-9]\d*)(\.\d*[1-9])?$/);
      assert.ok(Number(spelled) === value);
      assert.equal(normalize(value.toExponential()), spelled);
    }),
    { seed: 1 },
  );
});

Deno.test("no duplicate crosses the split, whatever the order of the rows", async () => {
  const spellings = [(n) => `What is ${n}?`, (n) => `what  is ${n}`, (n) => `WHAT IS ${n} ?!`];
  const picks = fc.array(fc.tuple(fc.nat(15), fc.nat(2)), { maxLength: 40 });
  await fc.assert(
    fc.asyncProperty(picks, async (picks) => {
      const rows = [[0, 0], [1, 0], ...picks].map(([n, way]) => ({
        prompt: spellings[way](n),
        answer: n,
      }));
      const split = async (rows: object[]) => {
        const env = await load("a.jsonl", jsonLines(...rows));
        const numbers = async (first: number) =>
          new Set((await turnsFrom(env, first)).keys().map((text) => /\d+/.exec(text)![0]));
        return [await numbers(0), await numbers(FIRST_HELD_OUT), env.heldOutInstances] as const;
      };
      const [training, heldOut, count] = await split(rows),
        all = new Set(rows.map((row) => row.answer));
      assert.ok(training.isDisjointFrom(heldOut));
      assert.deepEqual([training.size + heldOut.size, heldOut.size, count], [
        all.size,
        Math.ceil(all.size / 5),
        heldOut.size,
      ]);
      assert.deepEqual(await split(rows.toReversed()), [training, heldOut, count]);
    }),
    { seed: 1, numRuns: 15 },
  );
});

Deno.test("a file that is broken or ambiguous is refused with its place", async () => {
  const choosing = (...answers: unknown[]) =>
    jsonLines(
      ...answers.map((answer, n) => ({ prompt: `q${n}`, answer, choices: ["x", "y", "z"] })),
    );
  const cases: [string, string, RegExp, object?][] = [
    ["a.parquet", "PAR1", /ends in \.jsonl/],
    ["a.csv", "prompt,answer\n", /has no rows/],
    ["a.jsonl", '{"prompt":"a","answer":1}\n\n{"prompt":', /line 3 is not valid JSON/],
    ["a.json", '{\n "data": []\n}', /an array of rows/],
    ["a.jsonl", `{"prompt":${"[".repeat(99)}`, /nested more than/],
    ["a.csv", "prompt,answer\nOne, or two?,1", /row 2 has 3 cells.*in quotes/],
    ["a.csv", 'prompt,answer\n"open,1\nb,2', /row 2: Quoted field unterminated/],
    ["a.csv", "prompt,answer,answer\na,1,2", /two columns named "answer"/],
    [
      "a.csv",
      "text,answer\na,1",
      /no column for the prompt.*env\.prompt=COLUMN\. Its first row.* has: text, answer/,
    ],
    ["a.csv", "prompt,key\na,1", /no column for the answer.*env\.reward/],
    ["a.csv", "text,answer\na,1", /no column "txet" \(did you mean "text"/, { prompt: "txet" }],
    ["a.csv", "prompt,answer\na,1\nb,", /row 3 has no answer/],
    ["a.csv", "prompt,answer\na,1\n,2", /row 3: prompt is empty/],
    ["a.csv", "prompt,answer\nWhy?,1\nwhy,2", /two or more different questions/],
    ["a.csv", 'prompt,answer,choices\na,x,"x,y"', /row 2: choices needs two or more/],
    ["a.jsonl", '{"prompt":"a","answer":12345678901234567890}', /line 1: answer: .*too large/],
    [
      "a.jsonl",
      choosing("x", "y", "w"),
      /line 3: the answer "w" does not name a choice by its text/,
    ],
    ["a.jsonl", choosing(1, 2), /from 0 or from 1/],
    ["a.jsonl", jsonLines(...SUMS), /line 10: .*"10" is not within/, {
      numbers: [{ min: 0, max: 9 }],
    }],
  ];
  for (const [name, content, cause, options] of cases) {
    await assertRefused(load(name, content, options), cause);
  }
  await assertRefused(open("dataset"), /name the file of questions with --data/);
});

/** Each function answers only once eight calls have begun, so they must be awaited together. */
const REWARDS = {
  "reward.ts": `const all = Promise.withResolvers();
    let calls = 0;
    export default async (answer, row) => {
      if (++calls === 8) all.resolve();
      await all.promise;
      if (answer === "crash") throw new Error("no such answer");
      if (answer === "none") return;
      return answer === "" ? true : { reward: 0.5, feedback: \`\${row.answer - answer} more\` };
    };`,
  "reward.py": `import asyncio
together = asyncio.Event()
calls = []
async def reward(answer, row):
    calls.append(answer)
    if len(calls) == 8: together.set()
    await together.wait()
    if answer == "crash": raise ValueError("no such answer")
    if answer == "none": return
    return answer == "" or {"reward": 0.5, "feedback": f"{row['answer'] - int(answer)} more"}`,
};

for (const [module, source] of Object.entries(REWARDS)) {
  const test = module.endsWith(".py") ? testWithOracle : Deno.test;
  test(`the rewards of ${module} are awaited together, and give feedback`, async () => {
    await using env = await load("a.jsonl", jsonLines(...SUMS), {}, { [module]: source });
    const games = await Promise.all(Array.from({ length: 8 }, (_, row) => answer(env, row, "1")));
    for (const { turns, outcome } of games) {
      const observation = `${parseInt(turns[0].observation)} more`;
      assert.deepEqual(outcome, { observation, reward: 0.5, won: false });
    }
    assert.deepEqual((await answer(env, 0, "")).outcome, {
      observation: "Correct.",
      reward: 1,
      won: true,
    });
    await assertRefused(answer(env, 0, "crash"), /a\.jsonl, line \d+: .*no such answer/);
    await assertRefused(
      answer(env, 0, "none"),
      /reward function gave: reward: expected a finite number/,
    );
  });
}

Deno.test("the built-in model learns a rule from choices, and each held-out row is played once", async () => {
  const rows = Array.from({ length: 200 }, (_, n) => {
    const animal = ["cat", "dog", "cow"][n % 3];
    return `Number ${n} is a ${animal},${["meow", "woof", "moo"][n % 3]},meow|woof|moo`;
  });
  using site = await workspace({ "a.csv": ["question,answer,choices", ...rows].join("\n") });
  const { evaluation } = await train({
    ...TINY,
    env: { name: "dataset", data: site.path("a.csv") },
    out: site.path("run"),
    attempts: 1,
    iterations: undefined,
    groups: undefined,
    builtin: undefined,
    effort: 0.1,
    evaluation: { instances: 1000 },
  });
  assert.equal(evaluation.instances, 40);
  assert.ok(evaluation.success[0] > 0.9, `${evaluation.success}`);
});

Deno.test("without choices a pretrained model writes its answers, and the built-in one is refused", async () => {
  using site = await workspace({ "a.jsonl": jsonLines(...SUMS) });
  const options = {
    ...TINY,
    env: { name: "dataset", data: site.path("a.jsonl") },
    out: site.path("run"),
  };
  await assertRefused(train(options), /dataset lists no actions.*env\.choices/);
  const model = await writeChatModel(site.path("chat"));
  const { config, evaluation } = await train({ ...options, model, attempts: 1, replyTokens: 4 });
  assert.deepEqual([config.mode, evaluation.instances], ["free", 4]);
});
