/** What the tasks do before a command starts. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { ROOT } from "./support.ts";

Deno.test("a first command does not download the WebAssembly compiler", async () => {
  const { npm } = JSON.parse(await Deno.readTextFile(join(ROOT, "deno.lock")));
  const compiler = Object.keys(npm).filter((name) => /^(assemblyscript|binaryen)@/.test(name));
  assert.deepEqual(compiler, [], "these belong in kernels/cpu/build.lock alone");
});
