import { resolve } from "node:path";
import type { Command } from "npm:commander@15.1.0";
import { InputError, writeComparison, writeReport } from "../../mod.ts";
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
  const paths: string[] = [];
  for (const folder of folders) paths.push(await writeReport(folder));
  if (folders.size > 1) paths.push(await writeComparison(runs, out));
  print(paths.join("\n"));
}
