/** The kernels as a user gets them: from a URL, in a script in another folder. */

import assert from "node:assert/strict";
import { findAdapter } from "../../kernels/open.ts";
import { RandomStream } from "../../kernels/random.ts";
import { assertClose } from "../support/close.ts";
import { temporaryFolder } from "../support/folders.ts";
import { runOracle, testWithOracle } from "../support/oracle.ts";
import { serveRepository } from "../support/repository_server.ts";
import { runDeno } from "../support/scripts.ts";

const random = new RandomStream(17);
const noise = (length: number) => Array.from({ length }, () => Math.fround(random.normal()));

function attentionCase(
  tokens: number,
  shape: { heads: number; kvHeads?: number; headDim: number; [more: string]: unknown },
) {
  const { heads, kvHeads = heads, headDim } = shape;
  const [q, dOut, k, v] = [heads, heads, kvHeads, kvHeads].map((n) => noise(tokens * n * headDim));
  return { kind: "parents" in shape ? "tree" : "causal", inputs: { q, k, v, dOut }, shape };
}

function loraCase(rows: number, inputs: number, outputs: number, rank: number, scale?: number) {
  const [x, weight, a, b, dy] = [
    rows * inputs,
    outputs * inputs,
    rank * inputs,
    outputs * rank,
    rows * outputs,
  ].map(noise);
  const bias = scale && noise(outputs), shape = { rows, inputs, outputs, rank, scale };
  return { kind: "lora", inputs: { x, weight, a, b, bias, dy }, shape };
}

function advantagesCase(standardize: boolean) {
  const labels = (names: (string | number)[]) =>
    Array.from({ length: 60 }, () => random.pick(names));
  const inputs = {
    ...{ scores: noise(60), returns: noise(60), stepWeight: 0.7, standardize },
    groups: labels([3, 1, 4]).with(7, "a lone row"),
    opponents: labels(["cfr", "random"]),
    anchors: labels(["J", "Q", "K", 0, 1]),
  };
  return { kind: "advantages", inputs, shape: {} };
}

const CASES = [
  attentionCase(70, { tokens: 70, heads: 4, kvHeads: 2, headDim: 8 }),
  attentionCase(27, { batch: 3, tokens: 9, heads: 2, kvHeads: 1, headDim: 5, scale: 0.9 }),
  attentionCase(7, { parents: [-1, 0, 1, 1, 0, -1, 5], heads: 4, kvHeads: 2, headDim: 8 }),
  attentionCase(8, { parents: [5, 5, 0, 1, 0, -1, 3, -1], heads: 2, kvHeads: 1, headDim: 6 }),
  loraCase(9, 32, 24, 4),
  loraCase(5, 7, 10, 3, 0.5),
  advantagesCase(false),
  advantagesCase(true),
];

const script = (origin: string) => `
import * as rematch from "${origin}/mod.ts";

using device = await rematch.openDevice({ backend: Deno.args[0], threads: 2 });
const FUNCTIONS = {
  causal: ["out", rematch.causalAttention, rematch.causalAttentionBackward],
  tree: ["out", rematch.treeAttention, rematch.treeAttentionBackward],
  lora: ["y", rematch.loraForward, rematch.loraBackward],
};
const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value], i) => [key, change(value, i)]));

async function compute({ kind, inputs, shape }) {
  if (kind === "advantages") return await rematch.normalizeAgentAdvantages(device, inputs);
  const [name, forward, backward] = FUNCTIONS[kind];
  const arrays = mapValues(inputs, (values) => Float32Array.from(values));
  const tensors = { [name]: forward(device, arrays, shape), ...backward(device, arrays, shape) };
  const values = await device.read(...Object.values(tensors));
  return mapValues(tensors, (_, index) => values[index]);
}

const results = await Promise.all(JSON.parse(Deno.readTextFileSync("cases.json")).map(compute));
const lists = results.map((result) => mapValues(result, (values) => [...values]));
console.log(JSON.stringify({ backend: device.backend, results: lists }));`;

testWithOracle("a script imports the kernels from a URL and matches PyTorch", async (t) => {
  await using server = serveRepository();
  using folder = temporaryFolder();
  Deno.writeTextFileSync(folder.file("main.ts"), script(server.origin));
  Deno.writeTextFileSync(folder.file("cases.json"), JSON.stringify(CASES));
  const expected = await runOracle("toolkit.py", CASES) as Record<string, number[]>[];
  assert.equal(expected.length, CASES.length);

  const hasAdapter = Boolean(await findAdapter());
  for (const backend of ["cpu", "webgpu"]) {
    const ignore = backend === "webgpu" && !hasAdapter;
    await t.step({
      name: backend,
      ignore,
      fn: async () => {
        const args = ["run", "-A", `--reload=${server.origin}/`, "main.ts", backend];
        const printed = JSON.parse(await runDeno(args, folder.path));
        assert.equal(printed.backend, backend);
        for (const [index, result] of expected.entries()) {
          assert.deepEqual(Object.keys(printed.results[index]), Object.keys(result));
          for (const [name, values] of Object.entries(result)) {
            assertClose(printed.results[index][name], values, `case ${index}: ${name}`);
          }
        }
      },
    });
  }
});
