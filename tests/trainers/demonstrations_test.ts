import assert from "node:assert/strict";
import { sokoban } from "../../envs/sokoban/mod.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import { openDemonstrations } from "../../trainers/supervised/demonstrations.ts";
import { assertRefused, temporaryFolder } from "../support/folders.ts";

async function read(text: string) {
  using folder = temporaryFolder();
  Deno.writeTextFileSync(folder.file("level.txt"), "######\n#@ $.#\n######\n");
  Deno.writeTextFileSync(folder.file("play.jsonl"), text);
  const env = await sokoban({ data: folder.file("level.txt") });
  const draw = await openDemonstrations(folder.file("play.jsonl"), {
    env,
    config: resolveConfig(env, {}),
  });
  return await draw(0);
}

Deno.test("demonstrations read the same however they are saved", async () => {
  const turn = { observation: "hall", actions: ["go north", "wait"], action: "go north" };
  const forms = [
    [{ instance: 0, actions: ["right", "right"] }, { instance: 0, actions: ["Right", " right "] }],
    [{ turns: [turn] }, { task: null, turns: [{ ...turn, action: "Go  North" }] }],
  ];
  for (const [clean, typed] of forms) {
    const line = JSON.stringify(clean), expected = await read(line);
    assert.match(expected.actions.join(), /^(right,right|go north)$/);
    const variants = [
      `\ufeff// exported\r\n\r\n${line}\r\n`,
      JSON.stringify([clean], null, 2),
      JSON.stringify(typed),
    ];
    for (const text of variants) assert.deepEqual(await read(text), expected, text);
  }
});

Deno.test("a bad demonstration is refused with its place and the cause", async () => {
  const cases = [
    ['\n{"instance": 0, "actions": ["jump"]}', /line 2: action 1, "jump", is not one of up/],
    ['[{"instance": 0, "actions": ["right", "right", "up"]}]', /record 1: the attempt ends after/],
    ['{"instance": 2147483648, "actions": ["up"]}', /held out for evaluation/],
    ["# nothing\n", /holds no demonstration/],
  ] as const;
  for (const [text, cause] of cases) await assertRefused(read(text), cause);
});
