/** Runs one job of the study, or as much of it as is left. */

import { join } from "node:path";
import { z } from "npm:zod@4.6.7";
import { evaluate, train } from "../../mod.ts";
import { exists, readJson, readUtf8, writeJson } from "../../util/fs.ts";
import { parseJson } from "../../util/schema.ts";
import type { Finding, Job } from "./plan.ts";

const savedSchema = z.object({ job: z.unknown(), finding: z.custom<Finding>() });
const timingSchema = z.object({ seconds: z.number() });

export async function runJob(job: Job): Promise<Finding> {
  const { out } = job.training, record = join(out, "study.json");
  if (await exists(record)) {
    const saved = await readJson(savedSchema, record);
    if (JSON.stringify(saved.job) === JSON.stringify(job)) return saved.finding;
  }
  await train({ ...job.training, resume: await exists(join(out, "config.json")) });
  const metrics = join(out, "metrics.jsonl");
  const seconds = (await readUtf8(metrics)).split("\n").filter(Boolean)
    .reduce((sum, line) => sum + parseJson(timingSchema, line, metrics).seconds, 0);
  const finding = { evaluation: await evaluate(out, job.evaluation), seconds };
  await writeJson(record, { job, finding });
  return finding;
}
