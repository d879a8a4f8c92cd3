/** A thread of the study: it answers each job with its finding. A failure ends the study. */

import { parentPort } from "node:worker_threads";
import { runJob } from "./job.ts";
import type { Job } from "./plan.ts";

parentPort!.on("message", async (job: Job) => parentPort!.postMessage(await runJob(job)));
