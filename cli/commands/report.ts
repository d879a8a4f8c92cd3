import { resolve } from "node:path";
import type { Command } from "npm:commander@15.1.0";
import { readRecord, type RunRecord } from "../../report/record.ts";
import { writeComparison, writeReport } from "../../report/write.ts";
import { InputError } from "../../util/errors.ts";
import { textOption } from "../config/options.ts";
import { print } from "../output/terminal.ts";

export function addReport(program: Command): void {
  program.command("report")
    .description("write each run's report.html, and for several runs a page that compares them")
    .argument("<run...>", "run folders; those that differ only in their seed are pooled")
    .addOption(textOption("--out <file>", "where the comparison goes (default: comparison.html)"))
    .action(runReport);
}

async function runReport(runs: string[], { out }: { out?: string }): Promise<void> {
  const folders = new Set(runs.map((run) => resolve(run)));
  if (out !== undefined && folders.size < 2) {
    throw new InputError("--out is for a comparison, which needs two runs or more");
  }
  const records: RunRecord[] = [], paths: string[] = [];
  for (const folder of folders) records.push(await readRecord(folder));
  for (const record of records) paths.push(await writeReport(record));
  if (records.length > 1) {
    paths.push(await writeComparison(records, resolve(out ?? "comparison.html")));
  }
  print(paths.join("\n"));
}
