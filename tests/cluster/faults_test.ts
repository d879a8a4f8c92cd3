/** Whichever process dies, a cluster run ends as an undisturbed one does. */

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { overlay } from "../../trainers/config/overlay.ts";
import { SILENCE_MILLISECONDS } from "../../trainers/workers/nats/queue.ts";
import { TINY } from "../support/training.ts";
import { LEAGUE, type Site, testWithNats, writeStallingKuhn } from "./support.ts";

/** `cut` is what a cluster makes when nothing goes wrong, and what one process makes. */
async function assertUnharmed(site: Site, { settings }: ReturnType<typeof writeStallingKuhn>) {
  await site.learn("whole", settings);
  site.assertSame("cut", "whole");
  await site.train("alone", settings);
  await site.assertAlike("cut", "alone");
}

testWithNats("a slow worker keeps its job, and a killed one loses it to another", async (site) => {
  await site.serve();
  const kuhn = writeStallingKuhn(site), doomed = await kuhn.worker();
  const run = site.learn("cut", { ...kuhn.settings, onProgress: kuhn.stallLater });
  await doomed.says(/stalled/);
  const silence = sleep(SILENCE_MILLISECONDS + 1500), heir = await kuhn.worker("never");
  await heir.says(/iteration 2, rollout shard 6/);
  await silence;
  assert.doesNotMatch(heir.log, /iteration 2, rollout shard 0/);
  await doomed.stop("SIGKILL");
  await run;
  assert.match(heir.log, /iteration 2, rollout shard 0/);
  await assertUnharmed(site, kuhn);
});

testWithNats("the server is killed, and comes back with its store or without", async (site) => {
  let server = await site.serve();
  const kuhn = writeStallingKuhn(site), worker = await kuhn.worker();
  const run = site.learn("cut", {
    ...kuhn.settings,
    onProgress: (progress) => progress.phase === "train" && progress.done < 3 && kuhn.stall(),
  });
  for (const [stalls, store] of [[/stalled/, "store"], [/stalled[^]*stalled/, "empty"]] as const) {
    await worker.says(stalls);
    await server.stop("SIGKILL");
    kuhn.release();
    server = await site.serve(`--store_dir=${store}`);
  }
  await run;
  assert.match(site.warnings[0], /lost the connection to nats:\/\/127/);
  await assertUnharmed(site, kuhn);
});

testWithNats("the learner is killed, then stopped, and is resumed each time", async (site) => {
  await site.serve();
  const kuhn = writeStallingKuhn(site);
  const worker = await kuhn.worker("cut/checkpoints/previous.safetensors");
  kuhn.stall();
  const settings = overlay({ ...TINY, model: "model" }, kuhn.settings);
  Deno.writeTextFileSync(site.file("job.json"), JSON.stringify(settings));
  const flags = ["--out=cut", `--cluster=${site.url}`];

  const killed = site.command(["train", "job.json", ...flags]);
  await worker.says(/stalled/);
  await killed.stop("SIGKILL");

  // The only worker is still in a job of the killed learner, so this one is stopped in its wait.
  const stopped = site.command(["train", "--resume", ...flags]);
  await stopped.says(/run folder/);
  assert.equal((await stopped.stop("SIGTERM")).code, 143);
  assert.ok(stopped.log.includes(`--resume --out ${site.file("cut")} --cluster ${site.url}\n`));

  const resumed = site.command(["train", "--resume", ...flags]);
  await resumed.says(/run folder/);
  kuhn.release();
  assert.equal((await resumed.ended).code, 0, resumed.log);
  await assertUnharmed(site, kuhn);
  assert.equal((await worker.stop("SIGTERM")).code, 143);
});

testWithNats(
  "a step that loops for ever is reported, and its job goes on elsewhere",
  async (site) => {
    await site.serve();
    const kuhn = writeStallingKuhn(site);
    await kuhn.worker();
    const settings = { ...kuhn.settings, iterations: 2, stepTimeout: 1 };
    const run = site.learn("run", { ...settings, onProgress: kuhn.stallLater });
    await site.warns(/cannot serve this run: the environment hangs at instance \d+/);
    await kuhn.worker("never");
    await run;
  },
);

testWithNats("a server with no room for a result is named as the cause", async (site) => {
  // The model and the weights fit, and the first minibatch's gradients do not.
  Deno.writeTextFileSync(site.file("small.conf"), "jetstream { max_file_store: 150000 }");
  await site.serve("--config=small.conf");
  await site.worker();
  site.learn("run", { ...LEAGUE, lora: { rank: 16 } });
  await site.warns(/cannot serve this run: the server has no room/);
});
