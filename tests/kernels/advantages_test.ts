import assert from "node:assert/strict";
import type { Backend } from "../../kernels/backend.ts";
import { defineCase, unwritten } from "../../kernels/cases/case.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { testOnBackends } from "../support/backends.ts";

/** The terms of one group, in which each row's return equals its score and all share an anchor. */
async function termsOf(
  backend: Backend,
  scores: number[],
  standardize: boolean,
  opponents = scores.map(() => 0),
) {
  const { out } = await runCase(
    backend,
    defineCase("advantages", {}, () => ({
      values: Float32Array.from(scores.flatMap((score) => [score, score])),
      keys: Uint32Array.from(opponents.flatMap((opponent) => [opponent, 0])),
      groupStarts: Uint32Array.of(0, scores.length),
      out: unwritten(scores.length * 3),
      groups: 1,
      stepWeight: 1,
      standardize,
    })),
  );
  // Adding 0 turns -0 into 0.
  const column = (index: number) => scores.map((_, row) => out[3 * row + index] + 0);
  return { episode: column(0), step: column(1) };
}

testOnBackends("equal scores have an advantage of exactly 0", async (backend) => {
  for (const size of [3, 7, 8, 100]) {
    const zeros = Array(size).fill(0);
    assert.deepEqual(await termsOf(backend, Array(size).fill(0.35), true), {
      episode: zeros,
      step: zeros,
    });
  }
});

testOnBackends("a 7-to-1 split is divided by its sample deviation", async (backend) => {
  const { episode } = await termsOf(backend, [0, 0, 0, 0, 0, 0, 0, 1], true);
  assert.deepEqual(episode.map((term) => term.toFixed(4)), [...Array(7).fill("-0.3536"), "2.4749"]);
});

testOnBackends("a row alone keeps its score and has no step term", async (backend) => {
  assert.deepEqual(await termsOf(backend, [2.5], true), { episode: [2.5], step: [0] });
});

testOnBackends("each opponent in a group has its own baseline", async (backend) => {
  const centred = [1, -2, -1, 2];
  assert.deepEqual(await termsOf(backend, [11, -4, 9, 0], false, [5, 6, 5, 6]), {
    episode: centred,
    step: centred,
  });
});
