/** Tasks in ordinary English, with the default settings and a small part of their budget. */

import assert from "node:assert/strict";
import { scaleRewards } from "../../bench/tasks/tasks.ts";
import bandit from "../../examples/bandit.ts";
import mastermind from "../../examples/mastermind.ts";
import { type Environment, evaluate, train, type TrainOptions } from "../../mod.ts";
import { listVerdict } from "../../report/verdict.ts";
import { temporaryFolder } from "../support/folders.ts";

async function run(env: Environment, options: TrainOptions) {
  using folder = temporaryFolder();
  const { evaluation, config } = await train({
    env,
    out: folder.file("run"),
    threads: 1,
    ...options,
  });
  return { evaluation, verdict: listVerdict(evaluation, config).join("\n") };
}

Deno.test("Mastermind is learned from its prose, and the verdict says so", async () => {
  const { evaluation, verdict } = await run(mastermind, {
    builtin: { tokens: 200_000 },
    iterations: 20,
  });
  const { success, control, chance, warmStart } = evaluation;
  // Six random guesses find one of 64 codes with a chance of 0.090.
  assert.ok(Math.abs(chance.success[2] - 0.09) < 0.03, `${chance.success}`);
  assert.ok(warmStart!.success[2] > 0.35, `${warmStart!.success}`);
  assert.ok(success[2] > control.success[2] + 0.15, `${success} beside ${control.success}`);
  assert.match(
    verdict,
    /beats chance: \+.*\nMemory helps: \+.*\nThe warm start reached 0\.\d+, and MAGE added/,
  );
});

Deno.test("a saved run is compared with its own warm start, or with none if that is gone", async () => {
  using folder = temporaryFolder();
  const out = folder.file("run"), options = { instances: 256, threads: 1 };
  await train({ env: mastermind, out, threads: 1, builtin: { tokens: 50_000 }, iterations: 10 });
  const trained = await evaluate(out, { ...options, env: mastermind });
  const start = await evaluate({ env: mastermind, model: folder.file("run", "base") }, options);
  assert.deepEqual(trained.warmStart!.success, start.success);
  assert.notDeepEqual(trained.success, start.success);
  assert.equal(start.warmStart, null);

  await Deno.remove(folder.file("run", "base"), { recursive: true });
  const alone = await evaluate(out, { ...options, env: mastermind });
  assert.deepEqual([alone.success, alone.warmStart], [trained.success, null]);
});

Deno.test("a task that cannot be learned gets a verdict that says what to try", async () => {
  const lottery: Environment = {
    name: "lottery",
    rules: "Pick a ticket.",
    *play({ dice }) {
      yield { observation: "Which one?", actions: ["The red one.", "The blue one."] };
      const won = dice.float() < 0.2;
      return { observation: won ? "You win." : "You lose.", reward: Number(won), won };
    },
  };
  const { verdict } = await run(lottery, { effort: 0.003 });
  assert.match(verdict, /does not clearly beat chance.*\nMemory adds nothing/);
  assert.match(verdict, /higher effort/);
});

Deno.test("the scale of rewards changes no run", async () => {
  // Powers of two scale without rounding, so the runs must be the same to the bit.
  const rewards = async (scale: number) => {
    const options = { effort: 0.01, iterations: 5, evaluation: { instances: 64 } };
    const { evaluation } = await run(scaleRewards({ ...bandit, slow: false }, scale), options);
    return evaluation.reward.map((reward) => reward / scale);
  };
  assert.deepEqual(await rewards(128), await rewards(1 / 128));
});
