import { type Command, Option } from "npm:commander@15.1.0";
import { type Config, InputError, type Progress, train, type TrainResult } from "../../mod.ts";
import { attemptsTable } from "../../report/results.ts";
import { listVerdict } from "../../report/verdict.ts";
import { listSettings } from "../../trainers/config/list.ts";
import { configSchema } from "../../trainers/config/schema.ts";
import { parseServer } from "../../trainers/workers/nats/server.ts";
import { readConfigFile } from "../config/config_file.ts";
import { addOptions, numberOption, shared, textOption } from "../config/options.ts";
import { applyFlags } from "../config/settings.ts";
import { ProgressDisplay } from "../output/progress.ts";
import { ReportRefresher } from "../output/refresh.ts";
import { tableText } from "../output/table.ts";
import { print, wrap } from "../output/terminal.ts";
import { Interrupt } from "../process/interrupt.ts";
import { asInvoked, invocation } from "../process/invocation.ts";

type SettingFlag =
  | "preset"
  | "model"
  | "method"
  | "loss"
  | "backend"
  | "threads"
  | "iterations"
  | "seed";

interface Flags extends Partial<Pick<Config, SettingFlag>> {
  env?: string;
  data?: string;
  out?: string;
  resume?: boolean;
  acceptChanges?: boolean;
  cluster?: string;
  set?: string[];
}

export function addTrain(program: Command): void {
  const { iterations } = configSchema.shape;
  const command = program.command("train")
    .description("train an agent and evaluate it")
    .argument("[config]", "a TOML or JSON file of settings, which --set and the flags override")
    .addHelpText("after", settingsHelp)
    .action(runTrain);
  addOptions(command, [
    shared.env(),
    shared.data(),
    textOption("--preset <name>", "a set of settings that the environment names, such as paper"),
    textOption(
      "--model <id|dir>",
      "a Hugging Face id or folder, or an earlier warm start: RUN/base",
    ),
    textOption(
      "--method <name|module>",
      "mage (default), lamer, gigpo, grpo, final, or a credit rule's module",
    ),
    textOption("--loss <module>", "a loss of your own, in place of PPO's"),
    shared.backend(),
    shared.threads(),
    numberOption("--iterations <n>", "how long to train (default: the environment's)", iterations),
    shared.seed("fixes every random draw"),
    textOption("--out <run>", "the run folder (default: the first free runs/NAME-N)"),
    new Option("--resume", "go on with the run in --out from its last checkpoint"),
    new Option("--accept-changes", "resume although the environment or a module has changed"),
    textOption(
      "--cluster <urls>",
      "NATS servers, with commas between them, whose workers do the training",
    ),
    shared.set("--set <key=value>", "any setting below, as JSON, TOML or plain text"),
  ]);
}

function settingsHelp(): string {
  const settings = listSettings(configSchema.parse({}));
  const width = Math.max(...settings.map(({ key }) => key.length)), indent = " ".repeat(width + 4);
  const lines = settings.flatMap(({ key, value, choices, description }) => [
    `  ${key.padEnd(width)}  ${value}${choices.length > 0 ? `  (${choices.join(", ")})` : ""}`,
    wrap(indent + description.replaceAll("`", ""), indent),
  ]);
  return `\nSettings and their defaults, which an environment or a pretrained model may replace:\n${
    lines.join("\n")
  }`;
}

async function runTrain(
  file: string | undefined,
  { out, resume, cluster, ...flags }: Flags,
): Promise<void> {
  if (resume && out === undefined) throw new InputError("--resume needs the run folder, as --out");
  const settings = applyFlags(file === undefined ? {} : await readConfigFile(file), flags);

  using display = new ProgressDisplay();
  using interrupt = new Interrupt();
  const { signal } = interrupt;
  signal.addEventListener("abort", () => display.say("stopping; interrupt again to exit at once"));
  await using refresher = new ReportRefresher((message) =>
    display.show({ phase: "warning", message })
  );
  let run: string | undefined;
  const onProgress = (progress: Progress): void => {
    if (progress.phase === "start") run = progress.run;
    if (progress.phase === "train" && run) refresher.refresh(run);
    if (progress.phase === "warning") {
      progress = { ...progress, message: asInvoked(progress.message) };
    }
    if (!signal.aborted) display.show(progress);
  };

  try {
    const result = await train({ ...settings, out, resume, cluster, onProgress, signal });
    await refresher.finish(result.run).finally(() => print(closingText(result)));
  } catch (error) {
    if (!signal.aborted || error !== signal.reason) throw error;
    if (run === undefined) {
      return display.say("stopped. The same command goes on with any download.");
    }
    await refresher.finish(run);
    const where = cluster ? ` --cluster ${shellWord(parseServer(cluster).address)}` : "";
    display.say(
      `stopped. To go on: ${invocation()} train --resume --out ${shellWord(run)}${where}`,
    );
  }
}

function closingText({ run, config, evaluation }: TrainResult): string {
  return [
    tableText(attemptsTable(evaluation, config)),
    `A sample rollout, with the agent's actions in brackets:`,
    wrap(evaluation.transcript, " ".repeat("attempt 1   ".length)),
    listVerdict(evaluation, config).map((line) => wrap(line)).join("\n"),
    `Saved in ${run}`,
  ].join("\n\n");
}

function shellWord(text: string): string {
  return /^[\w.:/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
