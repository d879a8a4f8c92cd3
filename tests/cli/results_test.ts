/** What tables and plots show of an evaluation: rewards when wins end rollouts, and warnings. */

import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { tableText } from "../../cli/output/table.ts";
import { writeComparison, writeReport } from "../../mod.ts";
import { readRecord } from "../../report/record.ts";
import { allTables } from "../../report/results.ts";
import { summarize } from "../../trainers/metrics/statistics.ts";
import { editJson, temporaryFolder } from "../support/folders.ts";
import { ROOT, row } from "./support.ts";

const game = (reward: number) => ({ reward, outcome: { won: reward > 5 } });

/** Half win 22 at once, and half score 5 thrice: `reward` reads 13.5, 5, 5 and nothing declines. */
const SCORED = summarize(
  [[22], [22], [5, 5, 5], [5, 5, 5]].map((rewards) => (
    { attempts: rewards.map(game) }
  )),
  3,
);

/** As an earlier release saved them. */
const OLDER = JSON.parse(
  JSON.stringify(SCORED, (key, value) => key === "latestReward" ? undefined : value),
);

/**
 * Makes a run folder of four iterations with these results everywhere, and renders it every way.
 */
async function render(results: object, evaluation: object = {}) {
  using folder = temporaryFolder();
  const runs = [folder.file("a"), folder.file("b")], opponents = { x: results, y: results };
  for (const [seed, run] of runs.entries()) {
    cpSync(join(ROOT, "tests/fixtures/format-1"), run, { recursive: true });
    editJson(join(run, "config.json"), { stopOnWin: true, seed });
    const all = { ...results, control: results, opponents, ceiling: null, ...evaluation };
    editJson(join(run, "evaluation.json"), all);
    const lines = [1, 2, 3, 4].map((iteration) =>
      JSON.stringify({ iteration, ...results, opponents })
    );
    Deno.writeTextFileSync(join(run, "metrics.jsonl"), `${lines.join("\n")}\n`);
  }
  const record = await readRecord(runs[0]);
  return {
    text: allTables(record.evaluation!, record.config).map(tableText).join("\n"),
    report: Deno.readTextFileSync(await writeReport(runs[0])),
    comparison: Deno.readTextFileSync(await writeComparison(runs, folder.file("all.html"))),
  };
}

/** For each plot of rewards, how many distinct values its lines and dots stand at. */
function countRewardLevels(page: string) {
  const plots = page.matchAll(/<figcaption>Mean reward([^<]*)<\/figcaption>(.*?)<\/svg>/gs);
  return Array.from(plots, ([, caption, svg]) => {
    const isSideways = caption.endsWith("by opponent") && !/attempt \d/.test(caption);
    const marks = isSideways
      ? svg.matchAll(/<circle [^>]*?cx="([\d.]+)"/g)
      : (svg.match(/<g [^>]*aria-label="line".*?<\/g>/gs) ?? []).join().matchAll(
        /[ML][\d.]+,([\d.]+)/g,
      );
    return new Set(Array.from(marks, ([, at]) => at)).size;
  });
}

Deno.test("where only the losers play on, no table or plot shows a decline", async () => {
  assert.deepEqual(SCORED.reward, [13.5, 5, 5]);
  const { text, report, comparison } = await render(SCORED);
  for (const attempt of ["1", "2", "3"]) {
    assert.deepEqual(row(text, attempt)!.slice(4), ["13.5", "9.618", "13.5"]);
    assert.equal(row(text.split("Draws and losses")[1], attempt)![3], "0.500");
  }
  assert.deepEqual(row(text, "x")!.slice(-2), ["13.5", "13.5"]);
  for (const page of [report, comparison]) assert.doesNotMatch(page, /<td>5\.000/);
  assert.deepEqual(countRewardLevels(report), [1, 1, 1, 1]);
  assert.deepEqual(countRewardLevels(comparison), [1, 1, 1]);
  assert.match(comparison, /<td>3<\/td>(<td>[^<]*<\/td>){3}<td>13\.5<\/td>/);
});

Deno.test("a run of an earlier release shows only the rewards that are over all rollouts", async () => {
  const { text, report, comparison } = await render(OLDER);
  assert.deepEqual([row(text, "1")![4], ...row(text, "2")!.slice(4)], ["13.5", "-", "-", "-"]);
  assert.match(text, /earlier release .* evaluate the run again/);
  for (const page of [report, comparison]) {
    assert.doesNotMatch(page, /<td>5\.000|NaN|undefined/);
    assert.deepEqual([...new Set(countRewardLevels(page))], [1]);
  }
  const { evaluation, iterations } = await readRecord(join(ROOT, "tests/fixtures/format-1"));
  assert.deepEqual(evaluation!.latestReward, [-1.3125, -1.1875, -1.3125]);
  assert.deepEqual(iterations[0].latestReward, iterations[0].reward);
});

Deno.test("tables and pages name the iteration, dropped context and each warning", async () => {
  const untrained = await render(SCORED, {
    iteration: 0,
    truncations: 1234,
    warnings: ["Edited."],
  });
  for (const shown of Object.values(untrained)) {
    assert.match(shown, /before\s+any\s+training\s+\(iteration\s+0\s+of\s+4\)/);
    assert.match(shown, /arning: (a: )?contexts that dropped their oldest history: 1,234/);
    assert.match(shown, /arning: (a: )?Edited\./);
  }
  assert.match(
    (await render(SCORED, { iteration: 2 })).text,
    /after\s+only\s+2\s+of\s+4\s+iterations/,
  );
  const finished = await render(SCORED, { iteration: 4 });
  for (const shown of Object.values(finished)) assert.match(shown, /after\s+4\s+iterations/);
  for (const shown of Object.values(finished)) assert.doesNotMatch(shown, /warning: /i);
});
