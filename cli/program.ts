/** The commands, and how an error becomes a message and an exit code. */

import { Command, CommanderError } from "npm:commander@15.1.0";
import { InputError, messageOf } from "../util/errors.ts";
import { addData } from "./commands/data.ts";
import { addDoctor } from "./commands/doctor.ts";
import { addEval } from "./commands/eval.ts";
import { addExport } from "./commands/export.ts";
import { addPlay } from "./commands/play.ts";
import { addReport } from "./commands/report.ts";
import { addSweep } from "./commands/sweep.ts";
import { addTrain } from "./commands/train.ts";
import { addWorker } from "./commands/worker.ts";
import { EXIT, inform, print } from "./output/terminal.ts";
import { asInvoked } from "./process/invocation.ts";
import { prepareProcess, wasStartedByTask } from "./process/process.ts";

function buildProgram(): Command {
  const program = new Command(wasStartedByTask() ? "deno task" : "rematch")
    .description("Trains language agents that get better from one attempt to the next.")
    .exitOverride()
    .configureOutput({
      writeOut: (text) => print(text.trimEnd()),
      writeErr: (text) => inform(text.trimEnd()),
    });
  const commands = [
    addTrain,
    addSweep,
    addEval,
    addPlay,
    addExport,
    addReport,
    addData,
    addWorker,
    addDoctor,
  ];
  for (const add of commands) add(program);
  return program;
}

/** Tells the user what went wrong, and returns the exit code. */
function reportError(error: unknown): number {
  // Commander has printed its own message, or the help that was asked for.
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : EXIT.badInput;
  if (error instanceof InputError) {
    inform(`error: ${asInvoked(error.message)}`);
    return EXIT.badInput;
  }
  inform(`error: ${error instanceof Error && error.stack || messageOf(error)}`);
  return EXIT.failure;
}

/** Runs the command that the process's arguments name, and exits. */
export async function runProgram(): Promise<never> {
  try {
    prepareProcess();
    await buildProgram().parseAsync(Deno.args, { from: "user" });
  } catch (error) {
    Deno.exitCode = reportError(error);
  }
  // A user's module may have left a timer or a connection open.
  Deno.exit();
}
