import process from "node:process";
import { createInterface } from "node:readline";
import { type Command, Option } from "npm:commander@15.1.0";
import { z } from "npm:zod@4.6.7";
import type { TextStyle } from "../../envs/environment.ts";
import { otherSeat } from "../../envs/game.ts";
import { closing, loadEnvironment, loadScript, rulesText } from "../../envs/registry.ts";
import { hash } from "../../kernels/random.ts";
import { type Config, type Environment, InputError, loadAgent, type Seat } from "../../mod.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import { overlay, type PartialConfig } from "../../trainers/config/overlay.ts";
import { resolvePaths, RUN_PREFIX } from "../../trainers/config/paths.ts";
import { envSchema, fields } from "../../trainers/config/schema.ts";
import { attemptSeed, type OpponentFn } from "../../trainers/rollout/attempts.ts";
import { noOpponent, scripted } from "../../trainers/rollout/batch.ts";
import { loadRunEnvironment, withEnvironment } from "../../trainers/run/environment.ts";
import { RunFolder } from "../../trainers/run/folder.ts";
import { validate } from "../../util/schema.ts";
import { redact, redactErrors } from "../../util/secrets.ts";
import { addOptions, numberOption, shared, textOption } from "../config/options.ts";
import { evaluationMix } from "../../trainers/run/opponents.ts";
import { readEnvOptions } from "../config/settings.ts";
import { inform, print, printJson, wrap } from "../output/terminal.ts";
import { type Frame, Person, showAsText } from "../play/person.ts";
import { playStory } from "../play/retell.ts";
import { playAgainst, watch } from "../play/table.ts";

interface Flags {
  env?: string;
  model?: string;
  data?: string;
  set?: string[];
  instance?: number;
  opponent?: string;
  seat?: Seat;
  text?: TextStyle;
  json?: boolean;
  attempts?: number;
  seed?: number;
  backend?: Config["backend"];
}

export function addPlay(program: Command): void {
  const command = program.command("play")
    .description("play a trained agent, watch it work, or play an environment yourself")
    .argument("[run]", "the agent's run folder; without it, you play one attempt")
    .action((run: string | undefined, flags: Flags) =>
      redactErrors(() => run === undefined ? playEnvironment(flags) : playRun(run, flags))
    );
  addOptions(command, [
    shared.env(),
    shared.data(),
    shared.set("--set <env.key=value>", "an option of the environment"),
    shared.movedModel(),
    numberOption("--instance <n>", "which one to play (default: 0)", z.uint32()),
    textOption("--opponent <name>", "NAME[:ARG] or a module; with a run, it plays and you watch"),
    shared.seat("your seat, or the agent's if you watch"),
    new Option("--text <wording>", "what you read (default: full)").choices(["full", "terse"]),
    new Option("--json", "without a run: print one JSON object per turn"),
    numberOption("--attempts <k>", "with a run (default: as trained)", fields.attempts),
    shared.seed("with a run: for the agent's draws"),
    shared.backend(),
  ]);
}

function readEnvironmentFlags(flags: Flags): PartialConfig {
  return overlay(readEnvOptions("play", flags), { name: flags.env });
}

function checkSeating(env: Environment, { opponent, seat }: Flags): void {
  if (!env.opponents && (opponent || seat === "second")) {
    throw new InputError(`${env.name} is played alone, so it has no opponent and no second seat`);
  }
}

function personAtKeyboard(show: (frame: Frame) => void): Person {
  const lines = createInterface({ input: process.stdin, crlfDelay: Infinity });
  return new Person(lines[Symbol.asyncIterator](), show);
}

async function playEnvironment(flags: Flags): Promise<void> {
  const { instance = 0, seat = "first", text = "full", json } = flags;
  const unused = (["attempts", "seed", "backend", "model"] as const).find((name) => name in flags);
  if (unused) throw new InputError(`--${unused} is for playing an agent: name its run folder`);
  const spec = validate(envSchema, readEnvironmentFlags(flags), "bad setting: env");
  const env = await loadEnvironment(resolvePaths({ env: spec }).env);
  await using _owner = closing(env);
  checkSeating(env, flags);
  // A person, like a pretrained model, can play where no actions are listed.
  const config = resolveConfig(env, {}, env.freeText !== undefined);
  const opponent = flags.opponent ?? mainOpponent(config);
  const other = await loadOpponent(env, opponent);

  if (!json) {
    print(wrap(rulesText(env, text), ""));
    if (opponent) print(`You move ${seat} against ${redact(opponent)}.`);
  }
  const person = personAtKeyboard(json ? printJson : showAsText);
  // The turn limit bounds the cost of training. A person may take as long as the puzzle needs.
  const terms = { ...config, text, maxTurns: Infinity };
  let step = 0;
  const seed = attemptSeed({ instance, seat, key: hash(instance) }, 0, false);
  const { outcome } = await playStory(env, terms, seed, {
    own: (turn) => person.ask(turn, step++ === 0),
    other,
  });
  if (outcome) person.conclude(outcome);
}

async function playRun(run: string, flags: Flags): Promise<void> {
  const { instance = 0, text = "full", opponent, seed = 0, backend, model } = flags;
  if (flags.json) throw new InputError("--json is for playing an environment, without a run");
  const saved = await new RunFolder(run).readConfig();
  const env = await loadRunEnvironment(withEnvironment(saved, readEnvironmentFlags(flags)));
  await using _owner = closing(env);
  checkSeating(env, flags);
  const other = await loadOpponent(env, opponent);
  using agent = await loadAgent(run, { env, model, seed, backend });
  for (const warning of agent.warnings) inform(wrap(`warning: ${warning}`));

  const config = { ...saved.config, attempts: flags.attempts ?? saved.config.attempts };
  const isMatch = env.opponents && !opponent;
  // The person moves first unless that would put the agent in a seat that it never had.
  const own = flags.seat ?? (config.seats.includes("second") ? "first" : "second");
  const seat = isMatch ? otherSeat(own) : flags.seat ?? config.seats[0];
  const table = { env, config, agent, text, match: { instance, seat, key: hash(instance, seed) } };
  if (isMatch) await playAgainst(table, personAtKeyboard(showAsText));
  else await watch(table, other);
}

/** The opponent that a run is evaluated against, or the heaviest of them. */
function mainOpponent(config: Config): string | undefined {
  const mix = evaluationMix(config);
  return Object.keys(mix).sort((a, b) => mix[b] - mix[a])[0];
}

async function loadOpponent(env: Environment, name: string | undefined): Promise<OpponentFn> {
  if (name === undefined) return noOpponent;
  if (name.startsWith(RUN_PREFIX)) {
    throw new InputError(
      `--opponent takes a scripted opponent or a module. To play that agent: play ${
        name.slice(RUN_PREFIX.length)
      }`,
    );
  }
  return scripted(await loadScript(env, name));
}
