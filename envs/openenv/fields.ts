/** Reads a server's observations and writes its actions. Every server names the fields its own way. */

import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import { redactKnown } from "../../util/secrets.ts";
import type { Result } from "./connection.ts";
import { actionsSchema, MAX_ACTIONS, type Options } from "./options.ts";

type Fields = Result["observation"];
export type Action = string | number;

/** The parts of a result that matter to play. Ids and times, which a replay changes, are left out. */
export interface Step {
  text: string;
  /** Whether the text is a game's messages, which open with its instructions. */
  isDialogue: boolean;
  /** The legal actions, if the server states them. */
  listed?: readonly Action[];
  reward: number;
  done: boolean;
  won: boolean;
}

/** The fields that may hold an observation's text, in order of preference. */
const TEXT_FIELDS = ["messages", "info_state", "text", "observation", "prompt"];
const ACTIONS_FIELD = "legal_actions";
/** A shorter secret could be a word of the game. */
const MIN_ECHOED_SECRET = 8;
/** TextArena's moves are in brackets, and so is the speaker's name at the start of a line. */
const BRACKETED = /(?<!^)\[[^[\]\n]{1,40}\]/gm;

export function parseStep({ observation, reward, done }: Result, options: Options): Step {
  const { winField, winReward } = options;
  const known = TEXT_FIELDS.find((name) => (observation[name] ?? null) !== null);
  const names = options.observation ?? (known ? [known] : undefined);
  const text = names?.map((name) => fieldAsText(observation, name)).filter(Boolean).join("\n") ??
    Object.entries(observation).filter(([name]) => name !== "metadata" && name !== ACTIONS_FIELD)
      .map(([name, value]) => `${name}: ${asText(value)}`).join("\n");
  return {
    // A server may echo the fields of a reset, which would put a key in transcripts and vocabulary.
    text: redactKnown(text, MIN_ECHOED_SECRET, "***"),
    isDialogue: names?.includes("messages") ?? false,
    listed: done ? undefined : listedActions(observation, options),
    reward,
    done,
    won: done && (winField ? !!readField(observation, winField, "winField") : reward >= winReward),
  };
}

function listedActions(observation: Fields, options: Options): readonly Action[] | undefined {
  const { actions, actionsPattern, actionsField } = options;
  if (actions || actionsPattern) return undefined;
  if (!actionsField && (observation[ACTIONS_FIELD] ?? null) === null) return undefined;
  const name = actionsField ?? ACTIONS_FIELD;
  return validate(actionsSchema, readField(observation, name, "actionsField"), `the field ${name}`);
}

/** The value at a dotted path, such as `info.won`. */
function readField(observation: Fields, path: string, setting: string): unknown {
  return path.split(".").reduce((value: unknown, name) => {
    const fields = typeof value === "object" && value ? value as Fields : {};
    if (Object.hasOwn(fields, name)) return fields[name];
    throw new InputError(
      `env.${setting} is "${path}", but the server sent no "${name}". It sent: ` +
        (Object.keys(fields).slice(0, 20).join(", ") || "no fields"),
    );
  }, observation);
}

function fieldAsText(observation: Fields, path: string): string {
  const value = readField(observation, path, "observation");
  if (path !== "info_state" || !Array.isArray(value)) return asText(value);
  // OpenSpiel's tensors are mostly zeros, so the places of the rest say the same in fewer words.
  return value.flatMap((cell, at) => cell === 0 ? [] : `#${at}${cell === 1 ? "" : `=${cell}`}`)
    .join(" ");
}

function asText(value: unknown): string {
  if (Array.isArray(value)) {
    return value.map(asText).join(value.every((item) => typeof item === "number") ? " " : "\n");
  }
  if (typeof value !== "object") return String(value);
  if (value === null) return "";
  const { content } = value as Fields;
  return typeof content === "string" ? content : JSON.stringify(value);
}

/** What `text` adds, if the server sends the whole game so far each time. */
export function addedText(text: string, before: string): string {
  const known = before.trimEnd();
  return (known && text.startsWith(`${known}\n`) && text.slice(known.length).trim()) || text.trim();
}

/** Each match of a pattern, or its first group if it has one. */
export function findMatches(text: string, pattern: RegExp): string[] {
  return Array.from(text.matchAll(pattern), ([whole, group]) => group ?? whole).filter(Boolean);
}

/** The legal actions after some added text. Text that names none leaves the `earlier` ones in force. */
export function actionsAfter(
  added: string,
  earlier: readonly Action[],
  { actions, actionsPattern }: Options,
): readonly Action[] {
  if (actions) return actions;
  const found = [...new Set(findMatches(added, actionsPattern ?? BRACKETED))].slice(0, MAX_ACTIONS);
  // One move in brackets is an example, or the echo of the last.
  return found.length >= (actionsPattern ? 1 : 2) ? found : earlier;
}

export function stepData(action: Action, { actionField, step }: Options): Fields {
  return {
    ...step,
    [actionField ?? (typeof action === "number" ? "action_id" : "message")]: action,
  };
}
