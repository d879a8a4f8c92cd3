import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { Collection } from "../../envs/sokoban/collection.ts";
import { sokoban } from "../../envs/sokoban/mod.ts";
import { findDrawings, parseLevel } from "../../envs/sokoban/xsb.ts";
import { InputError } from "../../util/errors.ts";
import { refuses, succeeds } from "../cli/support.ts";
import { assertRefused, temporaryFolder } from "../support/folders.ts";
import { testWithData } from "../support/oracle.ts";
import { boardOf, fromText, HELD_OUT, opening, orientations, setupOf } from "./sokoban_support.ts";
import { attempt, scripted } from "./support.ts";

const LEVEL = "  ####\n###  #\n#+$ *#\n#    #\n######";
const BOARD = ["######", "###__#", "#SX_√#", "#____#", "######"];

/** The target is `length` cells from the box. */
const corridor = (length: number) =>
  `${length + 4}#|#@$${length - 1}-.#|${length + 4}#`.replace("$0-", "$");

Deno.test("a Sokoban level reads the same however it is saved", async () => {
  const files = {
    plain: LEVEL,
    windows: `\ufeff; 1\r\n\r\n${LEVEL.replaceAll("\n", " \t\r\n")}\r\n\x1a`,
    oldMac: LEVEL.replaceAll("\n", "\r"),
    pasted: LEVEL.replaceAll(" ", "\u00a0"),
    dashes: LEVEL.replaceAll(" ", "-"),
    underscores: LEVEL.replaceAll(" ", "_"),
    letters: LEVEL.replace("+$ *", "Pb B"),
    runLengths: "2-4#|3#2-#|\n#+$-*#|#2(2-)#|6#",
    remarks: LEVEL.replace("*#", "*# ; the hard part"),
    titled: `########\n# My levels\n\n#1\n${LEVEL}\nTitle: #1 (easy)\nAuthor: me\nSolution\nuRRd3l`,
    commented: `Comment:\n#####\n#@$ #\n#####\nComment-End:\nLevel 1\n${LEVEL}\n*****************`,
  };
  for (const [name, text] of Object.entries(files)) {
    assert.deepEqual(await opening(await fromText(text), 0), BOARD, name);
    assert.equal(findDrawings(text, name).length, 1, name);
  }
});

Deno.test("a Sokoban collection with accented titles plays in Windows-1252", async () => {
  using folder = temporaryFolder();
  const data = folder.file("levels.xsb");
  const text = `; Caf\xe9\r\n${LEVEL}\r\nTitle: L\x92\xe9t\xe9\r\nAuthor: Fran\xe7ois\r\n`;
  Deno.writeFileSync(data, Uint8Array.from(text, (letter) => letter.charCodeAt(0)));
  assert.deepEqual(await opening(await sokoban({ data }), 0), BOARD);
});

