/** TOML, and JSON with comments and trailing commas. Both refuse a repeated key. */

import * as jsonc from "npm:jsonc-parser@3.3.1";
import * as toml from "npm:smol-toml@1.9.1";
import { InputError } from "../../util/errors.ts";
import { checkNesting, MAX_NESTING } from "../../util/schema.ts";
import { redact } from "../../util/secrets.ts";

/** Patterns for the line at which the parser stopped, each with its remedy. */
const COMMON_MISTAKES: readonly [RegExp, string][] = [
  [/^\s*```/, "remove the ``` lines around the settings"],
  [/[\u00a0\u200b\u3000]/, "the line has a no-break or invisible space: type it again"],
  [/[“”‘’]/, 'use straight quotes, ", not curly ones'],
  [/"[^"]*\\/, "write a path with / or \\\\, not \\"],
  [/[=:]\s*(True|False|TRUE|FALSE)\b/, "write true or false in lower case"],
  [/^\s*[\w.]+\s*:/, 'write key = value in TOML, and "key": value in JSON'],
  [/=\s*(null|None)\b/, "TOML has no null: leave the key out"],
  [/=\s*(?!true\b|false\b)[a-z]/i, "put text in double quotes"],
];

/** The refusal of a syntax error. `line` and `column` count from 1. */
function syntaxError(
  text: string,
  source: string,
  line: number,
  column: number,
  cause: string,
): InputError {
  const written = text.split(/\r\n?|\n/, line)[line - 1]?.slice(0, 500) ?? "";
  const remedy = COMMON_MISTAKES.find(([look]) => look.test(written))?.[1];
  return new InputError(
    `${source}, line ${line}, column ${column}: ${redact(cause)}${remedy ? ` (${remedy})` : ""}`,
  );
}

export function parseToml(text: string, source: string): Record<string, unknown> {
  try {
    const value = toml.parse(text.replace(/\r\n?/g, "\n"), { maxDepth: MAX_NESTING });
    checkNesting(value, source);
    return value;
  } catch (error) {
    if (!(error instanceof toml.TomlError)) throw error;
    throw syntaxError(text, source, error.line, error.column, error.message.split("\n")[0]);
  }
}

export function parseJsonc(text: string, source: string): unknown {
  const options = { allowTrailingComma: true };
  const fail = (line: number, column: number, cause: string): never => {
    throw syntaxError(text, source, line + 1, column + 1, cause);
  };
  // The keys seen so far in each object or array that is still open.
  const open: Set<string>[] = [];
  const begin = (_offset: number, _length: number, line: number, column: number): void => {
    if (open.push(new Set()) > MAX_NESTING) {
      fail(line, column, `nested more than ${MAX_NESTING} deep`);
    }
  };
  jsonc.visit(text, {
    onObjectBegin: begin,
    onArrayBegin: begin,
    onObjectEnd: () => open.pop(),
    onArrayEnd: () => open.pop(),
    onObjectProperty(key, _offset, _length, line, column): void {
      if (open.at(-1)!.has(key)) fail(line, column, `the key "${key}" is given twice`);
      open.at(-1)!.add(key);
    },
    onError(code, _offset, _length, line, column): void {
      const words = jsonc.printParseErrorCode(code).replace(/\B[A-Z]/g, " $&").toLowerCase();
      fail(line, column, `Invalid JSON: ${words}`);
    },
  }, options);
  // Unlike `jsonc.parse`, this keeps "__proto__" an ordinary key.
  return jsonc.getNodeValue(jsonc.parseTree(text, [], options)!);
}
