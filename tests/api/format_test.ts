/** A run folder saved by a release must open in every later one. Never regenerate these fixtures. */

import assert from "node:assert/strict";
import { cp } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { readConfigFile } from "../../cli/config/config_file.ts";
import { evaluate, loadAgent, train } from "../../mod.ts";
import { assertRefused, readJsonFile, temporaryFolder } from "../support/folders.ts";

async function copyOfFormat1(name = "format-1") {
  const folder = temporaryFolder();
  const fixture = fileURLToPath(new URL(`../fixtures/${name}`, import.meta.url));
  await cp(fixture, folder.path, { recursive: true });
  return folder;
}

Deno.test("a run of format 1 evaluates as it did when it was saved", async () => {
  using run = await copyOfFormat1();
  const saved = readJsonFile(run.file("evaluation.json"));
  // These rewards are the release's own. With one opponent and blank reflections, they depend on
  // neither how opponents are drawn nor which tokens a reflection may have.
  const { reward, control, exploitability, iteration } = await evaluate(run.path, {
    instances: 64,
    opponent: "intermediate",
    reflections: "blank",
    backend: "cpu",
  });
  assert.deepEqual(reward, [-0.5625, -0.71875, -0.453125]);
  assert.deepEqual(control.reward, [-0.5625, -0.65625, -0.5]);
  assert.equal(iteration, 4);
  assert.ok(Math.abs(exploitability! - saved.exploitability) < 1e-5);

  using agent = await loadAgent(run.path, { backend: "cpu" });
  assert.match(await agent.act({ observation: "K", actions: ["pass", "bet"] }), /^(pass|bet)$/);
});

Deno.test("a run of format 1 resumes, with its league", async () => {
  using run = await copyOfFormat1();
  await train({ out: run.path, resume: true, iterations: 6 });
  const lines = Deno.readTextFileSync(run.file("metrics.jsonl")).trimEnd().split("\n");
  const metrics = lines.map((line) => JSON.parse(line));
  assert.deepEqual(metrics.map(({ iteration }) => iteration), [1, 2, 3, 4, 5, 6]);
  assert.ok("snapshot:4" in metrics[4].opponents);

  // It is now of format 2.
  assert.equal(readJsonFile(run.file("config.json")).formatVersion, 2);
  assert.deepEqual(Object.keys(readJsonFile(run.file("fingerprints.json"))), ["run", "base"]);
  const { iteration, warnings } = await evaluate(run.path, { instances: 4, backend: "cpu" });
  assert.deepEqual([iteration, warnings], [6, []]);
});

Deno.test("a Sokoban run of format 1 goes on reading the summary that it was trained on", async () => {
  using run = await copyOfFormat1("format-1-sokoban");
  const saved = readJsonFile(run.file("evaluation.json"));
  const again = await evaluate(run.path, { instances: 64, backend: "cpu" });
  assert.deepEqual([again.success, again.reward], [saved.success, saved.reward]);
  const env = { name: "sokoban", boxes: 1, view: "summary" };
  assert.deepEqual((await readConfigFile(run.file("config.json"))).env, env);

  const { evaluation } = await train({ out: run.path, resume: true, iterations: 3 });
  assert.match(evaluation.transcript, /walls:\S+ box:/);
  assert.deepEqual(readJsonFile(run.file("config.json")).env, env);

  const onBoard = train({ env: "sokoban", model: run.file("base"), out: run.file("new") });
  await assertRefused(onBoard, /made for another text.*set env.view to summary/);
});
