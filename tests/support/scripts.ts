import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";

export const REPOSITORY = new URL("../../", import.meta.url);

/** Runs Deno in a new process, by default in the repository, and returns what it printed. */
export async function runDeno(args: string[], cwd = fileURLToPath(REPOSITORY)) {
  const { success, stdout, stderr } = await new Deno.Command(Deno.execPath(), { args, cwd })
    .output();
  assert.ok(success, new TextDecoder().decode(stderr));
  return new TextDecoder().decode(stdout);
}
