import { type Command, Option } from "npm:commander@15.1.0";
import { allTables } from "../../report/results.ts";
import { fields, isPartialConfig } from "../../trainers/config/schema.ts";
import { evaluate, type EvaluateOptions, EVALUATION_SAMPLING } from "../../trainers/evaluate.ts";
import { RunFolder } from "../../trainers/run/folder.ts";
import { InputError } from "../../util/errors.ts";
import { addOptions, numberOption, shared, textOption } from "../config/options.ts";
import { assign } from "../config/settings.ts";
import { tableText } from "../output/table.ts";
import { print, printJson } from "../output/terminal.ts";

interface Flags extends Omit<EvaluateOptions, "env" | "envOptions"> {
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
    shared.data(),
    new Option("--set <env.key=value>", "change an option of the environment; repeatable")
      .argParser((text: string, earlier: string[] = []): string[] => [...earlier, text]),
    shared.backend(),
    shared.threads(),
    new Option("--json", "print one JSON object"),
  ]);
}

async function runEval(run: string, { json, data, set = [], ...options }: Flags): Promise<void> {
  const { env = {}, ...others } = set.reduce(assign, {});
  if (!isPartialConfig(env) || "name" in env || Object.keys(others).length > 0) {
    throw new InputError("eval --set changes only options of the environment, such as env.boxes=3");
  }
  const envOptions = data || set.length > 0 ? { ...env, ...data && { data } } : undefined;
  const evaluation = await evaluate(run, { ...options, envOptions });
  if (json) return printJson(evaluation);
  const { config } = await new RunFolder(run).readConfig();
  print(allTables(evaluation, config).map(tableText).join("\n\n"));
}
