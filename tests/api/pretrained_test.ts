/** Whole runs on a tiny pretrained chat model, and runs that start from more than a warm start. */

import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { type Environment, evaluate, loadAgent, type Progress, train } from "../../mod.ts";
import { readTensors } from "../../models/hf/safetensors.ts";
import { exportRun } from "../../trainers/run/export.ts";
import { AUTO_INSTRUCTIONS, BF16, INSTRUCTIONS } from "../support/backends.ts";
import { THINKING, writeChatModel } from "../support/chat.ts";
import { assertRefused, digestOf, filesIn, readJsonFile } from "../support/folders.ts";
import { bandit, doors, PICK, watched } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

const ON_CPU = { backend: "cpu", threads: 1, instances: 64 } as const;
const SHORT = { attempts: 1, groups: 2, groupSize: 16, evaluation: { instances: 64 } };

/** The untrained chat model favours `b`. */
const firstArm: Environment = {
  ...bandit,
  *play() {
    const won = (yield PICK) === "a";
    return { observation: "done", reward: Number(won), won };
  },
};

async function chatSpace() {
  const space = await workspace();
  return { ...space, model: await writeChatModel(space.file("chat")) };
}

Deno.test("a pretrained model learns from full text, and plays in a user's program", async () => {
  using space = await chatSpace();
  const { env, setups } = watched(firstArm), phases: Progress["phase"][] = [];
  const { run, evaluation } = await space.train("run", {
    ...SHORT,
    env,
    model: space.model,
    iterations: 20,
    onProgress: ({ phase }) => phases.push(phase),
  });
  assert.ok(space.metricsOf("run")[0].success[0] < 0.4);
  assert.ok(evaluation.success[0] > 0.9);
  assert.ok(setups.every(({ text }) => text === "full"));
  assert.ok(phases.includes("memory") && phases.indexOf("memory") < phases.indexOf("train"));
  assert.ok(!filesIn(run).some((file) => file.startsWith("base/")));

  using agent = await loadAgent(run, { env, backend: "cpu" });
  assert.deepEqual([agent.text, await agent.act(PICK)], ["full", "a"]);
  assert.equal(typeof await agent.reflect({ observation: "win", reward: 1, won: true }), "string");
});

Deno.test("a bf16 model's run names and records its products, and resumes exactly", async () => {
  using space = await workspace();
  const model = await writeChatModel(space.file("chat"), THINKING, "bf16");
  const settings = { ...SHORT, env: bandit, model, iterations: 4 };
  const recorded = (run: string) =>
    readJsonFile(space.file(run, "device.json")).variants.instructions;
  const [usual, isBf16] = [INSTRUCTIONS[0], AUTO_INSTRUCTIONS === BF16];

  let device = "", stop = new AbortController();
  const onProgress = (progress: Progress) => {
    if (progress.phase === "start") device = progress.device;
    if (progress.phase === "train" && progress.done === 2) stop.abort();
  };
  const { run, evaluation } = await space.train("whole", { ...settings, onProgress });
  assert.deepEqual([recorded("whole"), device.includes("bf16")], [AUTO_INSTRUCTIONS, isBf16]);
  assert.deepEqual((await evaluate(run, { ...ON_CPU, env: bandit })).reward, evaluation.reward);

  stop = new AbortController();
  await assert.rejects(space.train("parts", { ...settings, onProgress, signal: stop.signal }));
  await train({ env: bandit, out: space.file("parts"), resume: true, threads: 3 });
  assert.equal(space.adapterOf("parts"), space.adapterOf("whole"));

  await space.train("f32", { ...settings, precision: "f32" });
  assert.equal(recorded("f32"), usual);
  assert.equal(space.adapterOf("f32") !== space.adapterOf("whole"), isBf16);
  await train({
    env: bandit,
    out: space.file("f32"),
    resume: true,
    precision: "auto",
    iterations: 5,
  });
  assert.equal(recorded("f32"), usual);
  await train({ env: bandit, out: run, resume: true, precision: "f32", iterations: 5 });
  assert.equal(recorded("whole"), usual);
  await space.train("all", { ...settings, weights: "all", iterations: 1 });
  assert.equal(recorded("all"), usual);
});

for (const weights of ["lora", "all"] as const) {
  Deno.test(`a pretrained run of ${weights} weights resumes exactly, and exports its agent`, async () => {
    using space = await chatSpace();
    const settings = { ...SHORT, env: bandit, model: space.model, weights, iterations: 12 };
    const { run } = await space.train("whole", settings);
    const stop = new AbortController();
    const onProgress = (progress: Progress) =>
      progress.phase === "train" && progress.done === 5 && stop.abort();
    await assert.rejects(space.train("parts", { ...settings, onProgress, signal: stop.signal }));
    await train({ env: bandit, out: space.file("parts"), resume: true });
    const file = weights === "all"
      ? "model/model.safetensors"
      : "adapter/adapter_model.safetensors";
    assert.equal(digestOf(space.file("parts", file)), digestOf(space.file("whole", file)));

    const merged = space.file("merged");
    assert.equal((await exportRun(run, merged, { merge: true })).kind, "model");
    await assertRefused(exportRun(run, merged), /not an empty folder/);
    const successOf = async (name: string, model: string) =>
      (await space.train(name, { ...settings, model, iterations: 0 })).evaluation.success[0];
    assert.ok(await successOf("before", space.model) < 0.7);
    assert.equal(
      await successOf("after", merged),
      (await evaluate(run, { ...ON_CPU, env: bandit })).success[0],
    );
  });
}

