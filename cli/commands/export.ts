import type { Command } from "npm:commander@15.1.0";
import {
  type ExportOptions,
  type ExportProgress,
  type ExportResult,
  exportRun,
} from "../../trainers/run/export.ts";
import { choiceOption, shared } from "../config/options.ts";
import { ProgressDisplay } from "../output/progress.ts";
import { print } from "../output/terminal.ts";
import { Interrupt } from "../process/interrupt.ts";

/** A model with fewer weights is written before a bar could be read. */
const MIN_SHOWN_WEIGHTS = 1e7;

export function addExport(program: Command): void {
  program.command("export")
    .description("write a run's agent for PEFT, transformers or llama.cpp, with a model card")
    .argument("<run>", "a run folder")
    .requiredOption("--out <dir>", "a new or empty folder")
    .option(
      "--merge",
      "merge the adapter into its base, in the smallest type that keeps its effect",
    )
    .option("--gguf", "write the merged model as one file, for llama.cpp and Ollama")
    .addOption(
      choiceOption("--dtype <type>", "the GGUF file's type (default: f16 if it keeps the effect)", [
        "f16",
        "q8_0",
        "f32",
      ]),
    )
    .option("--f32", "write the merged model in f32, without trying a smaller type")
    .option("--best", "take the checkpoint that did best in validation, not the last")
    .addOption(shared.movedModel())
    .addOption(shared.backend())
    .action(runExport);
}

async function runExport(
  run: string,
  { out, ...options }: ExportOptions & { out: string },
): Promise<void> {
  using display = new ProgressDisplay();
  using interrupt = new Interrupt();
  const { signal } = interrupt;
  const onProgress = (progress: ExportProgress): void => showProgress(display, progress);
  try {
    report(display, await exportRun(run, out, { ...options, onProgress, signal }));
  } catch (error) {
    if (!signal.aborted) throw error;
    display.say("stopped. Nothing was exported.");
  }
}

function showProgress(
  display: ProgressDisplay,
  { phase, dtype, done, total }: ExportProgress,
): void {
  if (phase === "measure") {
    display.advance({ name: `measuring ${dtype}`, unit: "models", done, total });
  } else if (total >= MIN_SHOWN_WEIGHTS) {
    const [doneMillions, totalMillions] = [done, total].map((weights) => Math.floor(weights / 1e6));
    const step = { name: `writing ${dtype}`, unit: "million weights" };
    display.advance({ ...step, done: doneMillions, total: totalMillions });
  }
}

function report(display: ProgressDisplay, result: ExportResult): void {
  const { out, kind, dtype, iteration, warnings, errors } = result;
  const measured = Object.entries(errors)
    .map(([type, error]) => `${(100 * error).toFixed(1)}% in ${type}`);
  display[Symbol.dispose]();
  if (measured.length > 0) {
    display.say(`rounding error of the trained change in the logits: ${measured.join(", ")}`);
  }
  for (const message of warnings) display.show({ phase: "warning", message });
  const saved = {
    adapter: "a PEFT adapter",
    model: `a model (${dtype})`,
    gguf: `a GGUF file (${dtype})`,
  }[kind];
  print(`Saved ${saved}${iteration === null ? "" : ` from iteration ${iteration}`} in ${out}`);
}
