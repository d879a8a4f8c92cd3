/** Writes the pages. The plotting library loads only here, as it takes longer than most commands. */

import { InputError, messageOf } from "../util/errors.ts";
import { writeAtomically } from "../util/fs.ts";
import type { RunRecord } from "./record.ts";

async function save(path: string, page: string): Promise<string> {
  await writeAtomically(path, page).catch((error: unknown) => {
    throw new InputError(`cannot write ${path}: ${messageOf(error)}`);
  });
  return path;
}

/** Returns the report's path. */
export async function writeReport(record: RunRecord): Promise<string> {
  const { runPage } = await import("./run_page.ts");
  return await save(record.folder.file("report.html"), runPage(record));
}

export async function writeComparison(
  records: readonly RunRecord[],
  path: string,
): Promise<string> {
  const { comparisonPage } = await import("./comparison_page.ts");
  return await save(path, comparisonPage(records));
}
