import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import type { Environment } from "../../envs/environment.ts";
import { fitBudget } from "../../trainers/config/budget.ts";
import { mergeSettings, resolveConfig } from "../../trainers/config/defaults.ts";
import type { Settings } from "../../trainers/config/schema.ts";
import { MISS, PICK } from "../support/toys.ts";

const SHORT = {
  iterations: 610,
  groups: 64,
  entropy: 0.25,
  tokens: 1_000_000,
  search: 9,
  instances: 1024,
};

function lasting(moves: number, more: Partial<Environment> = {}): Environment {
  return {
    name: "walk",
    rules: "",
    slow: false,
    *play() {
      for (let move = 0; move < moves; move++) yield PICK;
      return MISS;
    },
    ...more,
  };
}

async function budgetOf(env: Environment, settings: Settings = {}) {
  const config = await fitBudget(
    env,
    resolveConfig(env, settings),
    mergeSettings(env, settings),
    {},
  );
  const { iterations, builtin: { tokens, search }, evaluation: { instances } } = config;
  return {
    iterations,
    groups: config.groups,
    entropy: config.update.entropy,
    tokens,
    search,
    instances,
  };
}

Deno.test("a longer task gets fewer iterations and a smaller evaluation, alike each time", async () => {
  const [short, long] = [await budgetOf(lasting(1)), await budgetOf(lasting(60))];
  assert.deepEqual(short, SHORT);
  assert.deepEqual([long.groups, long.entropy, long.tokens], [16, 0.0042, 4_000_000]);
  assert.ok(long.iterations < 200 && long.instances < short.instances);
  assert.deepEqual(await budgetOf(lasting(60)), long);
});

Deno.test("effort multiplies the task's budget and an environment's own, but not the user's", async () => {
  const { iterations, tokens } = await budgetOf(lasting(20));
  const tripled = await budgetOf(lasting(20), { effort: 3 });
  assert.deepEqual([tripled.iterations, tripled.tokens], [3 * iterations, 3 * tokens]);
  const tuned = lasting(20, { defaults: { iterations: 7, builtin: { tokens: 100 } } });
  const mixed = await budgetOf(tuned, { effort: 3, builtin: { tokens: 5 } });
  assert.deepEqual([mixed.iterations, mixed.tokens], [21, 5]);
});

Deno.test("the batch grows only if neither it nor the iterations are set", async () => {
  assert.equal((await budgetOf(lasting(1), { iterations: 5 })).groups, 16);
  assert.equal((await budgetOf(lasting(1), { groups: 8 })).groups, 8);
});

Deno.test("a slow environment gets a smaller budget, whether it says so or is found to be", async () => {
  const declared = await budgetOf(lasting(1, { slow: true }));
  assert.deepEqual(declared, { ...SHORT, iterations: 153, tokens: 250_000, search: 3 });
  const waiting = lasting(1, {
    slow: undefined,
    async *play() {
      await setTimeout(5);
      yield PICK;
      return MISS;
    },
  });
  assert.deepEqual(await budgetOf(waiting), declared);
});

Deno.test("the built-in model trains all weights, unless a setting needs an adapter", () => {
  const env = lasting(1, { opponents: { first: () => ({ actions }) => actions[0] } });
  const weights = (settings: Settings, pretrained = false) =>
    resolveConfig(env, settings, pretrained).weights;
  assert.equal(weights({}), "all");
  for (const settings of [{ league: { every: 5 } }, { lora: { rank: 4 } }, { adapter: "a" }]) {
    assert.equal(weights(settings), "lora");
  }
  assert.equal(weights({}, true), "lora");
});
