/** Evaluating and using a trained agent. */

import assert from "node:assert/strict";
import { evaluate, type EvaluateOptions, loadAgent } from "../../mod.ts";
import { assertWithin } from "../support/close.ts";
import { assertRefused } from "../support/folders.ts";
import { ARMS, bandit, doors, MISS, PICK, watched } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

const ON_CPU = { backend: "cpu", threads: 1, instances: 64 } satisfies EvaluateOptions;
const KUHN = { env: "kuhn", opponents: { aggressive: 3, conservative: 1 } };

Deno.test("an evaluation has the agent's results, its control, its opponents and its ceiling", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { ...KUHN, seats: ["first", "second"] });
  const evaluation = await evaluate(run, { ...ON_CPU, instances: 300 });
  const { env, seats, control, opponents, ceiling, exploitability, transcript } = evaluation;

  assert.deepEqual([env, seats], ["kuhn", ["first", "second"]]);
  for (const { instances, played, success, reward, intervals } of [evaluation, control]) {
    assert.deepEqual([instances, played], [300, [300, 300, 300]]);
    assert.deepEqual(success, success.toSorted((a, b) => a - b));
    reward.forEach((mean, k) =>
      assert.ok(intervals.reward[k]![0] < mean! && mean! < intervals.reward[k]![1])
    );
  }
  assert.equal(control.reward[0], evaluation.reward[0], "memory changed a first attempt");
  assert.notDeepEqual(control.reward, evaluation.reward);
  assert.equal(opponents.aggressive.instances + opponents.conservative.instances, 300);
  assertWithin([opponents.aggressive.instances], [225], 4 * Math.sqrt(300 * 0.75 * 0.25));
  assert.equal(ceiling?.reward?.length, 3);
  assert.ok(exploitability! > 0);
  assert.match(transcript, /attempt 1 .*\n +reflects .*\nattempt 2 /);
});

Deno.test("the saved agent repeats the closing evaluation, and another seed does not", async () => {
  using space = await workspace();
  const closing = { instances: 64, opponent: "cfr", seat: "second" } as const;
  const { run, evaluation } = await space.train("run", { ...KUHN, evaluation: closing });
  assert.deepEqual([Object.keys(evaluation.opponents), evaluation.seats], [["cfr"], ["second"]]);
  assert.deepEqual(await evaluate(run, { ...ON_CPU, ...closing }), { ...evaluation, iteration: 3 });
  assert.notDeepEqual(
    (await evaluate(run, { ...ON_CPU, ...closing, seed: 1 })).reward,
    evaluation.reward,
  );
});

Deno.test("more attempts than were trained can be played, and leave the first ones alone", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: doors, attempts: 3, stopOnWin: true });
  const trained = await evaluate(run, { ...ON_CPU, env: doors });
  for (const attempts of [5, 10]) {
    const { success, played, control } = await evaluate(run, { ...ON_CPU, env: doors, attempts });
    assert.deepEqual([success.length, control.success.length], [attempts, attempts]);
    assert.deepEqual(success.slice(0, 3), trained.success);
    assert.deepEqual(played, [64, ...success.slice(0, -1).map((share) => 64 * (1 - share))]);
    assert.ok(success.at(-1)! > success[2]);
  }
});

Deno.test("blank and swapped reflections replace the agent's own, and nothing else", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: doors, memory: "reflection", attempts: 2 });
  const play = async (reflections: EvaluateOptions["reflections"], instances: number) =>
    await evaluate(run, { ...ON_CPU, env: doors, reflections, instances, topP: 1 });
  const noteOf = async (reflections: EvaluateOptions["reflections"]) =>
    (await play(reflections, 2)).transcript.match(/reflects +"(.*)"/)![1];

  assert.equal(await noteOf("blank"), "");
  assert.equal(new Set(["", await noteOf("own"), await noteOf("swap")]).size, 3);
  const own = await play("own", 200);
  for (const reflections of ["blank", "swap"] as const) {
    const { reward, control } = await play(reflections, 200);
    assert.deepEqual([reward[0], control], [own.reward[0], own.control]);
    assert.notEqual(reward[1], own.reward[1]);
  }
});

Deno.test("evaluation has a range of instances that training never draws from", async () => {
  using space = await workspace();
  const { env, setups } = watched(doors),
    instancesSeen = () => setups.splice(0).map(({ instance }) => instance);
  let trained: number[] = [];
  const { run } = await space.train("run", {
    env,
    model: undefined,
    freshInstances: true,
    onProgress: (progress) =>
      progress.phase === "evaluate" && progress.done === 0 && (trained = instancesSeen()),
  });
  await evaluate(run, {
    ...ON_CPU,
    env,
    reflections: "swap",
    // The fingerprint is checked first, on training instances.
    onProgress: (progress) =>
      progress.phase === "evaluate" && progress.done === 0 && instancesSeen(),
  });
  const evaluated = instancesSeen();
  assert.ok(trained.length > 0 && evaluated.length > 0);
  assert.ok(Math.max(...trained) < Math.min(...evaluated));
});

Deno.test("a loaded agent plays what it learned, and reflects if its memory does", async () => {
  using space = await workspace();
  for (const memory of ["both", "history"] as const) {
    const { run } = await space.train(memory, {
      env: bandit,
      memory,
      iterations: 12,
      attempts: 2,
      groupSize: 16,
    });
    using agent = await loadAgent(run, { env: bandit, backend: "cpu" });
    for (let rollout = 0; rollout < 5; rollout++) {
      assert.equal(await agent.act(PICK), "b");
      const reflection = await agent.reflect({ observation: "win", reward: 1, won: true });
      assert.equal(reflection === null, memory === "history");
      agent.forget();
    }
  }
});

Deno.test("a loaded agent repeats itself for a seed, and forgetting wipes its past", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: doors, iterations: 0 });
  const replies = async (seed: number, past: string) => {
    using agent = await loadAgent(run, { env: doors, backend: "cpu", seed });
    await agent.act({ ...PICK, observation: past });
    agent.forget();
    const said = [];
    for (let attempt = 0; attempt < 4; attempt++) {
      said.push(await agent.act(PICK), await agent.reflect(MISS));
    }
    return said;
  };
  assert.deepEqual(await replies(1, "go north"), await replies(1, "win"));
  assert.notDeepEqual(await replies(2, "win"), await replies(1, "win"));
});

Deno.test("a loaded agent refuses bad input and overlapping calls, and then plays on", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: doors, iterations: 0 });
  using agent = await loadAgent(run, { env: doors, backend: "cpu" });
  await assertRefused(agent.act({ ...PICK, actions: [] }), /needs actions/);
  await assertRefused(agent.reflect({ ...MISS, reward: NaN }), /reward is NaN/);
  const first = agent.act(PICK);
  await assertRefused(agent.act(PICK), /still answering/);
  assert.ok(ARMS.includes(await first) && ARMS.includes(await agent.act(PICK)));
});
