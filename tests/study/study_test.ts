import assert from "node:assert/strict";
import { difference, estimate, verdict } from "../../bench/study/estimate.ts";
import { runJob } from "../../bench/study/job.ts";
import { writePage } from "../../bench/study/page.ts";
import { GAMES, jobFor, MAGE, UNTRAINED, VARIANTS } from "../../bench/study/plan.ts";
import { playsOneAttempt } from "../../trainers/algorithm/credit.ts";
import { planRun } from "../../trainers/config/resolve.ts";
import { temporaryFolder } from "../support/folders.ts";
import { TINY } from "../support/training.ts";

Deno.test("three seeds give Student's interval, and a lead is taken seed by seed", () => {
  // scipy.stats.t.interval(0.95, 2, 2, 1 / sqrt(3))
  const { low, high } = estimate([1, 2, 3]);
  assert.ok(Math.abs(low + 0.484138) < 1e-5 && Math.abs(high - 4.484138) < 1e-5);
  assert.equal(verdict(difference([1.1, 2.1, 3.11], [1, 2, 3])), "better");
  assert.equal(verdict(difference([1, 2, 3], [1.1, 2.1, 3.11])), "worse");
  assert.equal(verdict(difference([1.5, 1.9, 3.2], [1, 2, 3])), "unclear");
});

Deno.test("every variant is a valid config of its own, with the same budget", async () => {
  using folder = temporaryFolder();
  for (const game of GAMES) {
    const distinct = new Set(), budgets = new Set();
    for (const variant of VARIANTS) {
      const { config } = await planRun(jobFor(folder.path, game, variant, 1).training);
      const { iterations, groups, groupSize, attempts, method, memory } = config;
      distinct.add(JSON.stringify({ ...config, model: "" }));
      if (iterations > 0) budgets.add(iterations * groups * groupSize * attempts);
      if (playsOneAttempt(method)) assert.equal(memory, "none");
    }
    assert.deepEqual([distinct.size, budgets.size], [VARIANTS.length, 1]);
  }
});

function tinyJob(folder: string) {
  const { training, evaluation } = jobFor(folder, GAMES[0], UNTRAINED, 1);
  return {
    training: { ...training, iterations: 2, groups: 2, builtin: TINY.builtin },
    evaluation: { ...evaluation, instances: 16 },
  };
}

Deno.test("a finished job is not run again, unless it has changed", async () => {
  using folder = temporaryFolder();
  const job = tinyJob(folder.path);
  const finding = await runJob(job);
  const evaluation = { ...job.evaluation, instances: 8 };
  assert.equal((await runJob({ ...job, evaluation })).evaluation.instances, 8);
  assert.deepEqual(await runJob(job), finding);
  await Deno.remove(`${job.training.out}/base`, { recursive: true });
  await Deno.remove(`${job.training.out}/config.json`);
  assert.deepEqual(await runJob(job), finding);
});

Deno.test("the page says where MAGE does not win, and quotes the paper beside it", async () => {
  using folder = temporaryFolder();
  const { evaluation } = await runJob(tinyJob(folder.path));
  const scores: Record<string, number[]> = {
    [MAGE.id]: [0.5, 0.6, 0.7],
    lamer: [0.7, 0.8, 0.91],
    grpo: [0.7, 0.5, 0.6],
  };
  await writePage(folder.path, (_, { id }) =>
    (scores[id] ?? [0.1, 0.2, 0.31]).map((score) => {
      const perAttempt = [0, 0, score];
      return { seconds: 1, evaluation: { ...evaluation, success: perAttempt, reward: perAttempt } };
    }));
  const page = Deno.readTextFileSync(folder.file("ablations.md"));
  assert.match(page, /MAGE beats:\*\* GiGPO; Reflexion/);
  assert.match(page, /MAGE does not clearly beat:\*\* GRPO\.\n/);
  assert.match(page, /MAGE loses to:\*\* LaMer\.\n/);
  assert.match(page, /on every seed: LaMer\. MAGE's own seeds gave 0\.500, 0\.600, 0\.700\./);
  assert.match(page, /\| MAGE .* 0\.600 ± 0\.248 .* 0\.672 +\|/);
  assert.match(Deno.readTextFileSync(folder.file("plots", "kuhn.svg")), /^<svg.*GiGPO/s);
});
