/** Every long phase shows progress, and stops in the middle. */

import assert from "node:assert/strict";
import { tictactoe } from "../../envs/tictactoe/mod.ts";
import { RandomStream } from "../../kernels/random.ts";
import {
  type Environment,
  evaluate,
  type Loss,
  type Opponent,
  type Progress,
  type Watchers,
} from "../../mod.ts";
import { writeChatModel } from "../support/chat.ts";
import { doors } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

Deno.test("a pretrained model's evaluation shows progress, and stops inside its batch", async () => {
  using space = await workspace();
  const model = await writeChatModel(space.file("chat")), stop = new AbortController();
  const counts: number[] = [];
  const onProgress = (progress: Progress) => {
    if (progress.phase !== "evaluate") return;
    assert.equal(progress.total, 12);
    if (counts.push(progress.done) === 2) stop.abort();
  };
  const settings = {
    env: "kuhn",
    model,
    iterations: 0,
    evaluation: { instances: 12, solve: false },
  };
  await assert.rejects(space.train("run", { ...settings, onProgress, signal: stop.signal }), {
    name: "AbortError",
  });
  assert.ok(counts.at(-1)! <= 2, `it went on to ${counts}`);

  counts.length = 0;
  await evaluate(space.file("run"), { ...settings.evaluation, backend: "cpu", onProgress });
  assert.deepEqual(counts, [...Array(13).keys()]);
});

Deno.test("a run that is stopped between two steps saves the iteration before, and resumes bit for bit", async () => {
  using space = await workspace();
  const stop = new AbortController();
  let calls = 0;
  const loss: Loss = (replies) => {
    if (++calls === 4) stop.abort();
    return {
      loss: 0,
      gradients: replies.map(({ logProbs, advantage }) => logProbs.map(() => -advantage)),
    };
  };
  const settings = { env: doors, loss, update: { minibatches: 2 } };
  await assert.rejects(space.train("cut", { ...settings, signal: stop.signal }), {
    name: "AbortError",
  });
  assert.equal(space.metricsOf("cut").length, 1);
  await space.train("cut", { ...settings, resume: true });
  await space.train("whole", settings);
  assert.equal(space.adapterOf("cut"), space.adapterOf("whole"));
  assert.deepEqual(space.metricsOf("cut"), space.metricsOf("whole"));
});

Deno.test("random play and a ceiling's solver stop at their next move", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: doors });
  const phases: [string, (options: Watchers & { env: Environment }) => Promise<unknown>][] = [
    ["checking the environment", (options) => space.train("checked", options)],
    ["learning the vocabulary", (options) => space.train("new", { ...options, model: undefined })],
    // An evaluation plays only the fingerprint's attempts here.
    ["checking the environment", (options) => evaluate(run, options)],
  ];
  for (const [step, start] of phases) {
    const stop = new AbortController();
    let hasBegun = false, attempts = 0;
    const play: Environment["play"] = (setup) => {
      if (hasBegun) attempts++, stop.abort();
      return doors.play(setup);
    };
    const onProgress = (progress: Progress) =>
      hasBegun ||= progress.phase === "prepare" && progress.step === step;
    await assert.rejects(start({ env: { ...doors, play }, onProgress, signal: stop.signal }), {
      name: "AbortError",
    });
    assert.equal(attempts, 1);
  }

  const stop = new AbortController();
  let moves = 0;
  const opponent: Opponent = ({ actions }) => (moves++, stop.abort(), actions[0]);
  const contest = {
    seats: ["first"],
    attempts: 1,
    stopOnWin: true,
    freshInstances: false,
  } as const;
  const population = [{ name: "first", weight: 1, opponent }], random = new RandomStream(0);
  await assert.rejects(
    async () => await tictactoe.ceiling!({ ...contest, population, random, signal: stop.signal }),
    { name: "AbortError" },
  );
  assert.equal(moves, 32);
});
