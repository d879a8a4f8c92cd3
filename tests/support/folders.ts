import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { join } from "node:path";
import { InputError } from "../../util/errors.ts";

/** A new folder that is removed with its contents, as in `using folder = temporaryFolder()`. */
export function temporaryFolder() {
  const path = Deno.realPathSync(Deno.makeTempDirSync());
  return {
    path,
    file: (...names: string[]) => join(path, ...names),
    [Symbol.dispose]: () => Deno.removeSync(path, { recursive: true }),
  };
}

/** Every file under a folder, by its path from there. */
export function filesIn(folder: string, prefix = ""): string[] {
  return [...Deno.readDirSync(join(folder, prefix))].flatMap(({ name, isDirectory }) =>
    isDirectory ? filesIn(folder, `${prefix}${name}/`) : prefix + name
  ).sort();
}

/** Stands for a file in comparisons: a failed one would take gigabytes to show the bytes that differ. */
export function digestOf(path: string) {
  return createHash("sha256").update(Deno.readFileSync(path)).digest("hex");
}

export function readJsonFile(path: string) {
  return JSON.parse(Deno.readTextFileSync(path));
}

/** Sets top-level keys of a JSON file. */
export function editJson(path: string, changes: object) {
  Deno.writeTextFileSync(path, JSON.stringify({ ...readJsonFile(path), ...changes }));
}

/** Asserts an `InputError`, which users see without a stack trace, that gives the cause. */
export function assertRefused(attempt: Promise<unknown>, cause: RegExp) {
  return assert.rejects(attempt, (error) => {
    assert.ok(error instanceof InputError, `not an InputError: ${error}`);
    assert.match(error.message, cause);
    return true;
  }, `nothing was refused for ${cause}`);
}
