/** Credit rules, losses and listeners that a user supplies, and the update's settings. */

import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { kuhn } from "../../envs/kuhn/mod.ts";
import gspo from "../../examples/gspo.ts";
import leaveOneOut from "../../examples/leave_one_out.ts";
import type { Backend } from "../../kernels/backend.ts";
import {
  type CreditRule,
  evaluate,
  InputError,
  type Loss,
  type Rollout,
  train,
} from "../../mod.ts";
import { poolSeeds } from "../../report/pool.ts";
import { readRecord } from "../../report/record.ts";
import type { Hooks } from "../../trainers/algorithm/hooks.ts";
import type { Settings } from "../../trainers/config/schema.ts";
import { testOnBackends } from "../support/backends.ts";
import { assertClose, assertTensorsClose } from "../support/close.ts";
import { readJsonFile } from "../support/folders.ts";
import { adapter } from "../support/models.ts";
import { REPOSITORY } from "../support/scripts.ts";
import { doors, duel } from "../support/toys.ts";
import { type Recording, rollOut, testOnCpu, trainerFor, workspace } from "../support/training.ts";

const ppo: Loss = (replies, { update: { clip, clipHigh = clip, dualClip } }) => {
  const tokens = replies.reduce((sum, { logProbs }) => sum + logProbs.length, 0);
  let loss = 0;
  const gradients = replies.map(({ advantage, logProbs, sampledLogProbs }) =>
    logProbs.map((logProb, index) => {
      const ratio = Math.exp(logProb - sampledLogProbs[index]);
      const used = advantage > 0
        ? Math.min(ratio, 1 + clipHigh)
        : Math.min(Math.max(ratio, 1 - clip), dualClip);
      loss -= advantage * used / tokens;
      return used === ratio ? -advantage * ratio / tokens : 0;
    })
  );
  return { loss, gradients };
};

/** One update from other weights than those that sampled, so that ratios are far from 1. */
async function learn(backend: Backend, batch: Recording, settings: Settings, hooks?: Hooks) {
  const trainer = await trainerFor(backend, doors, settings, hooks);
  trainer.agent.decoder.adapter!.weights.write(adapter.tensors);
  const metrics = await trainer.learn(batch), { optimizer } = await trainer.checkpoint();
  return { metrics, gradient: optimizer.mean, steps: optimizer.steps };
}

testOnBackends(
  "a loss that restates PPO gives the built-in gradient and metrics",
  async (backend) => {
    const batch = await rollOut(doors, { temperature: 1.3 }), norms = new Set<number>();
    for (const clips of [{}, { clipHigh: 0.6 }, { clip: 0.6, clipHigh: 0.05, dualClip: 1.2 }]) {
      const settings = {
        temperature: 1.3,
        update: { ...clips, entropy: 0.3, kl: 0.2, maxGradNorm: 1e6 },
      };
      const builtin = await learn(backend, batch, settings);
      const custom = await learn(backend, batch, settings, { loss: ppo });
      assert.ok(builtin.metrics.clipFraction > 0.1 && builtin.metrics.clipFraction < 1);
      assertTensorsClose(custom.gradient, builtin.gradient);
      for (const key of ["loss", "gradNorm", "entropy", "kl", "clipFraction"] as const) {
        assertClose([custom.metrics[key]!], [builtin.metrics[key]!], key);
      }
      norms.add(builtin.metrics.gradNorm);
    }
    assert.equal(norms.size, 3);
  },
);

testOnCpu("a number stands for every reply of its rollout or attempt", async (backend) => {
  const batch = await rollOut(doors), value = (rollout: Rollout) => rollout.key % 5 - 2;
  const rule =
    (shape: (rollout: Rollout) => number | (number | number[])[]): CreditRule => (groups) =>
      groups.map((group) => group.map(shape));
  const [first, ...others] = [
    rule(value),
    rule((rollout) => rollout.attempts.map(() => value(rollout))),
    rule((rollout) =>
      rollout.attempts.map(({ reflection, moves }) =>
        new Array(moves.length + (reflection ? 1 : 0)).fill(value(rollout))
      )
    ),
  ];
  const expected = await learn(backend, batch, {}, { method: first });
  assert.ok(expected.metrics.gradNorm > 0);
  for (const method of others) {
    assert.deepEqual(await learn(backend, batch, {}, { method }), expected);
  }
});

testOnCpu("an attempt's advantages go to its reflection and then its moves", async (backend) => {
  const method: CreditRule = (groups) =>
    groups.map((group) =>
      group.map(({ attempts }) =>
        attempts.map((
          { reflection, moves },
        ) => [...reflection ? [-1] : [], ...moves.map((_, t) => t)])
      )
    );
  let seen = 0;
  const loss: Loss = (replies, config) => {
    for (const { reply, rollout, advantage } of replies) {
      const places = rollout.attempts.map(({ moves }) => moves.findIndex((move) => move === reply));
      assert.equal(advantage, Math.max(...places));
      seen++;
    }
    return ppo(replies, config);
  };
  await learn(backend, await rollOut(doors), {}, { method, loss });
  assert.ok(seen > 16);
});

