import assert from "node:assert/strict";
import { adamWCase } from "../../kernels/cases/learning.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { testOnBackends } from "../support/backends.ts";

testOnBackends(
  "a gradient that is not finite leaves weights and moments alone",
  async (backend) => {
    const healthy = adamWCase({ length: 5000, step: 3, maxNorm: 1 });
    for (const poison of [NaN, Infinity, -Infinity]) {
      const args = healthy.build();
      args.gradients[4321] = poison;
      const { norm, ...state } = await runCase(backend, { ...healthy, build: () => args });
      assert.ok(!Number.isFinite(norm[0]), `the norm of a gradient with ${poison} is ${norm[0]}`);
      assert.deepEqual(state, { weights: args.weights, mean: args.mean, variance: args.variance });
    }
  },
);
