/**
 * `deno task results [--jobs N]`: tunes and compares the variants of each config in this folder, and
 * rewrites docs/ablations.md. Stopped at any point, it goes on where it was. Delete runs/study to
 * start afresh.
 */

import { basename, join } from "node:path";
import { parseArgs } from "node:util";
import { Interrupt } from "../../cli/process/interrupt.ts";
import { sweep, type SweepFlags } from "../../cli/sweep/sweep.ts";
import type { Pool } from "../../report/pool.ts";
import { InputError } from "../../util/errors.ts";
import { writeJson } from "../../util/fs.ts";
import { refuse } from "../support/refuse.ts";
import { listConfigs, type Study, writePage } from "./page.ts";
import { chooseSettings, TUNING } from "./tune.ts";

const { values } = parseArgs({ args: Deno.args, options: { jobs: { type: "string" } } });
const jobs = values.jobs === undefined ? undefined : Number(values.jobs);

using interrupt = new Interrupt();
const { signal } = interrupt;

async function runAll(config: string, flags: SweepFlags): Promise<Pool[]> {
  const { pools, failures } = await sweep(config, { ...flags, jobs }, signal);
  signal.throwIfAborted();
  if (failures === 0) return pools;
  throw new InputError(`runs failed in ${flags.out}, so the page is left as it was`);
}

async function runStudy(config: string): Promise<Study> {
  const folder = join("runs", "study", basename(config, ".toml"));
  const tuned = await runAll(config, { ...TUNING, out: join(folder, "tuning") });
  const chosen = join(folder, "chosen.json");
  await writeJson(chosen, await chooseSettings(config, tuned));
  return { config, pools: await runAll(chosen, { out: join(folder, "comparison") }) };
}

try {
  const studies: Study[] = [];
  for (const config of listConfigs()) studies.push(await runStudy(config));
  console.log(await writePage("docs", studies));
} catch (error) {
  if (signal.aborted) console.error("stopped. The same command goes on.");
  else if (error instanceof InputError) refuse(error.message);
  else throw error;
}
