/** Messages that are malformed, stale or repeated change nothing. */

import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { Connection } from "../../trainers/workers/nats/connection.ts";
import {
  decode,
  encode,
  hashContent,
  heartbeatSchema,
  type Job,
  manifestSchema,
  reportSchema,
} from "../../trainers/workers/nats/messages.ts";
import { Queue } from "../../trainers/workers/nats/queue.ts";
import { InputError } from "../../util/errors.ts";
import { LEAGUE, testWithNats, until } from "./support.ts";

testWithNats("invalid, stale and repeated messages are dropped", async (site) => {
  await site.serve();
  await using connection = await Connection.open(site.url, () => {});
  const seen = { jobs: [] as Uint8Array[], reports: [] as Uint8Array[] };
  const post = (subject: string, data: Uint8Array) => connection.client.publish(subject, data);
  const repeated = new Set<string>();
  for (const lane of ["jobs", "reports"] as const) {
    connection.connection.subscribe(`rematch.*.${lane}`, {
      callback: (_, { data }) => void seen[lane].push(data),
    });
  }
  await connection.connection.flush();
  const run = site.learn("noisy", LEAGUE);
  await until(() => seen.jobs.length === 8);
  const [{ queue }] = await Queue.listRuns(connection), subject = `rematch.${queue.id}`;
  const job: Job = JSON.parse(new TextDecoder().decode(seen.jobs[0]));

  // Results for real jobs: too long, malformed, not what its hash says, and absent.
  const malformed = new Uint8Array(100).fill(48);
  const forged = [undefined, malformed, malformed.with(0, 1), undefined];
  for (const [index, bytes] of forged.entries()) {
    const name = crypto.randomUUID(),
      result = { ...hashContent(malformed), ...index === 0 && { size: 2 ** 31 } };
    if (bytes) await queue.iterationStore.put(name, bytes);
    await queue.send("reports", { job: hashContent(seen.jobs[index]).hash, name, result });
  }
  const badTask = encode({ kind: "score", tree: { tokens: [-1, 5], parents: [0, 7] } });
  await queue.iterationStore.put(hashContent(badTask).hash, badTask);
  const badJobs: [unknown, RegExp][] = [
    [{ ...job, module: "./evil.ts" }, /Unrecognized key: "module"/],
    [{ ...job, manifest: "0".repeat(64) }, /of another learner/],
    [{ ...job, weights: { ...job.weights, size: 2 ** 32 } }, /do not fit/],
    [{ ...job, weights: { ...job.weights, hash: "0".repeat(64) } }, /has no object 0000/],
    [{ ...job, task: hashContent(badTask) }, /its task: .*not a tree/],
  ];
  for (const [bad] of badJobs) await post(`${subject}.jobs`, encode(bad));
  for (const lane of ["jobs", "reports"]) await post(`${subject}.${lane}`, Uint8Array.of(255, 0));
  connection.connection.publish(`${subject}.heartbeat`, encode({ worker: 1 }));

  // From here on every job and report comes twice, and the first job again after each other.
  connection.connection.subscribe(`${subject}.*`, {
    callback(_, { subject: lane, data }) {
      const { hash } = hashContent(data);
      if (lane.endsWith("heartbeat") || repeated.has(hash)) return;
      repeated.add(hash);
      post(lane, data).catch(() => {});
      if (lane.endsWith("jobs")) post(lane, seen.jobs[0]).catch(() => {});
    },
  });
  const worker = await site.worker();
  await run;
  assert.ok(worker.jobs > 4 * 24 + 8);
  for (const [, cause] of [...badJobs, [0, /not valid JSON/] as const]) {
    assert.match(worker.log, new RegExp(`dropped a job: .*${cause.source}`));
  }
  const causes = [
    /wrong size/,
    /a worker's result is not valid JSON/,
    /lost or damaged/,
    /a report/,
    /heartbeat/,
  ];
  for (const cause of causes) assert.match(site.warnings.join("\n"), cause);
  await site.learn("quiet", LEAGUE);
  site.assertSame("noisy", "quiet");
});

Deno.test("any bytes or JSON that are no message are refused by name", () => {
  const bytes = fc.oneof(fc.uint8Array(), fc.jsonValue().map(encode));
  fc.assert(
    fc.property(
      fc.constantFrom(manifestSchema, reportSchema, heartbeatSchema),
      bytes,
      (schema, data) => {
        assert.throws(
          () => decode<unknown>(schema, data, "the message"),
          (error) => error instanceof InputError && error.message.startsWith("the message"),
        );
      },
    ),
    { seed: 1, numRuns: 500 },
  );
});

Deno.test("a manifest cannot name a file outside the model's folder", () => {
  const { files } = manifestSchema.shape, content = hashContent(new Uint8Array());
  assert.ok(files.safeParse([{ name: "model-00001.safetensors", content }]).success);
  for (const name of ["../config.json", "/config.json", "a\\b.json", ".json", "lock", "env.ts"]) {
    assert.ok(!files.safeParse([{ name, content }]).success, name);
  }
});
