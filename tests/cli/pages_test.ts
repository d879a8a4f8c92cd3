/** The report's pages, made from copies of the oldest run folder that we keep. */

import assert from "node:assert/strict";
import { cpSync, existsSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { ReportRefresher } from "../../cli/output/refresh.ts";
import { writeComparison, writeReport } from "../../mod.ts";
import { overSeeds, poolSeeds } from "../../report/pool.ts";
import { readRecord, type RunRecord } from "../../report/record.ts";
import { testWithBrowser } from "../support/browser.ts";
import { assertRefused, editJson, temporaryFolder } from "../support/folders.ts";
import { ROOT, succeeds } from "./support.ts";

function copyRun(path: string, settings: object = {}, evaluation: object = {}) {
  cpSync(join(ROOT, "tests/fixtures/format-1"), path, { recursive: true });
  editJson(join(path, "config.json"), settings);
  editJson(join(path, "evaluation.json"), evaluation);
  return readRecord(path);
}

const runPath = ({ folder }: RunRecord) => folder.path;

Deno.test("an interval over seeds is Student's", () => {
  // Quantiles from the standard table, by the number of seeds.
  for (const [seeds, t] of [[2, 12.706], [3, 4.303], [11, 2.228], [12, 2.201], [31, 2.042]]) {
    const values = Array.from({ length: seeds }, (_, index) => index);
    const { value, interval } = overSeeds(values), error = Math.sqrt((seeds + 1) / 12);
    assert.equal(value, (seeds - 1) / 2);
    assert.equal(((interval![1] - value) / error).toFixed(3), t.toFixed(3));
  }
  assert.equal(overSeeds([1]).interval, null);
});

Deno.test("a comparison pools seeds, counts each once, and names what differs", async () => {
  using folder = temporaryFolder();
  const run = (name: string, settings: object, last: number) =>
    copyRun(folder.file(name), settings, { success: [0.1, 0.2, last] });
  const records = [
    await run("a1", { seed: 1 }, 0.5),
    await run("a2", { seed: 2, threads: 7 }, 0.6),
    await run("b", { seed: 1, demonstrations: { from: "environment" } }, 0.9),
    await run("a3", { seed: 3 }, 0.7),
    await run("again", { seed: 3 }, 0.7),
  ];
  assert.deepEqual(
    poolSeeds(records).map(({ label, runs }) => [label, ...runs.map(({ name }) => name)]),
    [["demonstrations.from=null", "a1", "a2", "a3"], ["demonstrations.from=environment", "b"]],
  );
  const page = await Deno.readTextFile(
    await writeComparison(records.map(runPath), folder.file("all.html")),
  );
  // 4.303 × 0.1 / √3 = 0.248
  assert.ok(page.includes("<td>3</td><td>0.600</td><td>0.352 to 0.848</td>"));
  assert.match(page, /a seed counts once: again \(seed 3\)/);
  assert.match(page, /imitated demonstrations from the environment/);
  assert.doesNotMatch(page, /NaN|undefined|not all evaluated/);

  const other = await copyRun(folder.file("c"), { seats: ["first"] }, { seats: ["first"] });
  await writeComparison([records[0], other].map(runPath), folder.file("all.html"));
  assert.match(await Deno.readTextFile(folder.file("all.html")), /not all evaluated on the same/);
});

Deno.test("a program that names no run, or a wrong one, is refused", async () => {
  using folder = temporaryFolder();
  await copyRun(folder.file("run"));
  await assertRefused(writeReport(folder.path), /not a run folder/);
  await assertRefused(writeReport({ run: "run" } as never), /writeReport: run: .*expected string/);
  await assertRefused(writeComparison([]), /writeComparison: runs: /);
  await assertRefused(writeComparison([folder.file("run")], folder.path), /cannot write/);
});

Deno.test("lines of a single point draw with no warning from the plotting library", async () => {
  using folder = temporaryFolder();
  await copyRun(folder.file("run"));
  const metrics = folder.file("run", "metrics.jsonl");
  const lines = Deno.readTextFileSync(metrics).trimEnd().split("\n").map((line, index) => {
    const { opponents, ...rest } = JSON.parse(line);
    return `${
      JSON.stringify({ ...rest, opponents: { [`met once ${index}`]: opponents.aggressive } })
    }\n`;
  });
  Deno.writeTextFileSync(metrics, lines.join(""));
  const { stderr } = await succeeds(["report", folder.file("run")]);
  assert.doesNotMatch(stderr, /Warning/);
});

Deno.test("a refresh waits until it is due, and one that fails only warns", async () => {
  using folder = temporaryFolder();
  await copyRun(folder.file("run"));
  const warnings: string[] = [];
  const refresh = async (name: string, pause: number) => {
    const refresher = new ReportRefresher((message) => warnings.push(message), pause);
    refresher.refresh(folder.file(name));
    await refresher[Symbol.asyncDispose]();
    return existsSync(folder.file(name, "report.html"));
  };
  assert.deepEqual([await refresh("run", 1e6), await refresh("run", 0)], [false, true]);
  assert.deepEqual(warnings, []);
  await refresh("absent", 0);
  assert.match(warnings[0], /no longer refreshed: .*not a run folder/);
});

Deno.test("the last page is written after a refresh, after a failed one and after none", async () => {
  using folder = temporaryFolder();
  for (const earlier of ["same", "absent", "none"]) {
    const run = folder.file(`after-${earlier}`), page = `${run}/report.html`;
    await copyRun(run);
    await using refresher = new ReportRefresher(() => {}, 0);
    if (earlier !== "none") refresher.refresh(earlier === "same" ? run : folder.file(earlier));
    await refresher.finish(run);
    Deno.removeSync(page);
    await refresher.finish(run);
    assert.ok(existsSync(page), earlier);
    await assert.rejects(refresher.finish(folder.file("absent")), /not a run folder/);
  }
});

const SCRIPT = `<script>console.error("ran")</script><img src="missing.png">`;
const INDENT = " ".repeat(12);

testWithBrowser(
  "in Chromium the pages draw, ask for nothing, and keep text as text",
  async (browser) => {
    using folder = temporaryFolder();
    const transcript = [
      "instance 1",
      `attempt 1   ${SCRIPT}\n${INDENT}  reflects  "no"   (reward 0)`,
      `  reflects  "One.\n${INDENT}${"long".repeat(100)}"`,
      "attempt 2   [go]   (reward 1)",
    ].join("\n");
    const records = [
      await copyRun(folder.file("a"), {}, { transcript }),
      await copyRun(folder.file("b"), { seed: 9 }),
      await copyRun(folder.file("c"), { preset: "<script>" }),
    ];
    const paths = [
      await writeComparison(records.map(runPath), folder.file("all.html")),
      await writeReport(runPath(records[0])),
    ];

    const page = await browser.newPage(), events: string[] = [];
    page.on("request", (request) => void events.push(request.url()));
    page.on("console", (message) => void events.push(message.text()));
    page.on("pageerror", (error) => void events.push(String(error)));
    const each = (selector: string, value: string) =>
      page.evaluate(
        `[...document.querySelectorAll("${selector}")].map((it) => ${value})`,
      ) as Promise<unknown[]>;
    await page.setViewport({ width: 360, height: 740, isMobile: true });
    for (const path of paths) {
      const url = pathToFileURL(path).href;
      await page.goto(url);
      assert.deepEqual(events.splice(0), [url]);
      assert.deepEqual(await each("script, img", "it.tagName"), []);
      assert.deepEqual(await each("html", "it.scrollWidth"), [360]);
      const drawn = await each(
        "figure svg",
        `it.clientWidth > 300 && [...it.querySelectorAll("g[aria-label=line], g[aria-label=dot]")]
        .some((mark) => mark.getBBox().width > 0)`,
      );
      assert.ok(drawn.length >= 12 && drawn.every(Boolean), String(drawn));
    }
    assert.deepEqual(await each("details[open] pre", "it.innerText"), [
      `${SCRIPT}\n  reflects  "no"   (reward 0)`,
      `One.\n${"long".repeat(100)}`,
      "[go]   (reward 1)",
    ]);
    assert.equal((await each("details[open] .reflection", "1")).length, 1);
    for (const [value, colour] of [["light", "rgb(255, 255, 255)"], ["dark", "rgb(20, 23, 28)"]]) {
      await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value }]);
      assert.deepEqual(await each("html", "getComputedStyle(it).backgroundColor"), [colour]);
    }
  },
);
