/**
 * `deno task results`: trains every method and ablation on both games, one run per core, and rewrites
 * docs/ablations.md. Stopped at any point, it goes on where it was. Delete runs/study to start afresh.
 */

import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { writePage } from "./page.ts";
import {
  type Finding,
  GAMES,
  type Job,
  jobFor,
  SEEDS,
  UNTRAINED,
  type Variant,
  VARIANTS,
} from "./plan.ts";

const RUNS = "runs/study";
const findings = new Map<string, Finding>();
const total = GAMES.length * VARIANTS.length * SEEDS.length;

async function work(queue: Job[]): Promise<void> {
  const worker = new Worker(new URL("./worker.ts", import.meta.url));
  for (let job = queue.shift(); job; job = queue.shift()) {
    worker.postMessage(job);
    const [finding] = await once(worker, "message");
    findings.set(job.training.out, finding);
    console.error(`${findings.size}/${total} ${job.training.out}`);
  }
  await worker.terminate();
}

async function runAll(variants: readonly Variant[]): Promise<void> {
  const queue = GAMES.flatMap((game) =>
    variants.flatMap((variant) => SEEDS.map((seed) => jobFor(RUNS, game, variant, seed)))
  );
  const threads = Math.min(queue.length, navigator.hardwareConcurrency);
  await Promise.all(Array.from({ length: threads }, () => work(queue)));
}

await runAll([UNTRAINED]);
await runAll(VARIANTS.filter((variant) => variant !== UNTRAINED));
await writePage(
  "docs",
  (game, variant) =>
    SEEDS.map((seed) => findings.get(jobFor(RUNS, game, variant, seed).training.out)!),
);
console.log("docs/ablations.md");
