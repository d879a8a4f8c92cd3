import assert from "node:assert/strict";
import { configSchema, isLayer } from "../../trainers/config.ts";

function leavesOf(value: unknown, path = ""): [string, unknown][] {
  if (!isLayer(value) || path === "env" || path === "opponents") return [[path, value]];
  return Object.entries(value).flatMap(([key, inner]) =>
    leavesOf(inner, path ? `${path}.${key}` : key)
  );
}

Deno.test("the settings page lists every setting, with its default", () => {
  const page = Deno.readTextFileSync(new URL("../../docs/config.md", import.meta.url));
  const listed = new Map(
    Array.from(
      page.matchAll(/^\| `([\w.]+)` +\| ([^|]*)\|/gm),
      ([, key, value]) => [key, value.trim().replaceAll("`", "")],
    ),
  );
  const defaults = new Map(leavesOf(configSchema.parse({})));
  const optional = Object.keys(configSchema.shape).filter((key) =>
    !(key in configSchema.parse({}))
  );
  assert.deepEqual([...listed.keys()].sort(), [...defaults.keys(), ...optional].sort());
  for (const [key, value] of defaults) {
    if (value === null || typeof value !== "object") assert.equal(listed.get(key), `${value}`, key);
  }
});

Deno.test("the examples in the API's comments and in the docs run", async () => {
  const { success, stdout, stderr } = await new Deno.Command(Deno.execPath(), {
    args: ["test", "-A", "--doc", "mod.ts", "trainers", "docs/environments.md"],
    cwd: new URL("../..", import.meta.url),
    env: { NO_COLOR: "1" },
  }).output();
  const output = new TextDecoder().decode(stdout);
  assert.ok(success, output + new TextDecoder().decode(stderr));
  assert.match(output, /ok \| 6 passed/);
});
