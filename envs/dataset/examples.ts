/** Finds the question, the choices and the answer in each row. */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { parseJson, validate } from "../../util/schema.ts";
import { didYouMean } from "../../util/suggest.ts";
import type { PlacedRow } from "./file.ts";
import { normalize } from "./match.ts";

/** The columns that are tried, in order, where the user names none. */
const USUAL_COLUMNS = {
  prompt: ["prompt", "messages", "question", "problem", "input"],
  answer: ["answer", "ground_truth", "solution", "completion", "target", "output", "label"],
  choices: ["choices", "options"],
};

type Part = keyof typeof USUAL_COLUMNS;
export type Columns = Partial<Record<Part, readonly string[]>>;

export interface Example extends PlacedRow {
  /** The system message, or "". */
  system: string;
  question: string;
  /** Empty if the answer is written, not chosen. */
  choices: readonly string[];
  /** With choices, it is one of them. */
  answer?: string;
}

const content = z.union([
  z.string(),
  z.array(z.object({ text: z.string() })).transform((parts) =>
    parts.map(({ text }) => text).join("")
  ),
], "expected text");
const role = z.string().transform(normalize).pipe(z.enum(["system", "user", "assistant", "tool"]));
const messagesSchema = z.array(z.object({ role, content })).min(1);
const isExact = (value: unknown): boolean =>
  typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER;
const scalarSchema = z.union([z.string(), z.number(), z.boolean()], "expected text or a number")
  .refine(isExact, "the number is too large to be exact: put it in quotes")
  .transform((value) => String(value).trim());

export function readExamples(rows: readonly PlacedRow[], named: Columns, path: string): Example[] {
  const present = [...new Set(rows.flatMap(({ row }) => Object.keys(row)))];
  const [prompt, answer, choices] = (["prompt", "answer", "choices"] as const)
    .map((part) => findColumns(part, named[part], present, path));
  if (prompt.length === 0) throw missingColumn("prompt", present, path);

  const examples = rows.map((placed): Example => {
    const { system, question, reply } = readPrompt(placed, prompt);
    const given = answer.length > 0 ? readAnswer(placed, answer[0]) : undefined;
    const listed = readChoices(placed, choices);
    return { ...placed, system, question, choices: listed, answer: given ?? reply };
  });
  return choices.length > 0 ? withAnswersAsChoices(examples) : examples;
}

export function missingColumn(part: Part, present: readonly string[], path: string): InputError {
  const usual = USUAL_COLUMNS[part].slice(0, 3).join(", ");
  const found = present.slice(0, 20).join(", ").slice(0, 400);
  const source = /\.[ct]sv$/i.test(path) ? "Its first row, which must be the header," : "It";
  return new InputError(
    `${path} has no column for the ${part}, such as ${usual}. ` +
      `Name one with --set env.${part}=COLUMN. ${source} has: ${found}`,
  );
}

function findColumns(
  part: Part,
  named: readonly string[] | undefined,
  present: readonly string[],
  path: string,
): string[] {
  const find = (name: string): string | undefined =>
    present.includes(name) ? name : present.find((one) => normalize(one) === normalize(name));
  if (!named) return USUAL_COLUMNS[part].flatMap((name) => find(name) ?? []).slice(0, 1);
  return named.map((name) => {
    const column = find(name);
    if (column) return column;
    throw new InputError(
      `env.${part}: ${path} has no column "${name}"${didYouMean(name, present)}`,
    );
  });
}

