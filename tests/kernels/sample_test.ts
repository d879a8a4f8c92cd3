import assert from "node:assert/strict";
import type { Backend } from "../../kernels/backend.ts";
import { defineCase, integers, unwritten } from "../../kernels/cases/case.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { testOnBackends } from "../support/backends.ts";

/** Draws `rows` times from one policy, whose weights are spread over `columns` columns. */
async function draw(
  backend: Backend,
  weights: number[],
  { rows = 1, columns = weights.length, topK = 0, topP = 1 },
) {
  const columnOf = (option: number) => option * Math.floor(columns / weights.length);
  const policy = new Float32Array(columns).fill(-1e4);
  weights.forEach((weight, option) => policy[columnOf(option)] = Math.log(weight));
  const { logits, chosen } = await runCase(
    backend,
    defineCase("sample", {}, () => ({
      logits: Float32Array.from({ length: rows * columns }, (_, i) => policy[i % columns]),
      allowedStarts: new Uint32Array(rows + 1),
      allowed: new Uint32Array(0),
      draws: integers(rows * 2, (i) => i % 2 ? i >> 1 : 7),
      chosen: new Uint32Array(rows),
      logProbs: unwritten(rows),
      temperature: 1,
      ...{ rows, columns, topK, topP },
    })),
  );
  return {
    kept: [...weights.keys()].filter((option) => logits[columnOf(option)] > 0),
    counts: weights.map((_, option) =>
      chosen.filter((column) => column === columnOf(option)).length
    ),
  };
}

for (const columns of [5, 700]) {
  testOnBackends(`sampling ${columns} columns follows the probabilities`, async (backend) => {
    const rows = 1000;
    const { counts } = await draw(backend, [4, 0.5, 3, 1, 2], { rows, columns, topK: 4 });
    [0.4, 0, 0.3, 0.1, 0.2].forEach((p, option) => {
      const deviation = Math.sqrt(rows * p * (1 - p));
      assert.ok(Math.abs(counts[option] - rows * p) <= 4 * deviation, `drew ${counts}`);
    });
  });

  testOnBackends(`top-k and top-p over ${columns} columns keep ties together`, async (backend) => {
    const kept = async (limits: object) =>
      (await draw(backend, [2, 1, 4, 2, 1], { columns, ...limits })).kept;
    assert.deepEqual(await kept({ topK: 1 }), [2]);
    assert.deepEqual(await kept({ topK: 2 }), [0, 2, 3]);
    assert.deepEqual(await kept({ topK: 4 }), [0, 1, 2, 3, 4]);
    assert.deepEqual(await kept({ topK: 9999 }), [0, 1, 2, 3, 4]);
    assert.deepEqual(await kept({ topP: 1e-6 }), [2]);
    assert.deepEqual(await kept({ topP: 0.45 }), [0, 2, 3]);
    assert.deepEqual(await kept({ topP: 0.85 }), [0, 1, 2, 3, 4]);
    // The likeliest holds 0.4 of everything, but 0.5 of what top-k kept.
    assert.deepEqual(await kept({ topK: 3, topP: 0.45 }), [2]);
  });
}
