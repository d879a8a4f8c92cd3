/** Checks outside data against a schema, with errors that name the key at fault. */

import type { z } from "npm:zod@4.6.7";
import { InputError, messageOf } from "./errors.ts";
import { didYouMean } from "./suggest.ts";

export const MAX_NESTING = 32;

const MAX_FAULT_LENGTH = 1000;

/** Refuses data that is nested past the limit, before anything recurses into it. */
export function checkNesting(value: unknown, source: string, depth = 0): void {
  if (typeof value !== "object" || value === null) return;
  if (depth >= MAX_NESTING) {
    throw new InputError(`${source} is nested more than ${MAX_NESTING} deep`);
  }
  for (const inner of Object.values(value)) checkNesting(inner, source, depth + 1);
}

/** The keys of an object schema, and those of the objects in it with dots. */
export function listSchemaKeys(schema: z.core.$ZodType | undefined): string[] {
  const def = (schema as z.core.$ZodTypes | undefined)?._zod.def;
  if (def && "innerType" in def) return listSchemaKeys(def.innerType);
  if (def?.type !== "object") return [];
  return Object.entries(def.shape).flatMap((
    [key, field],
  ) => [key, ...listSchemaKeys(field).map((inner) => `${key}.${inner}`)]);
}

function describeFault(schema: z.ZodType, fault: z.core.$ZodIssue): string {
  const { path, message, input } = fault;
  let hint = "";
  if (fault.code === "unrecognized_keys") {
    const all = listSchemaKeys(schema), section = path.map((key) => `${String(key)}.`).join("");
    const siblings = all.filter((key) => key.startsWith(section));
    hint = fault.keys.slice(0, 5).map((key) =>
      all.includes(key) && ` ("${key}" belongs at the top level, before any section)` ||
      didYouMean(key, siblings.map((sibling) => sibling.slice(section.length))) ||
      didYouMean(key, all)
    ).join("");
  } else if (fault.code === "invalid_value" && typeof input === "string") {
    hint = didYouMean(input, fault.values.map(String));
  } else if (fault.code === "invalid_type" && typeof input === "string") {
    if (fault.expected === "boolean") hint = " (write true or false, without quotes)";
    if (fault.expected === "number") hint = " (write it as in 0.5 or 1000, without quotes)";
  }
  const text = (path.length > 0 ? `${path.join(".")}: ` : "") + message;
  return (text.length > MAX_FAULT_LENGTH ? `${text.slice(0, MAX_FAULT_LENGTH)}…` : text) + hint;
}

/** Checks a value against a schema. The error lists each fault with its key. */
export function validate<T>(schema: z.ZodType<T>, value: unknown, source: string): T {
  const result = schema.safeParse(value, { reportInput: true });
  if (result.success) return result.data;
  const faults = result.error.issues.slice(0, 5).map((fault) => describeFault(schema, fault));
  throw new InputError(`${source}: ${faults.join("; ")}`);
}

/** Checks the text itself, because parsing megabytes of brackets would take seconds and a gigabyte. */
function checkJsonSize(text: string, source: string, maxKeys: number): void {
  let depth = 0, keys = 0, isQuoted = false;
  for (let at = 0; at < text.length; at++) {
    const character = text[at];
    if (character === '"') isQuoted = !isQuoted;
    else if (isQuoted) at += Number(character === "\\");
    else if (character === "]" || character === "}") depth--;
    else if ((character === "[" || character === "{") && ++depth > MAX_NESTING) {
      throw new InputError(`${source} is nested more than ${MAX_NESTING} deep`);
    } else if (character === ":" && ++keys > maxKeys) {
      throw new InputError(`${source} has more than the limit of ${maxKeys} keys`);
    }
  }
}

export function parseJson<T>(
  schema: z.ZodType<T>,
  text: string,
  source: string,
  maxKeys = Infinity,
): T {
  checkJsonSize(text, source, maxKeys);
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw new InputError(`${source} is not valid JSON: ${messageOf(error)}`);
  }
  return validate(schema, value, source);
}
