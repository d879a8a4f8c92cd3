import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "npm:fast-check@5.0.1";
import { streamTensors } from "../../models/hf/safetensors.ts";
import { readText, rename, writeAtomically } from "../../util/fs.ts";
import { filesIn, temporaryFolder } from "../support/folders.ts";

async function decode(bytes: Uint8Array) {
  using folder = temporaryFolder();
  Deno.writeFileSync(folder.file("text"), bytes);
  return await readText(folder.file("text"));
}

Deno.test("text reads the same in UTF-8, Windows-1252, and UTF-16 with or without a mark", async () => {
  for (const text of ["seed = 1\n", '# Größe\r\nout = "café"\r\n', '{\n  "env": "kuhn"\n}\n']) {
    const saved = ["", "\ufeff"].flatMap((mark) => [
      Buffer.from(mark + text),
      Buffer.from(mark + text, "utf16le"),
      Buffer.from(mark + text, "utf16le").swap16(),
    ]);
    for (const bytes of [...saved, Buffer.from(text, "latin1")]) {
      assert.equal(await decode(bytes), text);
    }
  }
  assert.equal(await decode(Buffer.from("l\x92\xe9t\xe9 \x96 5 \x80", "latin1")), "l’été – 5 €");
});

Deno.test("valid UTF-8 is never read as another encoding", async () => {
  const examples = [
    "",
    "é",
    "the café is in the north of the town, and it is open so that you can have your tea there",
    '# coding: cp1252\nout = "café"',
    '<meta charset="windows-1252">é',
    '<?xml version="1.0" encoding="utf-16"?>é',
    "GIF89a é",
    "\x1b$B~{+AGE-\x1b(Bé",
    `${"plain text\n".repeat(40_000)}é`,
  ].map((text): [string] => [text]);
  const texts = fc.string({ unit: "binary" }).filter((text) => !/\0|^\ufeff/.test(text));
  const property = fc.asyncProperty(
    fc.oneof(texts, fc.string({ unit: "grapheme" })),
    async (text) => assert.ok(await decode(Buffer.from(text)) === text),
  );
  await fc.assert(property, { seed: 1, numRuns: 100, examples });
});

Deno.test("a rename waits for a file that is in use, and fails at once for another cause", async () => {
  using folder = temporaryFolder();
  using restore = new DisposableStack();
  const original = restore.adopt(Deno.rename, (saved) => Deno.rename = saved);
  const refusals = ["EACCES", "EBUSY", "EPERM"];
  let calls = 0;
  Deno.rename = (from, to) => {
    const code = refusals[calls++];
    return code ? Promise.reject(Object.assign(new Error("in use"), { code })) : original(from, to);
  };
  await writeAtomically(folder.file("file"), "new");
  assert.deepEqual([Deno.readTextFileSync(folder.file("file")), calls], ["new", 4]);
  await assert.rejects(rename(folder.file("absent"), folder.file("other")), Deno.errors.NotFound);
  assert.equal(calls, 5);
});

Deno.test("a write that fails keeps the old file and leaves no temporary", async () => {
  using folder = temporaryFolder();
  const path = folder.file("file");
  await writeAtomically(path, "old");
  const chunks = () => assert.fail("no values");
  const tensors = [{ name: "a", format: "f32", shape: [1], chunks }] as const;
  await assert.rejects(streamTensors(path, tensors), /no values/);
  Deno.mkdirSync(folder.file("folder"));
  await assert.rejects(writeAtomically(folder.file("folder"), "text"));
  assert.deepEqual([filesIn(folder.path), Deno.readTextFileSync(path)], [["file"], "old"]);
});

Deno.test("writers that share a path do not spoil each other's file", async () => {
  using folder = temporaryFolder();
  const path = folder.file("file"), texts = ["a".repeat(1000), "b", "cc"];
  await Promise.all(texts.map((text) => writeAtomically(path, text, { shared: true })));
  assert.ok(texts.includes(Deno.readTextFileSync(path)));
  assert.deepEqual(filesIn(folder.path), ["file"]);
});
