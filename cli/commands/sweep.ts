import type { Command } from "npm:commander@15.1.0";
import { pairedTables } from "../../report/paired.ts";
import { addOptions, numberOption, shared, textOption } from "../config/options.ts";
import { tableText } from "../output/table.ts";
import { EXIT, inform, print } from "../output/terminal.ts";
import { Interrupt } from "../process/interrupt.ts";
import { DEFAULT_SEEDS, seedCount } from "../sweep/grid.ts";
import { sweep, type SweepFlags } from "../sweep/sweep.ts";

export function addSweep(program: Command): void {
  const command = program.command("sweep")
    .description("train a grid of settings with several seeds, and compare the results")
    .argument("[config]", "settings as for train, and perhaps a sweep section with the grid")
    .action(runSweep);
  addOptions(command, [
    shared.set("--vary <key=a,b>", "a setting's values; the others are compared with the first"),
    numberOption(
      "--seeds <n>",
      `how many seeds each variant has (default: ${DEFAULT_SEEDS})`,
      seedCount,
    ),
    shared.seed("the first seed"),
    textOption("--out <dir>", "the sweep's folder, which it resumes (default: runs/NAME-sweep)"),
    numberOption("--jobs <n>", "runs at a time (default: one per core)", seedCount),
    shared.env(),
    shared.data(),
    shared.set("--set <key=value>", "a setting for all runs, as for train"),
  ]);
}

async function runSweep(file: string | undefined, flags: SweepFlags): Promise<void> {
  using interrupt = new Interrupt();
  const { signal } = interrupt;
  signal.addEventListener("abort", () => inform("stopping; interrupt again to exit at once"));
  try {
    const { pools, page, failures } = await sweep(file, flags, signal);
    if (signal.aborted) {
      if (page) inform(`The finished runs are compared in ${page}`);
      throw signal.reason;
    }
    if (page) print([...pairedTables(pools).map(tableText), page].join("\n\n"));
    if (failures === 0) return;
    inform(`error: runs that failed: ${failures}. The same command tries them again.`);
    Deno.exitCode = EXIT.failure;
  } catch (error) {
    if (!signal.aborted || error !== signal.reason) throw error;
    inform("stopped. The same command goes on.");
  }
}
