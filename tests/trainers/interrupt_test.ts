/** Every long phase shows progress, and stops in the middle. */

import assert from "node:assert/strict";
import { tictactoe } from "../../envs/tictactoe/mod.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { type Environment, evaluate, type Loss, type Opponent, type Progress } from "../../mod.ts";
import { instanceFor } from "../../trainers/algorithm/keys.ts";
import { writeChatModel } from "../support/chat.ts";
import { doors } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

const FIRST = instanceFor(hash(0), false);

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
  for (const step of ["checking the environment", "learning the vocabulary"]) {
    const stop = new AbortController();
    let isArmed = false, attempts = 0;
    const env: Environment = {
      ...doors,
      play(setup) {
        // The check itself has a time limit, and comes before the fingerprint's first instance.
        if (
          isArmed &&
          (attempts > 0 || step !== "checking the environment" || setup.instance === FIRST)
        ) {
          attempts++;
          stop.abort();
        }
        return doors.play(setup);
      },
    };
    const onProgress = (progress: Progress) =>
      isArmed ||= progress.phase === "prepare" && progress.step === step;
    const options = { env, model: undefined, onProgress, signal: stop.signal };
    await assert.rejects(space.train(step, options), { name: "AbortError" });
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
