/** The published forms of the settings. As a script, it writes config.schema.json and docs/config.md's table. */

import { z } from "npm:zod@4.6.7";
import { listSettings } from "../../trainers/config/list.ts";
import { configSchema } from "../../trainers/config/schema.ts";

type Schema = z.core.JSONSchema.JSONSchema;

/** A config file's JSON Schema, in the draft that editors support best. */
export function jsonSchema(): Schema {
  const { properties, ...rest } = z.toJSONSchema(configSchema, { io: "input", target: "draft-7" });
  const env = properties!.env as Schema;
  return {
    ...rest,
    title: "Rematch settings",
    description: "An environment or a preset may replace the defaults given here.",
    properties: {
      $schema: { type: "string" },
      formatVersion: { type: "integer", description: "Only in a run's own config.json." },
      envInCode: { type: "boolean", description: "Only in a run's own config.json." },
      savedIn: { type: "string", description: "Only in a run's own config.json." },
      ...properties,
      env: { anyOf: [env.properties!.name as Schema, env] },
    },
  };
}

/** The page with its table of keys replaced, in the layout of `deno fmt`. */
export function withSettingsTable(page: string): string {
  const code = (text: string): string => `\`${text.replace(/^"(.*)"$/, "$1")}\``;
  const rows = [
    ["Key", "Default", "Meaning"],
    ...listSettings(configSchema.parse({})).map(({ key, value, choices, description }) => [
      code(key),
      value === "unset" ? "" : code(value),
      description + (choices.length > 0 ? ` One of ${choices.map(code).join(", ")}.` : ""),
    ]),
  ];
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)));
  const lines = rows.toSpliced(1, 0, widths.map((width) => "-".repeat(width)))
    .map((row) => `| ${row.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |\n`);
  return page.replace(/^\| Key .*\n(\|.*\n)+/m, () => lines.join(""));
}

if (import.meta.main) {
  const schema = new URL("../../config.schema.json", import.meta.url);
  const page = new URL("../../docs/config.md", import.meta.url);
  await Deno.writeTextFile(schema, `${JSON.stringify(jsonSchema(), null, 2)}\n`);
  await Deno.writeTextFile(page, withSettingsTable(await Deno.readTextFile(page)));
}
