/** Work that a GPU has no memory for, as a cluster worker's replica meets it. */

import assert from "node:assert/strict";
import { openBackend } from "../../kernels/open.ts";
import { imitate, LIKELIHOOD } from "../../models/loss.ts";
import { createLearner } from "../../trainers/algorithm/learner.ts";
import { createRetry } from "../../trainers/backend.ts";
import { planRunMemory } from "../../trainers/config/memory.ts";
import { Replica } from "../../trainers/workers/replica.ts";
import { OutOfMemoryError } from "../../util/errors.ts";
import { testOnWebGpu } from "../support/backends.ts";
import { installFakeGpu } from "../support/fake_gpu.ts";
import { base, forest } from "../support/models.ts";
import { doors } from "../support/toys.ts";
import { configFor } from "../support/training.ts";

testOnWebGpu("a worker repeats a job that ran out of memory, but not for ever", async () => {
  using gpu = installFakeGpu();
  using backend = await openBackend({ backend: "webgpu" }, { matmul: "register-4x4" });
  const config = configFor(doors), limits = await planRunMemory(doors, base, config, backend);
  const warnings: string[] = [];
  const replica = new Replica({
    ...await createLearner(backend, base, config, { limits }),
    retry: createRetry(backend, limits, (message) => warnings.push(message)),
  });
  const { tree, targets } = forest(3, 4), weights = await replica.weights.values();
  const task = { tree, targets: targets.map(imitate), objective: LIKELIHOOD };
  const run = () => replica.runAt(weights, [{ ...task, kind: "score", pass: "backward" }]);
  const expected = await run();

  /** Fails submissions that hold a kernel, so many times. */
  const fail = (times: number) => {
    let { dispatches } = backend.usage;
    gpu.failsSubmit = () => {
      const hasKernel = backend.usage.dispatches > dispatches;
      ({ dispatches } = backend.usage);
      return hasKernel && times-- > 0;
    };
  };
  fail(1);
  assert.deepEqual(await run(), expected);
  assert.equal(warnings.length, 1);
  fail(Infinity);
  await assert.rejects(run(), OutOfMemoryError);
  assert.equal(warnings.length, 1 + 7);
});
