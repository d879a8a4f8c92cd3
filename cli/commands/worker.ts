import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { type Command, InvalidArgumentError, Option } from "npm:commander@15.1.0";
import { isModule, isServer, moduleUrl } from "../../envs/modules.ts";
import { isLibraryGame } from "../../envs/registry.ts";
import { resolvePaths, RUN_PREFIX } from "../../trainers/config/paths.ts";
import { type Config, configSchema } from "../../trainers/config/schema.ts";
import { InputError } from "../../util/errors.ts";
import { exists } from "../../util/fs.ts";
import { addOptions, numberOption, shared, textOption } from "../config/options.ts";
import { inform } from "../output/terminal.ts";
import { Interrupt } from "../process/interrupt.ts";
import { asInvoked } from "../process/invocation.ts";

interface Flags extends Partial<Pick<Config, "backend" | "threads" | "memoryBudget">> {
  server: string;
  env?: string[];
  opponent?: string[];
  reward?: string[];
  data?: string;
}

export function addWorker(program: Command): void {
  const command = program.command("worker")
    .description("make rollouts and gradients for the runs of a NATS server, until interrupted")
    .action(runWorker);
  addOptions(command, [
    textOption(
      "--server <urls>",
      "nats://HOST:PORT or tls://HOST:PORT, with commas between several",
    ).makeOptionMandatory(),
    listOption(
      "--env <module>",
      "a module, a Python library's game or a ws:// server that runs may use",
      (name) => isServer(name) || isLibraryGame(name) ? name : isModule(name) && moduleUrl(name),
    ),
    listOption(
      "--opponent <module>",
      "a module or a run:FOLDER that runs may use",
      (name) =>
        (isModule(name) || name.startsWith(RUN_PREFIX)) &&
        resolvePaths({ evaluation: { opponent: name } }).evaluation.opponent,
    ),
    listOption(
      "--reward <module>",
      "a data set's reward module that runs may use",
      (name) => isModule(name) && moduleUrl(name),
    ),
    textOption("--data <path>", "this machine's copy of the environment's data"),
    shared.backend(),
    shared.threads(),
    numberOption(
      "--memory-budget <gb>",
      "the memory that it may use",
      configSchema.shape.memoryBudget.unwrap(),
    ),
  ]);
}

function listOption(flags: string, help: string, read: (name: string) => string | false): Option {
  return new Option(flags, `${help}; repeatable`).argParser((name, earlier: string[] = []) => {
    const value = read(name);
    if (!value) throw new InvalidArgumentError(`It takes ${help}. Built-in ones need no flag.`);
    return [...earlier, value];
  });
}

async function runWorker(
  { env = [], opponent = [], reward = [], data, backend = "auto", ...flags }: Flags,
): Promise<void> {
  // Nothing is loaded until a run needs it, which may be hours from now.
  const modules = [...env, ...opponent, ...reward].filter((name) => name.startsWith("file:"));
  for (const path of [...modules.map((url) => fileURLToPath(url)), ...data ? [data] : []]) {
    if (!await exists(path)) throw new InputError(`cannot read ${path}: no such file`);
  }
  const { work } = await import("../../trainers/workers/nats/worker.ts");
  using interrupt = new Interrupt();
  await work({
    ...flags,
    backend,
    envs: env,
    opponents: opponent,
    rewards: reward,
    data: data && resolve(data),
    signal: interrupt.signal,
    say: (message) => inform(asInvoked(message)),
  });
}
