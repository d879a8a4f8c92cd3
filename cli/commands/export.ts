import { resolve } from "node:path";
import type { Command } from "npm:commander@15.1.0";
import { type ExportOptions, exportRun } from "../../trainers/run/export.ts";
import { print } from "../output/terminal.ts";

export function addExport(program: Command): void {
  program.command("export")
    .description("write a run's agent as an adapter for PEFT, or as a model for transformers")
    .argument("<run>", "a run folder")
    .requiredOption("--out <dir>", "a new or empty folder")
    .option("--merge", "merge the adapter into its base model")
    .option("--f32", "write the merged model in f32, so that no part of the update rounds away")
    .option("--best", "take the checkpoint that did best in validation, not the last")
    .action(async (run: string, { out, ...options }: ExportOptions & { out: string }) => {
      const kind = await exportRun(run, out, options);
      print(`Saved ${kind === "adapter" ? "a PEFT adapter" : "a model"} in ${resolve(out)}`);
    });
}
