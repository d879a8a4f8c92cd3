/** A run folder saved by a release must open in every later one. Never regenerate these fixtures. */

import assert from "node:assert/strict";
import { cp } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { evaluate, loadAgent, train } from "../../mod.ts";
import { readJsonFile, temporaryFolder } from "../support/folders.ts";

async function copyOfFormat1() {
  const folder = temporaryFolder();
  const fixture = fileURLToPath(new URL("../fixtures/format-1", import.meta.url));
  await cp(fixture, folder.path, { recursive: true });
  return folder;
}

Deno.test("a run of format 1 evaluates as it did when it was saved", async () => {
  using run = await copyOfFormat1();
  const saved = readJsonFile(run.file("evaluation.json"));
  const { reward, exploitability, iteration } = await evaluate(run.path, {
    instances: saved.instances,
    backend: "cpu",
  });
  assert.deepEqual([reward, iteration], [saved.reward, 4]);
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
