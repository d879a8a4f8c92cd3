import type { Command } from "npm:commander@15.1.0";
import { InputError, messageOf } from "../../errors.ts";
import { writeAtomically } from "../../files.ts";
import { RunFolder } from "../../trainers/run_folder.ts";
import { readRecord } from "../report/record.ts";
import { print } from "../terminal.ts";

export function addReport(program: Command): void {
  program.command("report")
    .description("write each run's report.html")
    .argument("<run...>", "run folders")
    .action(async (runs: string[]): Promise<void> => {
      const paths: string[] = [];
      for (const run of runs) paths.push(await writeReport(run));
      print(paths.join("\n"));
    });
}

/** Returns the report's path. */
export async function writeReport(run: string): Promise<string> {
  const folder = new RunFolder(run), path = folder.file("report.html");
  const record = await readRecord(folder);
  // The plotting library takes longer to load than most commands take to start.
  const { runPage } = await import("../report/run_page.ts");
  await writeAtomically(path, runPage(record)).catch((error: unknown) => {
    throw new InputError(`cannot write ${path}: ${messageOf(error)}`);
  });
  return path;
}
