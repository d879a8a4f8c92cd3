import assert from "node:assert/strict";
import { listConfigs, writePage } from "../../bench/study/page.ts";
import { chooseSettings, TUNING } from "../../bench/study/tune.ts";
import { readGrid } from "../../cli/sweep/grid.ts";
import { listRealChanges } from "../../report/pool.ts";
import { readRecord } from "../../report/record.ts";
import { playsOneAttempt } from "../../trainers/algorithm/credit.ts";
import { planRun } from "../../trainers/config/resolve.ts";
import { evaluationMix } from "../../trainers/run/opponents.ts";
import { bandit } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

Deno.test("a study's variants are distinct, with the same budget and the same evaluation", async () => {
  assert.ok(listConfigs().length > 0);
  for (const file of listConfigs()) {
    const { variants } = await readGrid(file, {});
    const plans = await Promise.all(variants.map(({ settings }) => planRun(settings)));
    const configs = plans.map(({ config }) => config), budgets = new Set(), evaluations = new Set();
    assert.equal(variants[0].parts[0], "mage");
    const grids = [...Map.groupBy(variants, ({ parts }) => parts[0]).values()]
      .map((own) => own.map(({ parts }) => parts.slice(1)).join());
    assert.equal(new Set(grids).size, 1, "every variant has the same sweep");
    for (const config of configs) {
      const { iterations, groups, groupSize, attempts, method, memory } = config;
      assert.equal(
        configs.filter((other) => listRealChanges(config, other).length === 0).length,
        1,
      );
      if (iterations > 0) budgets.add(iterations * groups * groupSize * attempts);
      if (playsOneAttempt(method)) assert.equal(memory, "none");
      evaluations.add(JSON.stringify([config.evaluation, evaluationMix(config)]));
    }
    assert.deepEqual([budgets.size, evaluations.size], [1, 1], file);
    const [first] = configs, isMet = (name: string) => name in first.opponents;
    if (file.includes("held_out")) assert.ok(!Object.keys(evaluationMix(first)).some(isMet));
  }
});

Deno.test("the page says where MAGE does not win, and answers each claim from the runs", async () => {
  using space = await workspace();
  const { run } = await space.train("run", {
    env: "tictactoe",
    model: undefined,
    iterations: 0,
    stopOnWin: true,
    evaluation: { opponent: "mcts:100", seat: "first", solve: false },
  });
  const record = await readRecord(run);
  const scores = {
    mage: [0.5, 0.6, 0.7],
    lamer: [0.7, 0.8, 0.91],
    gigpo: [0.1, 0.2, 0.31],
    grpo: [0.7, 0.5, 0.6],
    final: [0.6, 0.7, 0.8],
    "single-opponent": [0.1, 0.2, 0.32],
  };
  const pools = Object.entries(scores).map(([label, bySeed]) => ({
    label,
    repeats: [],
    runs: bySeed.map((score, seed) => ({
      ...record,
      config: { ...record.config, method: label, seed },
      evaluation: { ...record.evaluation!, latestReward: [0, 0, score] },
    })),
  }));
  const config = listConfigs().find((file) => file.endsWith("tictactoe_held_out.toml"))!;
  const page = Deno.readTextFileSync(await writePage(space.path, [{ config, pools }]));
  assert.match(page, /^## Tic-tac-toe against unseen opponents\n\nA population/m);
  assert.match(page, /\| mage .* 0\.600 ± 0\.248 /);
  assert.match(page, /\| lamer .* 0\.203 ± 0\.014 +\| higher /);
  assert.match(page, /\| final .* 0\.100 ± 0\.000 +\| - /);
  assert.match(page, /\| gigpo .* lower /);
  assert.match(page, /\| grpo .* 0\.000 ± 0\.430 +\| unclear /);
  assert.match(
    page.replace(/\s+/g, " "),
    /differential return help\?\*\* No: [^*]*better on none, [^*]*worse on 1/,
  );
  assert.match(
    page.replace(/\s+/g, " "),
    /population help\?\*\* Yes: [^*]*better on 1 \(Tic[^*]*worse on none/,
  );
  assert.match(page, /\| Tic-tac-toe.*\| -0\.203 ± 0\.014 +\| 0\.393 ± 0\.029 +\| - +\|/);
  assert.match(
    Deno.readTextFileSync(space.file("plots", "tictactoe_held_out.svg")),
    /^<svg.*gigpo/s,
  );
});

Deno.test("tuning keeps each variant's best settings, and the comparison has other seeds", async () => {
  using space = await workspace();
  const file = space.file("study.json");
  const vary = { "update.learningRate": [1e-9, 0.02] },
    variants = { mage: {}, final: { method: "final" } };
  Deno.writeTextFileSync(file, JSON.stringify({ env: "kuhn", sweep: { vary, variants } }));
  const pools = [];
  for (const { parts, settings } of (await readGrid(file, {})).variants) {
    const { method, update } = settings, options = { method, update, iterations: 20 };
    const { run } = await space.train(`${pools.length}`, {
      ...options,
      env: bandit,
      evaluation: { checkpointInstances: 64 },
    });
    pools.push({ label: parts.join(" "), runs: [await readRecord(run)], repeats: [] });
  }
  const { seed, sweep } = await chooseSettings(file, pools);
  assert.deepEqual(
    Object.entries(sweep.variants).map(([name, { update }]) => [name, update.learningRate]),
    [["mage", 0.02], ["final", 0.02]],
  );
  assert.ok(TUNING.set.includes("seed=1") && seed > 100 && sweep.seeds === 5);
});
