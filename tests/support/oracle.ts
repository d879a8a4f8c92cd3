/** Tests that need something from outside the repository: a Python judge, llama.cpp or a data folder. */

import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

type Body = (context: Deno.TestContext) => void | Promise<void>;

const PYTHON = "REMATCH_PYTHON";
const LLAMA_SERVER = "REMATCH_LLAMA_SERVER";
const DATA = "REMATCH_DATA";

function required(variable: string): string {
  const value = Deno.env.get(variable);
  if (!value) throw new Error(`${variable} is not set.`);
  return value;
}

/** Without the variable the test is skipped, except in CI, where a skip would pass unnoticed. */
function testWithVariable(variable: string, name: string, body: Body): void {
  const ignore = !Deno.env.get(variable) && Deno.env.get("CI") !== "true";
  Deno.test(ignore ? `${name} (needs ${variable})` : name, { ignore }, (context) => {
    required(variable);
    return body(context);
  });
}

/** A test that calls `runOracle`. REMATCH_PYTHON names an interpreter with the judges' packages. */
export function testWithOracle(name: string, body: Body): void {
  testWithVariable(PYTHON, name, body);
}

/** A test that serves a GGUF file, and may call `runOracle`. REMATCH_LLAMA_SERVER names `llama-server`. */
export function testWithLlamaCpp(name: string, body: Body): void {
  testWithVariable(Deno.env.get(PYTHON) ? LLAMA_SERVER : PYTHON, name, body);
}

/** A test that reads `relativePath` under the folder that REMATCH_DATA names. */
export function testWithData(
  name: string,
  relativePath: string,
  body: (absolutePath: string) => void | Promise<void>,
): void {
  testWithVariable(DATA, name, () => body(resolve(required(DATA), relativePath)));
}

/** Runs a script of tests/oracles, such as `kuhn.py`, with JSON on its stdin and stdout. */
export async function runOracle(scriptName: string, input: unknown): Promise<unknown> {
  const script = fileURLToPath(new URL(`../oracles/${scriptName}`, import.meta.url));
  const judge = new Deno.Command(required(PYTHON), {
    args: ["-B", script],
    stdin: "piped",
    stdout: "piped",
    stderr: "piped",
  }).spawn();
  // A judge that dies early breaks the pipe, but its own error says more.
  const sent = new Blob([JSON.stringify(input)]).stream().pipeTo(judge.stdin).catch(() => {});
  const [{ success, code, stdout, stderr }] = await Promise.all([judge.output(), sent]);
  const decoder = new TextDecoder();
  if (!success) throw new Error(`${scriptName} exited with ${code}:\n${decoder.decode(stderr)}`);
  return JSON.parse(decoder.decode(stdout));
}
