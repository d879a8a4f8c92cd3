import assert from "node:assert/strict";
import { temporaryFolder } from "../support/folders.ts";
import { rematch, TINY } from "./support.ts";

Deno.test("a step that loops for ever late in a run is reported with its place", async () => {
  using folder = temporaryFolder();
  const module = `export default {
    name: "spinner",
    rules: "spin",
    *play({ instance }) {
      yield { observation: "go", actions: ["a", "b"] };
      while (instance >= 2 ** 31 && isTrained());
      return { observation: "end", reward: 0, won: false };
    },
  };
  const isTrained = () => [...Deno.readDirSync(".")].some(({ name }) => name === "run");`;
  Deno.writeTextFileSync(folder.file("spinner.js"), module);
  const args = ["--env=spinner.js", "--iterations=1", "--set=stepTimeout=1", "--out=run"];
  const { code, stderr } = await rematch(["train", ...TINY, ...args], { cwd: folder.path });
  assert.notEqual(code, 0);
  assert.match(stderr, /the environment hangs at instance \d+, step 1/);
});

Deno.test("so is one that loops in the thread of a copy", async () => {
  using folder = temporaryFolder();
  const module = `export default {
    name: "spinner",
    rules: "spin",
    copyable: true,
    *play() {
      yield { observation: "go", actions: ["a", "b"] };
      while ("WorkerGlobalScope" in globalThis);
      return { observation: "end", reward: 0, won: false };
    },
  };`;
  Deno.writeTextFileSync(folder.file("spinner.js"), module);
  const args = ["--env=spinner.js", "--threads=2", "--set=groups=64", "--set=stepTimeout=1"];
  const { code, stderr } = await rematch(["train", ...TINY, ...args], { cwd: folder.path });
  assert.equal(code, 2);
  assert.match(stderr, /the environment hangs at instance \d+, step 1/);
});
