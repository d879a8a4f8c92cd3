/** A whole sweep, with its progress on the terminal: the checks, the runs and the comparison page. */

import { basename, join, parse, resolve } from "node:path";
import { count } from "../../report/numbers.ts";
import { type Pool, poolSeeds } from "../../report/pool.ts";
import { readRecord, type RunRecord } from "../../report/record.ts";
import { saveComparison } from "../../report/write.ts";
import type { Config } from "../../trainers/config/schema.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { exists, WriteError } from "../../util/fs.ts";
import { tryLock } from "../../util/lock.ts";
import { ProgressDisplay } from "../output/progress.ts";
import { inform } from "../output/terminal.ts";
import { type GridFlags, readGrid } from "./grid.ts";
import { planSweep, type SweepRun } from "./plan.ts";
import { divideMachine, runQueue } from "./queue.ts";
import { hasWarnings, LOG } from "./run.ts";

export interface SweepFlags extends GridFlags {
  out?: string;
  jobs?: number;
}

export interface SweepResult {
  /** The finished runs, by variant. */
  pools: Pool[];
  /** The path of the comparison page. Undefined if no run has finished. */
  page?: string;
  failures: number;
}

/** The same command always gives the same folder, so that it resumes. */
function defaultFolder(file: string | undefined, { env }: Config): string {
  const { name } = parse(file ?? env.name.replace(/[?#].*/s, ""));
  return join("runs", `${name.replace(/[^\w-]+/g, "-").slice(0, 64)}-sweep`);
}

/** The finished runs, with the variants in the grid's order. */
async function readFinished(runs: readonly SweepRun[]): Promise<RunRecord[]> {
  const records: RunRecord[] = [];
  for (
    const { folder, label, isDone } of [...Map.groupBy(runs, (run) => run.label).values()].flat()
  ) {
    if (isDone) records.push({ ...await readRecord(folder.path), label });
  }
  return records;
}

async function plan(
  file: string | undefined,
  { out, ...flags }: Omit<SweepFlags, "jobs">,
  signal: AbortSignal,
): ReturnType<typeof planSweep> {
  using display = new ProgressDisplay();
  return await planSweep(
    await readGrid(file, flags),
    (first) => resolve(out ?? defaultFolder(file, first)),
    { onProgress: (progress) => display.show(progress), signal },
  );
}

/** Trains the runs that are not done, and returns how many failed. */
async function trainAll(
  runs: readonly SweepRun[],
  signal: AbortSignal,
  wantedJobs?: number,
): Promise<number> {
  const left = runs.filter(({ isDone }) => !isDone), total = runs.length;
  if (left.length === 0) return 0;
  const { jobs, resources } = divideMachine(left, wantedJobs);
  using display = new ProgressDisplay();
  display.say(`runs to train: ${count(left.length)} of ${count(total)}, ${jobs} at a time`);
  let failures = 0;
  await runQueue(runs, {
    jobs,
    resources,
    signal,
    onProgress: (done) => display.advance({ name: "sweep", unit: "runs", done, total }),
    async onEnd(run, error): Promise<void> {
      const name = basename(run.folder.path), log = run.folder.file(LOG);
      run.isDone = error === undefined;
      if (!run.isDone) {
        failures++;
        display.say(
          `${name} failed: ${messageOf(error)}${await exists(log) ? `\n  See ${log}` : ""}`,
        );
      } else if (await hasWarnings(run)) display.say(`${name} has warnings in ${log}`);
    },
  });
  return failures;
}

/** After an abort, it returns what has finished, or throws the signal's reason if no run had begun. */
export async function sweep(
  file: string | undefined,
  { jobs, ...flags }: SweepFlags,
  signal: AbortSignal,
): Promise<SweepResult> {
  const { out, runs } = await plan(file, flags, signal);
  signal.throwIfAborted();
  using lock = await tryLock(join(out, "lock")).catch((error) => {
    throw new WriteError(out, error);
  });
  if (!lock) throw new InputError(`another sweep is running in ${out}`);
  inform(`sweep folder: ${out}`);
  const failures = await trainAll(runs, signal, jobs);

  const records = await readFinished(runs), path = join(out, "comparison.html");
  const page = records.length > 0 ? await saveComparison(records, path) : undefined;
  return { pools: poolSeeds(records), page, failures };
}
