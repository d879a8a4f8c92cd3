/** Messages that are malformed, stale or repeated change nothing. */

import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { Connection } from "../../trainers/workers/nats/connection.ts";
import {
  decode,
  encode,
  hashContent,
  type Job,
  manifestSchema,
  reportSchema,
  tallySchema,
} from "../../trainers/workers/nats/messages.ts";
import { Queue } from "../../trainers/workers/nats/queue.ts";
import { InputError } from "../../util/errors.ts";
import { LEAGUE, testWithNats, until } from "./support.ts";

testWithNats("invalid, stale and repeated messages are dropped", async (site) => {
  await site.serve();
  await using link = await Connection.open(site.url, () => {});
  const seen = { jobs: [] as Uint8Array[], reports: [] as Uint8Array[] };
  const post = (subject: string, data: Uint8Array) => link.client.publish(subject, data);
  const repeated = new Set<string>();
  for (const lane of ["jobs", "reports"] as const) {
    link.connection.subscribe(`rematch.*.${lane}`, {
      callback: (_, { data }) => void seen[lane].push(data),
    });
  }
  await link.connection.flush();
  const run = site.learn("noisy", LEAGUE);
  await until(() => seen.jobs.length === 4);
  const [{ queue }] = await Queue.listRuns(link), subject = `rematch.${queue.id}`;
  const job: Job = JSON.parse(new TextDecoder().decode(seen.jobs[0]));

  // Results for real jobs: too short, with a malformed tally, not what its hash says, and absent.
  const malformed = new Uint8Array(job.sampling.size + 2).fill(48);
  const forged = [malformed.subarray(0, 8), malformed, malformed.with(0, 1), undefined];
  for (const [index, bytes] of forged.entries()) {
    const name = crypto.randomUUID(), result = hashContent(index === 0 ? bytes! : malformed);
    if (bytes) await queue.iterationStore.put(name, bytes);
    await queue.send("reports", { job: hashContent(seen.jobs[index]).hash, name, result });
  }
  const badJobs: [unknown, RegExp][] = [
    [{ ...job, module: "./evil.ts" }, /Unrecognized key: "module"/],
    [{ ...job, groups: [8] }, /no such group/],
    [{ ...job, done: 4 }, /no such iteration/],
    [{ ...job, rivals: [] }, /opponents are not the run's/],
    [{ ...job, brief: "0".repeat(64) }, /of another learner/],
    [{ ...job, current: { ...job.current, size: 2 ** 32 } }, /do not fit/],
    [{ ...job, current: { ...job.current, hash: "0".repeat(64) } }, /has no object 0000/],
  ];
  for (const [bad] of badJobs) await post(`${subject}.jobs`, encode(bad));
  for (const lane of ["jobs", "reports"]) await post(`${subject}.${lane}`, Uint8Array.of(255, 0));
  link.connection.publish(`${subject}.pulse`, encode({ worker: 1 }));

  // From here on every job and report comes twice, and the first job again after each other.
  link.connection.subscribe(`${subject}.*`, {
    callback(_, { subject: lane, data }) {
      const { hash } = hashContent(data);
      if (lane.endsWith("pulse") || repeated.has(hash)) return;
      repeated.add(hash);
      post(lane, data).catch(() => {});
      if (lane.endsWith("jobs")) post(lane, seen.jobs[0]).catch(() => {});
    },
  });
  const worker = await site.worker();
  await run;
  assert.ok(worker.jobs > 4 * 8 + 8);
  for (const [, cause] of [...badJobs, [0, /not valid JSON/] as const]) {
    assert.match(worker.log, new RegExp(`dropped a job: .*${cause.source}`));
  }
  const causes = [
    /wrong size/,
    /a worker's result is not valid JSON/,
    /lost or damaged/,
    /a report/,
    /pulse/,
  ];
  for (const cause of causes) assert.match(site.warnings.join("\n"), cause);
  await site.learn("quiet", LEAGUE);
  site.assertSame("noisy", "quiet");
});

Deno.test("any bytes or JSON that are no message are refused by name", () => {
  const bytes = fc.oneof(fc.uint8Array(), fc.jsonValue().map(encode));
  fc.assert(
    fc.property(
      fc.constantFrom(manifestSchema, reportSchema, tallySchema),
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

Deno.test("a brief cannot name a file outside the model's folder", () => {
  const { files } = manifestSchema.shape, content = hashContent(new Uint8Array());
  assert.ok(files.safeParse([{ name: "model-00001.safetensors", content }]).success);
  for (const name of ["../config.json", "/config.json", "a\\b.json", ".json", "lock", "env.ts"]) {
    assert.ok(!files.safeParse([{ name, content }]).success, name);
  }
});