Deno.test("a run starts from a PEFT adapter, whose rank and alpha it takes", async () => {
  using space = await chatSpace();
  const { run } = await space.train("first", { ...SHORT, env: bandit, model: space.model });
  const adapter = space.file("exported");
  assert.equal((await exportRun(run, adapter)).kind, "adapter");
  assert.equal(readJsonFile(`${adapter}/adapter_config.json`).base_model_name_or_path, space.model);

  const settings = { env: bandit, model: space.model, adapter, iterations: 0, ...SHORT };
  const { config } = await train({ ...settings, backend: "cpu", out: space.file("second") });
  assert.deepEqual(config.lora, { rank: 3, alpha: 5 });
  const tensorsOf = async (name: string) =>
    (await readTensors(space.file(name, "adapter", "adapter_model.safetensors"))).tensors;
  assert.ok(isDeepStrictEqual(await tensorsOf("second"), await tensorsOf("first")));
  const clash = train({ ...settings, lora: { rank: 4 }, out: space.file("third") });
  await assertRefused(clash, /needs lora.rank = 3 and lora.alpha = 5/);
});

Deno.test("in free mode an invalid reply uses a turn unseen, and demonstrations teach the tags", async () => {
  using space = await chatSpace();
  const received: string[] = [];
  const env: Environment = {
    ...bandit,
    demonstrate: () => ["b"],
    *play() {
      received.push(yield PICK);
      return { observation: "done", reward: 1, won: true };
    },
  };
  const settings = {
    ...{ env, model: space.model, mode: "free", replyTokens: 12, weights: "all" } as const,
    ...{ attempts: 1, groups: 1, iterations: 1, maxTurns: 2, timeoutReward: -1 },
  };
  await space.train("raw", { ...settings, formatSteps: 0 });
  const [raw] = space.metricsOf("raw");
  assert.deepEqual([raw.invalid, raw.reward, raw.decisions > 2 * 4 * 8], [1, [-1], true]);
  assert.ok(received.every((action) => PICK.actions.includes(action)));

  const demonstrations = { from: "environment", steps: 80, batch: 1, learningRate: 0.03 };
  const update = { learningRate: 1e-4 };
  const { evaluation } = await space.train("taught", { ...settings, demonstrations, update });
  assert.deepEqual([evaluation.success, evaluation.demonstrations], [[1], "environment"]);
});

Deno.test("a run that cannot fit its budget is refused before it writes", async () => {
  using space = await chatSpace();
  const attempt = space.train("run", { env: bandit, model: space.model, memoryBudget: 0.01 });
  await assertRefused(attempt, /needs at least .* the budget is 10 MB/);
  assert.deepEqual(filesIn(space.path).filter((file) => file.startsWith("run/")), []);
});

Deno.test("a run counts the contexts that it cut and the words that it could not read", async () => {
  using space = await workspace();
  const env: Environment = {
    ...bandit,
    *play() {
      for (let turn = 0; turn < 8; turn++) yield { ...PICK, observation: "go zebra" };
      return { observation: "miss", reward: 0, won: false };
    },
  };
  const settings = { env, attempts: 1, groups: 1, iterations: 1 };
  const { evaluation } = await space.train("roomy", settings);
  await space.train("tight", { ...settings, contextTokens: 16 });
  const [[roomy], [tight]] = ["roomy", "tight"].map(space.metricsOf);
  assert.deepEqual([roomy.truncations, roomy.unknownWords, evaluation.unknownWords], [0, 32, 32]);
  assert.ok(tight.truncations >= 4);
});

Deno.test("demonstrations from a file teach the built-in model, and results name them", async () => {
  using space = await workspace();
  const from = space.file("shown.jsonl");
  const turns = [{ ...PICK, action: "b" }];
  Deno.writeTextFileSync(
    from,
    `\ufeff{"instance": 3, "actions": ["b"]}\r\n\r\n${JSON.stringify({ turns })}\r\n`,
  );
  const demonstrations = { from, steps: 30, batch: 2, learningRate: 0.02 };
  const settings = { ...SHORT, env: bandit, iterations: 0 };
  const { evaluation } = await space.train("run", { ...settings, demonstrations });
  assert.deepEqual([evaluation.success, evaluation.demonstrations], [[1], from]);
  const reused = await space.train("reused", { ...settings, model: space.file("run", "base") });
  assert.equal(reused.evaluation.demonstrations, from);

  const faults: [string, RegExp][] = [
    ['\n{"instance": 1, "actions": ["z"]}', /line 2: action 1, "z", is not one of a, b, c/],
    ['{"instance": 1, "actions": ["a", "b"]}', /line 1: the attempt ends after action 1 of 2/],
    ['{"instance": 2147483648, "actions": ["a"]}', /held out for evaluation/],
    ['{"instance": 1, "actions": ["a"', /line 1 is not valid JSON/],
    ["", /holds no demonstration/],
  ];
  for (const [text, cause] of faults) {
    Deno.writeTextFileSync(from, text);
    await assertRefused(space.train("bad", { ...settings, demonstrations }), cause);
  }
  const own = space.train("bad", { env: doors, demonstrations: { from: "environment" } });
  await assertRefused(own, /doors has no demonstrations/);
});
