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
  /** Whose turn it is, if the server says. */
  mover?: unknown;
  reward: number;
  done: boolean;
  won: boolean;
}

/** The fields that may hold an observation's text, in order of preference. */
const TEXT_FIELDS = ["messages", "info_state", "text", "observation", "prompt", "error", "result"];
const ACTIONS_FIELD = "legal_actions";
/** A shorter secret could be a word of the game. */
const MIN_ECHOED_SECRET = 8;

export function parseStep({ observation, reward, done }: Result, options: Options): Step {
  const { winField, winReward } = options;
  const known = TEXT_FIELDS.find((name) => (observation[name] ?? null) !== null);
  const names = options.observation ?? (known ? [known] : undefined);
  const text = names ? namedText(observation, names) : wholeText(observation);
  return {
    // A server may echo the fields of a reset, which would put a key in transcripts and vocabulary.
    text: redactKnown(text, MIN_ECHOED_SECRET, "***"),
    isDialogue: names?.includes("messages") ?? false,
    listed: done ? undefined : listedActions(observation, options),
    mover: done ? undefined : observation.current_player_id,
    reward,
    done,
    won: done && (winField ? !!readField(observation, winField, "winField") : reward >= winReward),
  };
}

/** The text of those fields that the observation has. An opening may have others than a step. */
function namedText(observation: Fields, paths: readonly string[]): string {
  const present = paths.filter((path) =>
    path.split(".").reduce((value: unknown, name) => (value as Fields)?.[name], observation) !==
      undefined
  );
  // With none, the error for the first lists the fields that there are.
  return (present.length > 0 ? present : paths).map((path) => fieldAsText(observation, path))
    .filter(Boolean).join("\n");
}

/** Every field as a line. An MCP environment opens with nothing but `metadata`. */
function wholeText({ metadata, [ACTIONS_FIELD]: _, ...fields }: Fields): string {
  return Object.entries(Object.keys(fields).length > 0 ? fields : metadata ?? {})
    .map(([name, value]) => `${name}: ${asText(value)}`).join("\n");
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
  // A chat message, or a tool's result and the parts of it.
  const { content, type, text } = value as Fields;
  if (typeof content === "string" || Array.isArray(content)) return asText(content);
  return type === "text" && typeof text === "string" ? text : JSON.stringify(value);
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
  if (!actionsPattern) return actions ?? [];
  const found = [...new Set(findMatches(added, actionsPattern))].slice(0, MAX_ACTIONS);
  return found.length > 0 ? found : earlier;
}

export function stepData(action: Action, { actionField, step }: Options): Fields {
  const path = actionField ?? (typeof action === "number" ? "action_id" : "message");
  return withField(step, path.split("."), action) as Fields;
}

/** A copy of `fields` with a value at a path, such as `arguments`, `message`. */
function withField(fields: unknown, [name, ...rest]: readonly string[], value: unknown): unknown {
  if (name === undefined) return value;
  const known = typeof fields === "object" ? fields as Fields : {};
  return { ...known, [name]: withField(known?.[name], rest, value) };
}
