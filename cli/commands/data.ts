import type { Command } from "npm:commander@15.1.0";
import { dataFolder, type DataSet } from "../../envs/data_folder.ts";
import { baseAddress } from "../../util/download.ts";
import { InputError } from "../../util/errors.ts";
import { didYouMean } from "../../util/suggest.ts";
import { textOption } from "../config/options.ts";
import { install } from "../data/install.ts";
import { SOURCES } from "../data/sources.ts";
import { ProgressDisplay } from "../output/progress.ts";
import { print } from "../output/terminal.ts";
import { Interrupt } from "../process/interrupt.ts";

const NAMES = Object.keys(SOURCES) as DataSet[];

export function addData(program: Command): void {
  program.command("data")
    .description("download a data set into the cache, and print its folder")
    .argument("<name>", NAMES.join(", "))
    .addOption(textOption("--mirror <url>", "an address that has the same files under their names"))
    .action(runData);
}

async function runData(given: string, { mirror }: { mirror?: string }): Promise<void> {
  const name = NAMES.find((known) => known === given);
  if (!name) {
    throw new InputError(
      `there is no data set "${given}"${didYouMean(given, NAMES)}. Name ${NAMES.join(", ")}`,
    );
  }
  const { credit, files } = SOURCES[name], folder = dataFolder(name);
  using display = new ProgressDisplay();
  using interrupt = new Interrupt();
  const { signal } = interrupt;
  try {
    await install(files, folder, {
      mirror: mirror === undefined ? undefined : baseAddress(mirror, "--mirror"),
      onDownload: (file, done, total) => display.show({ phase: "download", file, done, total }),
      onUnpack: (done, total) => display.advance({ name: "unpacking", unit: "files", done, total }),
      onWarning: (message) => display.show({ phase: "warning", message }),
      signal,
    });
  } catch (error) {
    if (!signal.aborted) throw error;
    return display.say("stopped. The same command goes on from here.");
  }
  display.say(credit);
  print(folder);
}
