import assert from "node:assert/strict";
import hiddenGoal from "../../examples/hidden_goal.ts";
import type { Results, TrainOptions } from "../../mod.ts";
import { workspace } from "../support/training.ts";

const SHORT_RUN = {
  env: hiddenGoal,
  iterations: 200,
  groups: 16,
  groupSize: 8,
  attempts: 3,
  stopOnWin: true,
  update: { learningRate: 0.01, entropy: 0.4, entropyDecay: 0.1 },
  lora: { rank: 8, alpha: 8 },
  builtin: { width: 32, layers: 2, tokens: 50_000, learningRate: 0.01 },
  evaluation: { instances: 1024 },
} satisfies TrainOptions;

Deno.test("an agent with memory finds the hidden goal more often than any without", async () => {
  using space = await workspace();
  const { evaluation } = await space.train("history", {
    ...SHORT_RUN,
    memory: "history",
    model: undefined,
  });
  const blind = await space.train("none", {
    ...SHORT_RUN,
    memory: "none",
    model: space.file("history", "base"),
  });

  const intervalOf = ({ intervals }: Results) => intervals.success[2];
  const [atLeast] = intervalOf(evaluation);
  const rivals = {
    "its own control": intervalOf(evaluation.control)[1],
    "a run without memory": intervalOf(blind.evaluation)[1],
    "three different doors, which ignores the hints": 3 / 8,
  };
  for (const [rival, atMost] of Object.entries(rivals)) {
    assert.ok(atLeast > atMost + 0.05, `${atLeast} is not clear of ${rival}, at ${atMost}`);
  }
});