/** A cell's value. A CSV file holds a list of messages as JSON text. */
function readCell({ row, place }: PlacedRow, column: string): unknown {
  const value = row[column] ?? "";
  const isMessages = typeof value === "string" &&
    /^\s*\[\s*\{\s*["'](role|content)["']/.test(value);
  return isMessages ? parseJson(z.unknown(), value, `${place}: ${column}`) : value;
}

function readScalar(placed: PlacedRow, column: string): string {
  return validate(scalarSchema, placed.row[column] ?? "", `${placed.place}: ${column}`);
}

/** A last message by the assistant is a `reply`, and no part of the question. */
function readPrompt(
  placed: PlacedRow,
  columns: readonly string[],
): { system: string; question: string; reply?: string } {
  const messages = columns.flatMap((column) => {
    const value = readCell(placed, column);
    return Array.isArray(value)
      ? validate(messagesSchema, value, `${placed.place}: ${column}`)
      : { role: "user", content: readScalar(placed, column) };
  });
  const reply = messages.at(-1)!.role === "assistant" ? messages.pop()!.content : undefined;
  const { system = [], dialogue = [] } = Object.groupBy(
    messages,
    ({ role }) => role === "system" ? "system" : "dialogue",
  );
  const hasSpeakers = dialogue.some(({ role }) => role !== "user");
  const question = dialogue.map(({ role, content }) =>
    hasSpeakers ? `${role}: ${content}` : content
  )
    .join("\n").trim();
  if (!question) throw new InputError(`${placed.place}: ${columns.join(", ")} is empty`);
  return {
    system: system.map(({ content }) => content).join("\n").trim(),
    question,
    reply: reply && finalAnswer(reply),
  };
}

function readAnswer(placed: PlacedRow, column: string): string | undefined {
  const value = readCell(placed, column);
  const text = Array.isArray(value) && typeof value[0] === "object"
    ? validate(messagesSchema, value, `${placed.place}: ${column}`).at(-1)!.content
    : readScalar(placed, column);
  return finalAnswer(text);
}

/** A worked solution may end in a line `#### ANSWER`, as those of GSM8K do. */
function finalAnswer(text: string): string | undefined {
  return (/^#### (.+)$(?![^])/m.exec(text.trim())?.[1] ?? text).trim() || undefined;
}

/** Choices are a column each, or one column with a list: an array, or text such as `yes|no`. */
function readChoices(placed: PlacedRow, columns: readonly string[]): string[] {
  if (columns.length === 0) return [];
  const source = `${placed.place}: ${columns.join(", ")}`, listSchema = z.array(scalarSchema);
  const cell = placed.row[columns[0]];
  const listed = columns.length > 1
    ? columns.map((column) => readScalar(placed, column))
    : typeof cell !== "string"
    ? validate(listSchema, cell, source)
    : cell.trimStart().startsWith("[")
    ? parseJson(listSchema, cell, source)
    : cell.split("|").map((choice) => choice.trim());
  // An empty cell ends a shorter list. Anywhere else, dropping it would shift the answer's letter.
  const choices = listed.slice(0, listed.findLastIndex(Boolean) + 1);
  if (choices.length >= 2 && choices.every(Boolean)) return choices;
  throw new InputError(
    `${source} needs two or more choices and no empty one, written as ["yes", "no"] or yes|no`,
  );
}

/** The ways in which an answer may name a choice. Each gives the choice's index. */
const NAMINGS: Readonly<Record<string, (answer: string, choices: readonly string[]) => number>> = {
  "its text": (answer, choices) =>
    choices.includes(answer)
      ? choices.indexOf(answer)
      : choices.map(normalize).indexOf(normalize(answer)),
  "its letter": (answer) => /^[a-z]$/i.test(answer) ? parseInt(answer, 36) - 10 : -1,
  "its number from 0": (answer) => /^\d+$/.test(answer) ? Number(answer) : -1,
  "its number from 1": (answer) => /^\d+$/.test(answer) ? Number(answer) - 1 : -1,
};

/** Replaces each answer with the choice that it names, in the one way that fits all rows. */
function withAnswersAsChoices(examples: readonly Example[]): Example[] {
  const answered = examples.filter(({ answer }) => answer !== undefined);
  const chosen = (naming: string, { answer, choices }: Example): string | undefined =>
    answer && choices[NAMINGS[naming](answer, choices)];
  const misfits = Object.keys(NAMINGS).map((naming) => ({
    naming,
    rows: answered.filter((example) => !chosen(naming, example)),
  })).sort((a, b) => a.rows.length - b.rows.length);
  const [{ naming, rows: [misfit] }, second] = misfits;
  if (misfit) {
    throw new InputError(
      `${misfit.place}: the answer "${misfit.answer}" does not name a choice by ${naming}. ` +
        `They are: ${misfit.choices.join(" | ")}`,
    );
  }
  if (naming === "its number from 0" && second.rows.length === 0) {
    throw new InputError(
      `${answered[0].place}: the answers could count the choices from 0 or from 1. ` +
        "Write each as the choice's text or letter",
    );
  }
  return examples.map((example) => ({ ...example, answer: chosen(naming, example) }));
}
