/** Environments whose observations or lists of actions are very long. */

import assert from "node:assert/strict";
import { type Environment, evaluate } from "../../mod.ts";
import { bandit, PICK } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

Deno.test("the vocabulary is learned from a bounded amount of long observations", async () => {
  using space = await workspace();
  let plays = 0;
  const env: Environment = {
    ...bandit,
    *play({ instance }) {
      plays++;
      yield { ...PICK, observation: `${"\n".repeat(1e6)}go ${instance}` };
      return { observation: "miss", reward: 0, won: false };
    },
  };
  const settings = {
    attempts: 1,
    groups: 1,
    groupSize: 2,
    iterations: 0,
    contextTokens: 64,
    builtin: { tokens: 0 },
  };
  const onProgress = ({ phase }: { phase: string }) => phase === "start" && (plays = 0);
  await space.train("run", { ...settings, env, model: undefined, onProgress });
  assert.ok(plays < 200, `${plays} attempts`);
});

Deno.test("an evaluation plays fewer instances at once when they list many actions", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: bandit, attempts: 1, iterations: 0 });
  const actions = Array.from({ length: 20_000 }, (_, index) => `a${index}`);
  let open = 0, mostOpen = 0;
  const env: Environment = {
    ...bandit,
    *play() {
      mostOpen = Math.max(mostOpen, ++open);
      yield { observation: "pick", actions };
      open--;
      return { observation: "miss", reward: 0, won: false };
    },
  };
  await evaluate(run, { env, instances: 200, backend: "cpu", threads: 1 });
  assert.ok(mostOpen <= 105, `${mostOpen} attempts`);
});
