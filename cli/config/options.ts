/** The flags that commands share, and how their values are read. */

import { type Command, InvalidArgumentError, Option } from "npm:commander@15.1.0";
import type { z } from "npm:zod@4.6.7";
import { fields } from "../../trainers/config/schema.ts";
import { didYouMean } from "../../util/suggest.ts";

/** A number in decimal notation. `Number` alone would take "", "0x10" and "Infinity". */
const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** A flag that takes a number. Without `limits`, the code that receives it checks the range. */
export function numberOption(flags: string, help: string, limits?: z.ZodType<number>): Option {
  return new Option(flags, help).argParser((text: string): number => {
    if (!DECIMAL.test(text.trim())) throw new InvalidArgumentError("It is not a number.");
    const fault = limits?.safeParse(Number(text)).error?.issues[0];
    if (fault) throw new InvalidArgumentError(`${fault.message}.`);
    return Number(text);
  });
}

/** A flag that takes a name or a path. An empty one is most likely an unset shell variable. */
export function textOption(flags: string, help: string): Option {
  return new Option(flags, help).argParser((text: string): string => {
    if (text === "") throw new InvalidArgumentError("It is empty.");
    return text;
  });
}

/** A flag that takes one of a few words. */
export function choiceOption(flags: string, help: string, choices: readonly string[]): Option {
  return new Option(flags, help).choices(choices).argParser((text: string): string => {
    if (choices.includes(text)) return text;
    throw new InvalidArgumentError(
      `Allowed choices are ${choices.join(", ")}${didYouMean(text, choices)}.`,
    );
  });
}

export function addOptions(command: Command, options: readonly Option[]): void {
  for (const option of options) command.addOption(option);
}

export const shared = {
  env: (): Option =>
    textOption(
      "--env <name>",
      "tictactoe (default), kuhn, sokoban, minesweeper, alfworld, webshop, dataset, openspiel:GAME, textarena:GAME, gym:ID, a module (.ts, .js, .py), or ws://…",
    ),
  movedModel: (): Option => textOption("--model <id|dir>", "the new place of the run's base model"),
  set: (flags: string, help: string): Option =>
    new Option(flags, `${help}; repeatable`)
      .argParser((text: string, earlier: string[] = []): string[] => [...earlier, text]),
  data: (): Option => textOption("--data <path>", "the environment's data"),
  backend: (): Option =>
    choiceOption(
      "--backend <name>",
      "auto (default) takes a hardware GPU, unless the model is small",
      fields.backend.options,
    ),
  threads: (): Option =>
    numberOption("--threads <n>", "for the cpu backend (default: one per core)", fields.threads),
  seed: (help: string): Option => numberOption("--seed <n>", `${help} (default: 0)`, fields.seed),
  seat: (help: string): Option => choiceOption("--seat <seat>", help, fields.seat.options),
};
