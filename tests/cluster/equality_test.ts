/** However the work is spread, a cluster trains the agent that one process trains. */

import assert from "node:assert/strict";
import { findAdapter } from "../../kernels/open.ts";
import { HAS_BF16 } from "../support/backends.ts";
import { THINKING, writeChatModel } from "../support/chat.ts";
import { filesIn } from "../support/folders.ts";
import { LEAGUE, testWithNats, until } from "./support.ts";

testWithNats("1, 2 and 4 workers agree bit for bit, and with one process", async (site) => {
  await site.serve();
  await site.train("alone", LEAGUE);
  assert.ok("snapshot:1" in site.metricsOf("alone")[1].opponents);
  const workers = [];
  for (const count of [1, 2, 4]) {
    while (workers.length < count) workers.push(await site.worker());
    // So short a run can end before a new worker has loaded it.
    for (let run = 0; workers.some(({ jobs }) => jobs === 0); run++) {
      assert.ok(run < 20, "a worker never got a job");
      await site.learn(`${count}-${run}`, LEAGUE);
      site.assertSame(`${count}-${run}`, "1-0");
    }
  }
  await site.assertAlike("1-0", "alone");
  const transcript = (run: string) =>
    Deno.readTextFileSync(site.file(run, "transcripts", "iteration-4.txt"));
  assert.equal(transcript("1-0"), transcript("alone"));
  assert.deepEqual(site.warnings, []);
  await until(() => !filesIn(site.file("store")).some((file) => file.includes("rematch_")));
});

testWithNats("runs of different kinds share a server and one worker", async (site) => {
  await site.serve();
  const worker = await site.worker();
  const chat = await writeChatModel(site.file("chat"));
  const runs = {
    uneven: { ...LEAGUE, seed: 1, groupsPerJob: 3, mixOpponents: true },
    whole: { ...LEAGUE, weights: "all", method: "grpo", league: { every: 0 } },
    pretrained: { ...LEAGUE, model: chat, groups: 4, attempts: 2, iterations: 2 },
  } as const;
  await Promise.all(Object.entries(runs).map(([name, settings]) => site.learn(name, settings)));
  for (const [name, settings] of Object.entries(runs)) {
    await site.train(`${name}-alone`, settings);
    await site.assertAlike(name, `${name}-alone`, name === "whole" ? "model/model" : undefined);
  }
  // The 8 groups of `uneven` are 3 shards. The other runs have a shard for each group.
  await until(() => worker.log.match(/rollout shard/g)!.length >= 4 * 3 + 4 * 8 + 2 * 4);
  assert.equal(worker.log.match(/iteration 3, rollout shard 2 took/g)!.length, 2);
  assert.equal(worker.log.match(/iteration 3, rollout shard 3 took/g)!.length, 1);
});

testWithNats("a cluster has bf16 products only if the run asks for them", async (site) => {
  await site.serve();
  const worker = await site.worker();
  const model = await writeChatModel(site.file("chat"), THINKING, "bf16");
  const settings = { ...LEAGUE, model, groups: 2, attempts: 1, iterations: 1 };
  await site.learn("auto", settings);
  assert.match(worker.log, /loaded kuhn on cpu/);
  assert.doesNotMatch(worker.log + Deno.readTextFileSync(site.file("auto", "device.json")), /bf16/);
  const asked = site.learn("asked", { ...settings, precision: "bf16" });
  if (!HAS_BF16) return await assert.rejects(asked, /the precision bf16 needs/);
  await asked;
  assert.match(worker.log, /with bf16 products/);
});

testWithNats("a webgpu worker serves a cpu learner", async (site) => {
  await site.serve();
  const worker = await site.worker(["--backend=webgpu"]);
  const settings = { ...LEAGUE, iterations: 2, groups: 4, groupsPerJob: 2 };
  await site.learn("cluster", settings);
  assert.match(worker.log, /loaded kuhn on webgpu/);
  await site.train("alone", settings);
  await site.assertAlike("cluster", "alone");
}, !await findAdapter());
