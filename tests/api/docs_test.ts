import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { Ajv } from "npm:ajv@8.17.1";
import { jsonSchema, withSettingsTable } from "../../cli/config/reference.ts";
import { parseToml } from "../../cli/config/syntax.ts";
import { listSettings } from "../../trainers/config/list.ts";
import { configSchema } from "../../trainers/config/schema.ts";
import { filesIn } from "../support/folders.ts";
import { REPOSITORY } from "../support/scripts.ts";

const read = (path: string) => Deno.readTextFileSync(new URL(path, REPOSITORY));
const filesUnder = (folder: string) => filesIn(fileURLToPath(REPOSITORY), `${folder}/`);

Deno.test("every setting has a description, and the schema and the settings page are current", () => {
  assert.deepEqual(
    listSettings(configSchema.parse({})).filter(({ description }) => !description),
    [],
  );
  const page = read("docs/config.md"), remedy = "run: deno run -A cli/config/reference.ts";
  assert.match(page, /^\| `update\.clip` +\| `0\.2` +\| The PPO clip/m);
  assert.equal(page, withSettingsTable(page), remedy);
  assert.deepEqual(JSON.parse(read("config.schema.json")), jsonSchema(), remedy);
});

Deno.test("a JSON Schema validator takes our configs, and refuses mistakes", () => {
  const isValid = new Ajv({ allowUnionTypes: true }).compile(
    JSON.parse(read("config.schema.json")),
  );
  const good = [
    { $schema: "config.schema.json", env: { name: "sokoban", boxes: 1 } },
    JSON.parse(read("tests/fixtures/format-1/config.json")),
    ...[
      /```toml\n(.*?)```/s.exec(read("docs/config.md"))![1],
      ...filesUnder("examples").filter((file) => file.endsWith(".toml")).map(read),
    ].map((text) => parseToml(text, "an example")),
  ];
  for (const config of good) assert.ok(isValid(config), JSON.stringify(isValid.errors));
  for (const config of [{ sead: 1 }, { update: { clip: 2 } }, { memory: "all" }, { env: 1 }]) {
    assert.ok(!isValid(config), JSON.stringify(config));
  }
});

Deno.test("the examples in the API's comments and in the docs run", async () => {
  const examplesIn = (file: string) => read(file).match(/^(\s*\* )?```[jt]s$/gm)?.length ?? 0;
  const files = [
    "mod.ts",
    "README.md",
    ...["trainers", "envs", "kernels", "report", "docs"].flatMap(filesUnder),
  ]
    .filter((file) => /\.(ts|md)$/.test(file) && examplesIn(file) > 0);
  assert.ok(files.includes("trainers/train.ts") && files.includes("docs/environments.md"));
  const examples = files.reduce((sum, file) => sum + examplesIn(file), 0);
  const { success, stdout, stderr } = await new Deno.Command(Deno.execPath(), {
    args: ["test", "-A", "--doc", "--reporter=tap", ...files],
    cwd: REPOSITORY,
  }).output();
  const report = await new Blob([stdout, stderr]).text();
  assert.ok(success, report);
  assert.equal(report.match(/^ok \d+ - (?!.*# SKIP)/gm)?.length, examples, report);
});
