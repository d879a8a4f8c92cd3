/** `bench:gpu`, rehearsed at tiny sizes. */

import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { countFlops } from "../../bench/gpu/kernels.ts";
import { anonymize } from "../../bench/gpu/report.ts";
import { testOnWebGpu } from "../support/backends.ts";
import { temporaryFolder } from "../support/folders.ts";
import { testWithOracle } from "../support/oracle.ts";

async function rehearse(args: string[], env: Record<string, string> = {}) {
  using folder = temporaryFolder();
  const main = fileURLToPath(import.meta.resolve("../../bench/gpu/main.ts"));
  const out = folder.file("report.txt");
  const { code, stderr } = await new Deno.Command(Deno.execPath(), {
    args: ["run", "-A", main, "--rehearse", "--out", out, ...args],
    env: { TORCH_COMPILE_DISABLE: "1", ...env },
  }).output();
  const report = await Deno.readTextFile(out).catch(() => "");
  return { code, report, errors: new TextDecoder().decode(stderr) };
}

testOnWebGpu("bench:gpu checks and times the adapter, and reports in one file", async () => {
  const { code, report, errors } = await rehearse(["cases", "kernels", "small-model", "pytorch"], {
    REMATCH_PYTHON: "no-such-python",
  });
  assert.equal(code, 0, report + errors);
  for (
    const line of [
      /^(\d+) of \1 cases at awkward sizes agree with cpu/m,
      /^peak: [\d.]+ GFLOP\/s in f32, [\d.]+ GB\/s$/m,
      /^ +[\d.]+ +[\d.]+% +[\d.]+% {2}attentionBackward/m,
      /^decoding a batch of 2: [\d.]+ tokens\/s/m,
      /^an iteration of tic-tac-toe: [\d.]+ s/m,
      /^skipped: set REMATCH_PYTHON/m,
    ]
  ) assert.match(report, line);
  assert.doesNotMatch(report, /<path>/);
});

testOnWebGpu("bench:gpu stops a section at the time limit, and goes on to the next", async () => {
  const { code, report } = await rehearse(["cases", "kernels", "--minutes", "0.0001"]);
  assert.equal(code, 1);
  assert.match(report, /## cases\nFAILED: out of time.*## kernels\nFAILED: out of time/s);
});

testWithOracle("bench:gpu races both PyTorch trainers on a Qwen3 of random weights", async () => {
  const { code, report, errors } = await rehearse(["pytorch"]);
  assert.equal(code, 0, report + errors);
  assert.match(
    report,
    /mage-rows: [\d.]+×.*agreement: loss.*mage-merged: [\d.]+×.*agreement: loss/s,
  );
});

Deno.test("bench:gpu refuses an unknown section and a bad limit", async () => {
  for (
    const [args, cause] of [[["all"], /named "all"/], [
      ["--minutes", "x"],
      /--minutes must/,
    ]] as const
  ) {
    const { code, errors } = await rehearse([...args]);
    assert.equal(code, 2);
    assert.match(errors, cause);
  }
});

Deno.test("a report holds no path or address, and keeps its units", () => {
  const paths = ["/home/Ada L/a.txt", "C:\\Users\\Ada L\\a", "~/Ada", "file:///Ada", "\\\\Ada\\a"];
  for (const path of [...paths, "https://Ada:secret@example.com/a"]) {
    assert.equal(anonymize(`error: open '${path}'\n5 GB/s`), "error: open '<path>\n5 GB/s");
  }
});

Deno.test("attention is counted as two products forward and four backward, over each path", () => {
  const args = { positions: Uint32Array.of(0, 1, 2), heads: 2, headDim: 8 };
  assert.equal(countFlops("attention", args), 2 * 2 * 16 * (1 + 2 + 3));
  assert.equal(countFlops("attentionBackward", args), 4 * 2 * 16 * (1 + 2 + 3));
});
