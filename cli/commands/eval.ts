import { type Command, Option } from "npm:commander@15.1.0";
import { evaluate, type EvaluateOptions, type Evaluation } from "../../mod.ts";
import { allTables } from "../../report/results.ts";
import { listVerdict } from "../../report/verdict.ts";
import { fields } from "../../trainers/config/schema.ts";
import { EVALUATION_SAMPLING } from "../../trainers/evaluate.ts";
import { RunFolder } from "../../trainers/run/folder.ts";
import { addOptions, numberOption, shared, textOption } from "../config/options.ts";
import { readEnvOptions } from "../config/settings.ts";
import { ProgressDisplay } from "../output/progress.ts";
import { tableText } from "../output/table.ts";
import { print, printJson, wrap } from "../output/terminal.ts";
import { Interrupt } from "../process/interrupt.ts";

interface Flags extends Omit<EvaluateOptions, "envOptions"> {
  data?: string;
  set?: string[];
  json?: boolean;
}

export function addEval(program: Command): void {
  const { temperature, topP, topK } = EVALUATION_SAMPLING;
  const command = program.command("eval")
    .description("measure a run's agent on held-out instances, beside its control and ceiling")
    .argument("<run>", "a run folder")
    .action(runEval);
  addOptions(command, [
    textOption("--opponent <name>", "NAME[:ARG], run:FOLDER or a module (default: the run's mix)"),
    shared.seat("the agent's seat (default: the run's seats)"),
    numberOption("--attempts <k>", "may be more than were trained", fields.attempts),
    numberOption("--instances <n>", "how many to play (default: 1024)", fields.instances),
    shared.seed("picks the instances and the draws"),
    new Option("--reflections <whose>", "keep them (default), drop them, or use another instance's")
      .choices(["own", "blank", "swap"]),
    numberOption("--temperature <t>", `of sampling (default: ${temperature})`, fields.temperature),
    numberOption("--top-p <p>", `1 keeps all tokens (default: ${topP})`),
    numberOption("--top-k <k>", `0 keeps all tokens (default: ${topK})`),
    new Option("--no-solve", "skip the ceilings and the exploitability"),
    new Option("--best", "take the checkpoint that did best in validation, not the last"),
    textOption("--env <module|url>", "the new place of the run's environment"),
    shared.movedModel(),
    shared.data(),
    shared.set("--set <env.key=value>", "change an option of the environment"),
    shared.backend(),
    shared.threads(),
    new Option("--json", "print one JSON object"),
  ]);
}

async function runEval(run: string, { json, data, set, ...options }: Flags): Promise<void> {
  const envOptions = data || set ? readEnvOptions("eval", { data, set }) : undefined;
  const evaluation = await evaluateWithProgress(run, { ...options, envOptions });
  if (!evaluation) return;
  if (json) return printJson(evaluation);
  const { config } = await new RunFolder(run).readConfig();
  const verdict = listVerdict(evaluation, config).map((line) => wrap(line)).join("\n");
  print([...allTables(evaluation, config).map(tableText), verdict].join("\n\n"));
}

/** Undefined if the user interrupts. */
async function evaluateWithProgress(
  run: string,
  options: EvaluateOptions,
): Promise<Evaluation | undefined> {
  using display = new ProgressDisplay();
  using interrupt = new Interrupt();
  const { signal } = interrupt;
  signal.addEventListener("abort", () => display.say("stopping; interrupt again to exit at once"));
  try {
    return await evaluate(run, {
      ...options,
      signal,
      onProgress: (progress) => display.show(progress),
    });
  } catch (error) {
    if (!signal.aborted || error !== signal.reason) throw error;
  }
}