Deno.test("a broken Sokoban level is named with its line", async () => {
  const faults: [string, RegExp][] = [
    [LEVEL.replace("$ ", "$x"), /levels.xsb, line 10: "x" is not a Sokoban symbol/],
    [LEVEL.replace("#    #", "#\t#"), /line 11: "\\t" is not/],
    [LEVEL.replace("+", "."), /line 8: the level has no player/],
    [LEVEL.replace("#    #", "#  @ #"), /line 11: the level has a second player/],
    [LEVEL.replace("#    #", "#"), /line 11: the walls do not enclose/],
    [LEVEL.replace("*", "$"), /line 8: the level's boxes \(2\) and targets \(1\)/],
    ["#####\n#@#$#\n#.###\n###", /line 9: a box or a target is walled off/],
    ["###\n#@#\n###", /line 8: the level has no boxes/],
    ["5#|#@$.#|2(#", /line 8: a \( is not closed/],
    ["5#|#@$.#|5#)", /line 8: a \) closes nothing/],
    ["5#|#@$.#|#5", /line 8: the count 5 repeats nothing/],
    ["#@999(999(999(999#)))", /line 8: a level may have at most 100×100/],
    [`#@${"9".repeat(400)}()`, /at most 100×100/],
    [`#@${"(".repeat(99)}`, /nested more than 32/],
    ["#@#\n".repeat(101), /line 108: a level may have at most 100×100/],
  ];
  for (const [text, cause] of faults) {
    await assertRefused(fromText(`${LEVEL}\n\n; 2\n${text}`), cause);
  }
  await assertRefused(fromText("; nothing yet"), /levels.xsb has no Sokoban level/);
  await assertRefused(sokoban({ data: "/no/such/file.xsb" }), /file.xsb: no such file/);
});

Deno.test("a damaged Sokoban file gives a closed level or an InputError", async () => {
  const edits = fc.array(fc.tuple(fc.nat(LEVEL.length), fc.constantFrom(..."# @$.*+\n|(3)x", "")));
  await fc.assert(
    fc.property(edits, (edits) => {
      const text = [...LEVEL];
      for (const [at, symbol] of edits.slice(0, 4)) text[at] = symbol;
      try {
        for (const { room, start } of findDrawings(text.join(""), "file").map(parseLevel)) {
          assert.equal(start.boxes.length, room.targets.length);
          room.floor.forEach((isFloor, cell) => {
            const [row, column] = [room.row(cell), room.column(cell)];
            assert.ok(!isFloor || (row % (room.height - 1) && column % (room.width - 1)));
          });
        }
      } catch (error) {
        if (!(error instanceof InputError)) throw error;
      }
    }),
    { seed: 1, numRuns: 1000 },
  );
});

Deno.test("a folder's Sokoban levels count from 0, and drawn ones keep to their side", async () => {
  using folder = temporaryFolder();
  const lengths = Array.from({ length: 24 }, (_, index) => index + 1);
  Deno.mkdirSync(folder.file("a"));
  Deno.writeTextFileSync(folder.file("a", "1.SOK"), lengths.slice(0, 9).map(corridor).join("\n\n"));
  Deno.writeTextFileSync(folder.file("b.txt"), lengths.slice(9).map(corridor).join("\n\n"));
  Deno.writeTextFileSync(folder.file("LICENSE"), "#@#");
  const env = await sokoban({ data: folder.path });
  const drawn = async (first: number, count: number) => {
    const boards = Array.from({ length: count }, (_, index) => opening(env, first + index));
    return (await Promise.all(boards)).map(([row]) => row.length - 4);
  };
  assert.deepEqual(await drawn(0, 24), lengths);
  const sides = [new Set(await drawn(24, 400)), new Set(await drawn(HELD_OUT, 400))];
  assert.deepEqual(sides.flatMap((side) => [...side]).sort((a, b) => a - b), lengths);
});

Deno.test("a Sokoban level is on one side of the split, however it is turned", async () => {
  const rooms = await sokoban({ width: 7 });
  for (const instance of [0, 1, 2, HELD_OUT, HELD_OUT + 1, HELD_OUT + 2]) {
    const turned = orientations(await opening(rooms, instance)).map((layout) => {
      const rows = layout.replace("_", "@").replaceAll("X", "$").replaceAll("O", ".").split("/");
      const wall = "#".repeat(rows[0].length);
      return [wall, ...rows, wall].map((row) => `##${row}#`).join("\n");
    });
    const env = await fromText(turned.join("\n\n"));
    const otherSide = instance < HELD_OUT ? HELD_OUT : 100;
    await assertRefused(opening(env, otherSide), /none of the 8 levels/);
  }
});

Deno.test("play --json takes a long level of a file, one move a line", async () => {
  using folder = temporaryFolder();
  Deno.writeTextFileSync(folder.file("levels.sok"), `${LEVEL}\n\n${corridor(90)}`);
  const { stdout } = await succeeds(
    ["play", "--json", "--env", "sokoban", "--data", folder.file("levels.sok"), "--instance", "1"],
    { input: "up\n".repeat(400) + "right\n".repeat(90) },
  );
  const frames = stdout.trimEnd().split("\n").map((line) => JSON.parse(line));
  assert.equal(frames.length, 491);
  assert.deepEqual([frames[490].reward, frames[490].won], [10.9, true]);
  assert.match(boardOf(frames[490].observation)[1], /^#_+P√#$/);
});

Deno.test("--data boxoban reads the cache, and names the command that fills it", async () => {
  using cache = temporaryFolder();
  const command = ["play", "--json", "--env", "sokoban", "--data", "boxoban"];
  const env = { REMATCH_CACHE: cache.path };
  await refuses(command, /main\.ts data boxoban/, { env });
  Deno.mkdirSync(cache.file("boxoban"));
  Deno.writeTextFileSync(cache.file("boxoban", "000.txt"), LEVEL);
  const { stdout } = await succeeds(command, { env, input: "" });
  assert.deepEqual(boardOf(JSON.parse(stdout).observation), BOARD);
});

testWithData("every Boxoban and Microban level loads", "sokoban", async (folder) => {
  const count = async (path: string) =>
    (await Collection.load(`${folder}/${path}`)).drawings.map(parseLevel).length;
  assert.equal(await count("boxoban"), 4332);
  assert.equal(await count("microban/Microban.txt"), 155);
  assert.equal(await count("microban/Microban II.txt"), 135);
});

testWithData("solutions of real levels are never cut short", "sokoban", async (folder) => {
  for (const data of ["microban/Microban.txt", "boxoban/unfiltered/test"]) {
    const env = await sokoban({ data: `${folder}/${data}` });
    for (let instance = 0; instance < 6; instance++) {
      const agent = scripted(...(await env.demonstrate!(setupOf(instance)))!);
      assert.ok((await attempt(env, { agent, instance, text: "full" })).outcome.won);
    }
  }
});
