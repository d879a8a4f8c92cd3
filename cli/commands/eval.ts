import { type Command, Option } from "npm:commander@15.1.0";
import { allTables } from "../../report/results.ts";
import { listVerdict } from "../../report/verdict.ts";
import { overlay } from "../../trainers/config/overlay.ts";
import { fields } from "../../trainers/config/schema.ts";
import {
  type EvaluateOptions,
  evaluateWithConfig,
  EVALUATION_SAMPLING,
} from "../../trainers/evaluate.ts";
import type { ModelSettings } from "../../trainers/evaluation/subject.ts";
import { InputError } from "../../util/errors.ts";
import { addOptions, numberOption, shared, textOption } from "../config/options.ts";
import { assign, checkSettingNames, readEnvOptions } from "../config/settings.ts";
import { JsonLinesFile } from "../output/json_lines.ts";
import { ProgressDisplay } from "../output/progress.ts";
import { tableText } from "../output/table.ts";
import { print, printJson, wrap } from "../output/terminal.ts";
import { Interrupt } from "../process/interrupt.ts";

interface Flags extends Omit<EvaluateOptions, "env" | "envOptions"> {
  env?: string;
  rollouts?: string;
  data?: string;
  set?: string[];
  json?: boolean;
}

export function addEval(program: Command): void {
  const { temperature, topP, topK } = EVALUATION_SAMPLING;
  const command = program.command("eval")
    .description(
      "measure a run's agent, or any model, on held-out instances, beside its control and ceiling",
    )
    .argument("[run]", "a run folder; without one, name --model")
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
    textOption("--env <name>", "as for train; with a run, the new place of its environment"),
    textOption(
      "--model <id|dir|url>",
      "a model or an OpenAI-compatible endpoint; with a run, a folder or an id is its base model's new place",
    ),
    textOption(
      "--model-name <name>",
      "which of an endpoint's models; its key goes in REMATCH_API_KEY",
    ),
    numberOption("--concurrency <n>", "the most requests open at an endpoint (default: 4)"),
    shared.data(),
    shared.set("--set <key=value>", "a setting, such as mode=free; with a run, only env.KEY"),
    textOption(
      "--rollouts <file>",
      "save every rollout as JSON Lines, with all that the model saw",
    ),
    shared.backend(),
    shared.threads(),
    new Option("--json", "print one JSON object"),
  ]);
}

async function runEval(
  run: string | undefined,
  { json, rollouts, ...flags }: Flags,
): Promise<void> {
  const [source, options] = run === undefined ? readModelFlags(flags) : readRunFlags(run, flags);
  await using file = rollouts === undefined ? undefined : await JsonLinesFile.create(rollouts);
  const onRollout = file && ((rollout: unknown) => file.append(rollout));
  const result = await evaluateWithProgress(source, { ...options, onRollout });
  if (!result) return;
  const { evaluation, config } = result;
  if (json) return printJson(evaluation);
  const verdict = listVerdict(evaluation, config).map((line) => wrap(line)).join("\n");
  print([...allTables(evaluation, config).map(tableText), verdict].join("\n\n"));
}

function readRunFlags(run: string, { data, set, ...options }: Flags): [string, EvaluateOptions] {
  const envOptions = data || set ? readEnvOptions("with a run, eval", { data, set }) : undefined;
  return [run, { ...options, envOptions }];
}

function readModelFlags(
  { env: name, model, data, set = [], ...options }: Flags,
): [ModelSettings, EvaluateOptions] {
  if (!model) throw new InputError("name a run folder, or a model with --model");
  const settings = set.reduce(assign, { env: overlay({}, { name, data }) });
  checkSettingNames(settings);
  return [{ model, ...settings }, options];
}

/** Undefined if the user interrupts. */
async function evaluateWithProgress(
  source: string | ModelSettings,
  options: EvaluateOptions,
): Promise<Awaited<ReturnType<typeof evaluateWithConfig>> | undefined> {
  using display = new ProgressDisplay();
  using interrupt = new Interrupt();
  const { signal } = interrupt;
  signal.addEventListener("abort", () => display.say("stopping; interrupt again to exit at once"));
  try {
    return await evaluateWithConfig(source, {
      ...options,
      signal,
      onProgress: (progress) => display.show(progress),
    });
  } catch (error) {
    if (!signal.aborted || error !== signal.reason) throw error;
  }
}
