/** What the tasks download, and that they leave V8 as it is. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { INSTRUCTIONS } from "../support/backends.ts";
import { filesIn, readJsonFile, temporaryFolder } from "../support/folders.ts";
import { REPOSITORY } from "../support/scripts.ts";
import { ROOT, succeeds, TINY } from "./support.ts";

/** The `npm:name@version` of each package that the source files under some folders import. */
function listPackages(folders: string[]): string[] {
  const files = folders.flatMap((folder) => filesIn(ROOT, `${folder}/`))
    .filter((file) => file.endsWith(".ts") && file !== "kernels/cpu/build.ts");
  const imports = files.flatMap((file) =>
    Deno.readTextFileSync(join(ROOT, file)).match(
      /(?<=(from |import\(|types=|DAWN = )")npm:.+?@[\d.]+/g,
    ) ??
      []
  );
  return [...new Set(imports)].sort();
}

const PRODUCT = ["cli", "envs", "examples", "kernels", "models", "report", "trainers", "util"];

// Deno's first command downloads every package in its lock file, whether it is imported or not.
Deno.test("deno.lock has only the product's packages, and tests/deno.lock adds the rest", () => {
  const locks = { "deno.lock": PRODUCT, "tests/deno.lock": [...PRODUCT, "tests", "bench"] };
  for (const [file, folders] of Object.entries(locks)) {
    const lock = readJsonFile(join(ROOT, file));
    assert.deepEqual(
      Object.keys(lock.specifiers).sort(),
      listPackages(folders),
      "run: deno task lock",
    );
    assert.doesNotMatch(JSON.stringify(lock), /https?:/, `${file} names a registry`);
  }
});

/** A module whose one function, `f`, loads the word at byte 65,536 of a memory of one page. */
const TRAP =
  "0061736d010000000105016000017f030201000503010001070501016600000a0b010900418080042802000b";

Deno.test("an environment that catches a WebAssembly trap of its own trains", async () => {
  using folder = temporaryFolder();
  Deno.writeTextFileSync(
    folder.file("env.ts"),
    `import assert from "node:assert/strict";
    export { default } from "${new URL("examples/hidden_goal.ts", REPOSITORY)}";
    const { instance } = await WebAssembly.instantiate(Uint8Array.fromHex("${TRAP}"));
    assert.throws(instance.exports.f, /out of bounds/);`,
  );
  const args = ["train", ...TINY, "--env=./env.ts", "--iterations=1", "--out=run"];
  const { stderr } = await succeeds(args, { cwd: folder.path, asTask: true });
  const { device, variants } = readJsonFile(folder.file("run/device.json"));
  assert.equal(variants.instructions, INSTRUCTIONS[0]);
  assert.ok(stderr.includes(`backend: cpu (${device})`), stderr);
});
