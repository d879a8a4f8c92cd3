/** Backward kernels against finite differences of the float64 forward pass. */

import assert from "node:assert/strict";
import { type KernelName, noise } from "../../kernels/cases/case.ts";
import { withBf16Activations } from "../../kernels/cases/linear.ts";
import { runCase } from "../../kernels/cases/run.ts";
import { AWKWARD_CASES } from "../../kernels/cases/table.ts";
import { RandomStream } from "../../kernels/random.ts";
import { BF16, testOnAllPaths } from "../support/backends.ts";
import { reference, sum, widen } from "./reference.ts";

type Arrays = Record<string, Float64Array>;

interface Derivative {
  /** Runs the forward pass and returns the number whose gradient the kernel computes. */
  loss(args: Arrays): number;
  /** Where the gradient of each input is left. */
  gradients: Record<string, string>;
  adds(args: Arrays, gradient: string): boolean;
}

/** The sum of a forward pass's outputs, each weighted by the array that it maps to. */
const weighted = (forward: KernelName, outputs: Record<string, string>) => (args: Arrays) => {
  reference[forward](args as never);
  return Object.entries(outputs)
    .map(([output, weights]) => sum(args[output].length, (i) => args[output][i] * args[weights][i]))
    .reduce((a, b) => a + b);
};

const DERIVATIVES: Partial<Record<KernelName, Derivative>> = {
  gatherBackward: {
    loss: weighted("gather", { out: "dOut" }),
    gradients: { table: "dTable" },
    adds: () => true,
  },
  linearBackward: {
    loss: weighted("linear", { y: "dy" }),
    gradients: { x: "dx", weight: "dWeight", bias: "dBias", a: "da", b: "db" },
    adds: (_, gradient) => gradient !== "dx",
  },
  splitHeadsBackward: {
    loss: weighted("splitHeads", { q: "dq", k: "dk", v: "dv" }),
    gradients: { qkv: "dQkv", gains: "dGains" },
    adds: (_, gradient) => gradient === "dGains",
  },
  rmsNormBackward: {
    loss: weighted("rmsNorm", { y: "dy" }),
    gradients: { x: "dx", gain: "dGain" },
    adds: (args, gradient) => gradient === "dGain" || Boolean(args.accumulate),
  },
  attentionBackward: {
    loss: weighted("attention", { out: "dOut" }),
    gradients: { q: "dq", k: "dk", v: "dv" },
    adds: () => false,
  },
  swigluBackward: {
    loss: weighted("swiglu", { out: "dOut" }),
    gradients: { gateUp: "gateUp" },
    adds: () => false,
  },
  policyLoss: {
    loss(args) {
      reference.policyLoss(args as never);
      return Number(args.scale) * sum(args.chosen.length, (row) => args.stats[4 * row]);
    },
    gradients: { logits: "logits" },
    adds: () => false,
  },
};

const STEP = 1e-5;

for (const [kernel, { loss, gradients, adds }] of Object.entries(DERIVATIVES)) {
  testOnAllPaths(`${kernel} agrees with finite differences`, async (backend) => {
    const random = new RandomStream(1);
    const cases = AWKWARD_CASES.filter((entry) => entry.kernel === kernel);
    const rounds = backend.variants.instructions === BF16;
    for (const testCase of rounds ? cases.map(withBf16Activations) : cases) {
      const [before, after] = [widen(testCase.build()), await runCase(backend, testCase)];
      for (const [input, name] of Object.entries(gradients).filter(([, name]) => name in before)) {
        const gradient = after[name].map((value, i) =>
          value - (adds(before, name) ? before[name][i] : 0)
        );
        // One wrong element changes the slope along a random direction, so one checks them all.
        const direction = noise(random, gradient.length);
        const lossAt = (step: number) => {
          const args = widen(before);
          direction.forEach((value, i) => args[input][i] += step * value);
          return loss(args);
        };
        const expected = (lossAt(STEP) - lossAt(-STEP)) / (2 * STEP);
        const actual = sum(gradient.length, (i) => gradient[i] * direction[i]);
        const size = Math.sqrt(sum(gradient.length, (i) => gradient[i] ** 2));
        assert.ok(
          Math.abs(actual - expected) <= 1e-4 * size + 1e-6,
          `${testCase.name}: the slope along ${input} is ${expected}, but ${name} gives ${actual}`,
        );
      }
    }
  });
}
