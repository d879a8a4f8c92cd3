/** Writes the pages. The plotting library is slow to load, so it is imported on first use. */

import { resolve } from "node:path";
import { z } from "npm:zod@4.6.7";
import { InputError, messageOf } from "../util/errors.ts";
import { writeAtomically } from "../util/fs.ts";
import { validate } from "../util/schema.ts";
import { readRecord, type RunRecord } from "./record.ts";

const pathSchema = z.string().min(1);

async function savePage(path: string, page: string): Promise<string> {
  await writeAtomically(path, page).catch((error: unknown) => {
    throw new InputError(`cannot write ${path}: ${messageOf(error)}`);
  });
  return path;
}

/**
 * Writes `report.html` in a run folder, and returns the file's absolute path. The run may be
 * unfinished, or still training.
 *
 * @example
 * ```ts
 * import { train, writeReport } from "../mod.ts";
 *
 * const out = await Deno.makeTempDir();
 * const quick = { iterations: 2, groups: 2, builtin: { tokens: 0 }, evaluation: { instances: 8 } };
 * await train({ env: "kuhn", out, ...quick });
 * console.log(await writeReport(out));
 * await Deno.remove(out, { recursive: true });
 * ```
 */
export async function writeReport(run: string): Promise<string> {
  const record = await readRecord(validate(pathSchema, run, "writeReport: run"));
  const { runPage } = await import("./run_page.ts");
  return await savePage(record.folder.file("report.html"), runPage(record));
}

/**
 * Writes a page that compares run folders, and returns the file's absolute path. Runs that differ
 * only in their seed are pooled.
 */
export async function writeComparison(
  runs: readonly string[],
  path: string = "comparison.html",
): Promise<string> {
  const folders = validate(z.array(pathSchema).min(1), runs, "writeComparison: runs");
  const file = resolve(validate(pathSchema, path, "writeComparison: path"));
  const records: RunRecord[] = [];
  for (const folder of new Set(folders.map((run) => resolve(run)))) {
    records.push(await readRecord(folder));
  }
  return await saveComparison(records, file);
}

export async function saveComparison(records: readonly RunRecord[], file: string): Promise<string> {
  const { comparisonPage } = await import("./comparison_page.ts");
  return await savePage(file, comparisonPage(records));
}
