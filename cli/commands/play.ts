import process from "node:process";
import { createInterface } from "node:readline";
import { type Command, Option } from "npm:commander@15.1.0";
import { z } from "npm:zod@4.6.7";
import type { Environment, Seat } from "../../envs/environment.ts";
import { InputError } from "../../errors.ts";
import { hash } from "../../kernels/random.ts";
import { playRollout, type Respond } from "../../trainers/attempts.ts";
import { type Config, envSchema, resolveConfig } from "../../trainers/config.ts";
import { loadEnvironment, rulesOf } from "../../trainers/modules.ts";
import { anchoredEnv } from "../../trainers/plan.ts";
import { loadScript, RUN_PREFIX } from "../../trainers/population.ts";
import { noOpponent, scripted } from "../../trainers/rollouts.ts";
import { addOptions, numberOption, shared, textOption } from "../options.ts";
import { EndOfInput, Person, showAsText } from "../person.ts";
import { print, printJson, wrap } from "../terminal.ts";

interface Flags {
  env?: string;
  data?: string;
  instance?: number;
  opponent?: string;
  seat?: Seat;
  json?: boolean;
}

export function addPlay(program: Command): void {
  const command = program.command("play")
    .description("play one attempt yourself, one action per line")
    .action(runPlay);
  addOptions(command, [
    shared.env(),
    shared.data(),
    numberOption("--instance <n>", "which one to play (default: 0)", z.uint32()),
    textOption("--opponent <name>", "NAME[:ARG] or a module (default: the environment's main one)"),
    shared.seat("your seat (default: first)"),
    new Option("--json", "print one JSON object per turn"),
  ]);
}

async function runPlay(flags: Flags): Promise<void> {
  const { env: name, data, instance = 0, seat = "first", json } = flags;
  const env = await loadEnvironment(anchoredEnv(envSchema.parse({ name, ...data && { data } })));
  const config = resolveConfig(env, {});
  if (!env.opponents && (flags.opponent || seat === "second")) {
    throw new InputError(`${env.name} is played alone, so it has no opponent and no second seat`);
  }
  const opponent = flags.opponent ?? mainOpponent(config);
  const respond = opponent === undefined ? noOpponent : await responder(env, opponent);

  if (!json) {
    print(wrap(rulesOf(env, "full"), ""));
    if (opponent) print(`You move ${seat} against ${opponent}.`);
  }
  const lines = createInterface({ input: process.stdin, crlfDelay: Infinity });
  const person = new Person(lines[Symbol.asyncIterator](), json ? printJson : showAsText);
  const inProse: Environment = { ...env, play: (setup) => env.play({ ...setup, text: "full" }) };
  const match = { instance, seat, key: hash(instance) };
  try {
    await playRollout(inProse, { ...config, attempts: 1 }, match, person, () => respond);
  } catch (error) {
    if (!(error instanceof EndOfInput)) throw error;
  }
}

/** The one that a run is evaluated against, else the heaviest of the mix. */
function mainOpponent({ evaluation, opponents }: Config): string | undefined {
  const [heaviest] = Object.keys(opponents).sort((a, b) => opponents[b] - opponents[a]);
  return evaluation.opponent ?? heaviest;
}

async function responder(env: Environment, name: string): Promise<Respond> {
  if (name.startsWith(RUN_PREFIX)) {
    throw new InputError(`play takes a scripted opponent or a module, not the agent ${name}`);
  }
  return scripted(await loadScript(env, name));
}
