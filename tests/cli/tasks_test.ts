/** What the tasks do before a command starts. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { ROOT } from "./support.ts";

async function deno(flags: string, ...args: string[]) {
  const env = { DENO_V8_FLAGS: flags };
  const { success, stdout, stderr } = await new Deno.Command(Deno.execPath(), { args, env })
    .output();
  assert.ok(success, new TextDecoder().decode(stderr));
  return new TextDecoder().decode(stdout).trim();
}

Deno.test("Deno starts with the tasks' V8 flags, and the user's own come last", async () => {
  const flags = await deno("--expose-gc", "run", "-A", join(ROOT, "cli/v8_flags.ts"));
  assert.match(flags, /--max-semi-space-size=16,--expose-gc$/);
  assert.equal(flags.includes("revectorize"), Deno.build.arch === "x86_64");
  assert.equal(await deno(flags, "eval", "console.log(typeof gc)"), "function");
});

Deno.test("a first command does not download the WebAssembly compiler", async () => {
  const { npm } = JSON.parse(await Deno.readTextFile(join(ROOT, "deno.lock")));
  const compiler = Object.keys(npm).filter((name) => /^(assemblyscript|binaryen)@/.test(name));
  assert.deepEqual(compiler, [], "these belong in kernels/cpu/build.lock alone");
});