testOnCpu("a hook's mistakes are refused with their place", async (backend) => {
  const batch = await rollOut(doors),
    each = (value: unknown) => (groups: unknown[][]) =>
      groups.map((group) => group.map(() => value));
  const mistakes = [
    [{ method: () => undefined }, /credit rule's result must be a list of 4, but is undefined/],
    [
      { method: (groups: unknown[]) => groups.map(() => [0]) },
      /result\[0\] must be a list of 4, but has 1/,
    ],
    [{ method: each([1]) }, /result\[0\]\[0\] must be a list of 3, but has 1/],
    [{ method: each(NaN) }, /result\[0\]\[0\]\[0\] must be a finite number, but is NaN/],
    [
      { method: () => Promise.reject(new Error("oops")) },
      /the credit rule failed: oops at .*hooks_test.ts:\d+/,
    ],
    [{ loss: () => 1 }, /must return { loss, gradients }, but returned 1/],
    [
      { method: (groups: unknown[][]) => groups[0].reverse() },
      /the credit rule failed: .*read only/,
    ],
    [
      { loss: (replies: unknown[]) => ({ loss: 0, gradients: replies.map(() => []) }) },
      /gradients\[0\] must be a list of 1, but has 0/,
    ],
  ] as const;
  for (const [hooks, message] of mistakes) {
    await assert.rejects(learn(backend, batch, {}, hooks as unknown as Hooks), (error) => {
      assert.match((error as Error).message, message);
      return error instanceof InputError;
    });
  }
});

testOnCpu("each epoch steps through every minibatch again", async (backend) => {
  const batch = await rollOut(doors);
  const [once, thrice] = [
    await learn(backend, batch, { update: { minibatches: 2 } }),
    await learn(backend, batch, { update: { minibatches: 2, epochs: 3 } }),
  ];
  assert.deepEqual([once.steps, thrice.steps], [2, 6]);
  assert.equal(thrice.metrics.decisions, once.metrics.decisions);
  assert.ok(thrice.metrics.loss < once.metrics.loss);
});

testOnCpu("a constant schedule keeps the learning rate", async (backend) => {
  const rates = async (schedule: "constant" | "cosine") => {
    const trainer = await trainerFor(backend, duel, { update: { schedule } }), seen = [];
    while (trainer.iteration < 3) seen.push((await trainer.iterate()).metrics.learningRate);
    return seen;
  };
  assert.deepEqual(await rates("constant"), [0.02, 0.02, 0.02]);
  assertClose(await rates("cosine"), [0.02, 0.0155, 0.0065]);
});

Deno.test("hooks as functions and as modules give the same run, and see every rollout", async () => {
  using space = await workspace();
  const example = (name: string) => fileURLToPath(new URL(`examples/${name}.ts`, REPOSITORY));
  const log = space.file("log"), onRollouts = space.file("listener.ts"), seen: string[] = [];
  Deno.writeTextFileSync(
    onRollouts,
    `export default (groups, iteration) =>
      Deno.writeTextFileSync(${
      JSON.stringify(log)
    }, JSON.stringify([iteration, groups]) + "\\n", { append: true });`,
  );
  await space.train("modules", {
    env: "kuhn",
    method: example("leave_one_out"),
    loss: example("gspo"),
    onRollouts,
  });
  await space.train("functions", {
    env: "kuhn",
    method: leaveOneOut,
    loss: gspo,
    onRollouts: (groups, iteration) => void seen.push(`${JSON.stringify([iteration, groups])}\n`),
  });
  await space.train("builtin", { env: "kuhn" });
  assert.equal(space.adapterOf("functions"), space.adapterOf("modules"));
  assert.notEqual(space.adapterOf("functions"), space.adapterOf("builtin"));
  assert.equal(seen.join(""), Deno.readTextFileSync(log));
  assert.deepEqual(
    seen.map((line) => JSON.parse(line)).map(([n, groups]) => [n, groups.flat().length]),
    [[1, 16], [2, 16], [3, 16]],
  );
});

Deno.test("a run with a function for a hook is evaluated without it, and resumed only with it", async () => {
  using space = await workspace();
  const { run } = await space.train("run", {
    env: "kuhn",
    method: leaveOneOut,
    onRollouts: () => {},
  });
  assert.equal(readJsonFile(space.file("run", "config.json")).method, "(in code)");
  assert.equal((await evaluate(run, { instances: 4, solve: false })).instances, 4);
  const resume = { out: run, resume: true, iterations: 4 };
  await assert.rejects(train(resume), /method was a function in a program: pass it again/);
  const opposite: CreditRule = (groups) => groups.map((group) => group.map(() => -1));
  await assert.rejects(train({ ...resume, method: opposite }), /a change to the method's function/);
  await train({ ...resume, method: leaveOneOut });
  const other = await space.train("other", {
    env: "kuhn",
    method: opposite,
    iterations: 4,
    seed: 1,
  });
  assert.equal(poolSeeds(await Promise.all([run, other.run].map(readRecord))).length, 2);
  assert.equal(space.metricsOf("run").length, 4);
});

Deno.test("a hook that is missing or misspelled is refused before a folder is made", async () => {
  using space = await workspace();
  Deno.writeTextFileSync(space.file("number.ts"), "export default 1;");
  const mistakes = [
    [{ method: "grop" }, /did you mean "grpo"/],
    [{ loss: space.file("absent.ts") }, /cannot import/],
    [{ loss: space.file("number.ts") }, /is not a function/],
  ] as const;
  for (const [settings, message] of mistakes) {
    await assert.rejects(space.train("run", { env: kuhn, ...settings }), message);
    assert.throws(() => Deno.statSync(space.file("run")), Deno.errors.NotFound);
  }
});

Deno.test("leave-one-out baselines are the mean of the others", async () => {
  const group = [[1, 2], [0, 4], [5]].map((rewards) => ({
    attempts: rewards.map((reward) => ({ reward })),
  }));
  assert.deepEqual(await leaveOneOut([group as Rollout[]], {} as never), [[[-1.5, 0], [0, 3], [
    1.5,
  ]]]);
});
