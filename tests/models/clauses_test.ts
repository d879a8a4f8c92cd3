import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { composeEmbeddings, PartOptimizer } from "../../models/composed_embeddings.ts";
import { EMBEDDING } from "../../models/decoder/architecture.ts";
import { Parameters } from "../../models/parameters.ts";
import { learnClauses } from "../../models/tokenizers/clauses.ts";
import { testOnBackends } from "../support/backends.ts";

const WIDTH = 16;
const PATTERNS = Array.from(
  { length: 32 },
  (_, bits) => [...bits.toString(2).padStart(5, "0")].join(" "),
);
const THINGS = Array.from(
  { length: 20 },
  (_, index) => `${index % 2 ? "mug" : "pen"} ${index + 1}`,
);

// Each row meets only half of the patterns, and no cup is ever seen or taken.
const passages = [
  ...PATTERNS.slice(0, 16).map((cells, at) => ({
    action: "up",
    observation: `Row 1: ${cells}\nRow 2: ${PATTERNS[at + 16]}`,
  })),
  ...THINGS.map((thing) => ({
    action: `take ${thing} from desk 1`,
    observation: `You see a ${thing}.`,
  })),
  { action: "", observation: "Your task is to: find the red pen." },
].map((passage) => ({ ...passage, question: "", count: 3 }));
const tokenizer = learnClauses({ passages, moves: 1000, rollouts: 1000, listed: ["cup 1"] });

const pieces = (text: string) => tokenizer.encode(text).map((id) => tokenizer.decode([id]));
const idOf = (text: string) => tokenizer.encode(text)[0];

Deno.test("a row or a clause is one token, even in a pairing that the sample lacks", () => {
  for (const cells of PATTERNS) {
    assert.deepEqual(pieces(`Row 1: ${cells}\nRow 2: ${cells}`), [
      `Row 1: ${cells}`,
      `\nRow 2: ${cells}`,
    ]);
  }
  assert.deepEqual(pieces("take cup 1 from desk 1"), ["take cup 1", "from desk 1"]);
  assert.deepEqual(pieces("You see a cup 1."), ["You see a cup 1."]);
});

Deno.test("a rare task stays in words, and any text is read back whole", () => {
  assert.deepEqual(pieces("find the red pen."), ["find", "the", "red", "pen", "."]);
  const parts = fc.oneof(
    fc.string({ unit: "grapheme" }),
    fc.constantFrom(...THINGS, ...PATTERNS, "\nRow 2: "),
  );
  const property = fc.property(fc.array(parts), (texts) => {
    assert.equal(tokenizer.decode(tokenizer.encode(texts.join(""))), texts.join(""));
  });
  fc.assert(property, { seed: 1 });
});

function composed() {
  const shape = [tokenizer.words.length, WIDTH], data = new Float32Array(shape[0] * WIDTH);
  composeEmbeddings({ shape, data }, tokenizer, 1);
  return { shape, data };
}

const rowOf = (
  data: Float32Array,
  text: string,
) => [...data.subarray(idOf(text) * WIDTH).slice(0, WIDTH)];

Deno.test("embeddings are sums of their words, and of a row's cells by column", () => {
  const { data } = composed();
  const distance = (a: string, b: string, c: string, d: string) => {
    const [w, x, y, z] = [a, b, c, d].map((text) => rowOf(data, text));
    return Math.hypot(...w.map((value, at) => value - x[at] - y[at] + z[at]));
  };
  assert.ok(distance("take cup 1", "take pen 1", "take cup 1", "take mug 2") > 0.1);
  const pair = rowOf(data, "cup").map((value, at) => (value + rowOf(data, "1")[at]) / Math.SQRT2);
  assert.ok(rowOf(data, "cup 1").every((value, at) => Math.abs(value - pair[at]) < 1e-5));
  const rows = (...cells: string[]) => cells.map((text) => `Row 1: ${text}`);
  assert.ok(distance(...rows("1 0 0 0 0", "0 0 0 0 0", "1 1 1 0 1", "0 1 1 0 1")) < 1e-5);
  assert.ok(distance(...rows("1 0 0 0 0", "0 0 0 0 0", "0 1 0 0 0", "0 0 0 0 0")) > 0.1);
});

testOnBackends(
  "a gradient for one token moves the others by the parts that they share",
  async (backend) => {
    using weights = new Parameters(backend, new Map([[EMBEDDING, composed().shape]]));
    using optimizer = new PartOptimizer(weights, tokenizer);
    const gradient = new Float32Array(weights.flat.length);
    gradient[idOf("take pen 1") * WIDTH] = 0.5;
    await optimizer.step(gradient, 0.1);
    // AdamW's first step moves each of the three parts by the rate.
    const moved = await weights.values();
    const shared = {
      "take pen 1": 3 / 3 ** 0.5,
      "take cup 1": 2 / 3 ** 0.5,
      "pen": 1,
      "You see a mug 2.": 0,
    };
    for (const [text, share] of Object.entries(shared)) {
      const [first, ...rest] = rowOf(moved, text);
      assert.ok(Math.abs(first + 0.1 * share) < 1e-5, `${text}: ${first}`);
      assert.ok(rest.every((value) => value === 0));
    }
  },
);

Deno.test("a vocabulary of long clauses stays small enough to be told from a pretrained one", () => {
  const listed = Array.from({ length: 5000 }, (_, index) => `${"é".repeat(400)}${index}`);
  const { json } = learnClauses({ passages: [], moves: 1, rollouts: 1, listed });
  assert.ok(new Blob([JSON.stringify(json, null, 2)]).size < 2 ** 22);
});
