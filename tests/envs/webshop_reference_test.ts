/** WebShop against the original's records and against `thefuzz`. */

import assert from "node:assert/strict";
import { join } from "node:path";
import * as fc from "npm:fast-check@5.0.1";
import { loadCatalogue } from "../../envs/webshop/catalogue.ts";
import { COLOURS } from "../../envs/webshop/colours.ts";
import { pairText, tokenSetRatio } from "../../envs/webshop/fuzzy.ts";
import { Goals } from "../../envs/webshop/goals.ts";
import { webshop } from "../../envs/webshop/mod.ts";
import { documentOf, priceTag } from "../../envs/webshop/product.ts";
import { storedLength } from "../../envs/webshop/search.ts";
import { termsOf } from "../../envs/webshop/words.ts";
import { RandomStream } from "../../kernels/random.ts";
import { runOracle, testWithData, testWithOracle } from "../support/oracle.ts";
import { after, HELD_OUT } from "./webshop_support.ts";

const linesOf = (...path: string[]) => Deno.readTextFileSync(join(...path)).trim().split("\n");
const recordsOf = (...path: string[]) => linesOf(...path).map((line) => JSON.parse(line));

testWithData("webshop loads what the original loads", "webshop", async (data) => {
  const catalogue = await loadCatalogue(data, "synthetic"), { products } = catalogue;
  const expected = recordsOf(data, "expected_loaded.jsonl");
  assert.deepEqual(
    products.map((product) => [
      product.asin,
      priceTag(product),
      product.options.map(({ name, values }) => [name, values]),
    ]),
    expected.map(({ asin, Price, options }) => [asin, Price, Object.entries(options)]),
  );
  const lengths = products.map((product) => storedLength(termsOf(documentOf(product)).length));
  assert.equal(lengths.filter((length, at) => length === expected[at].lucene_length).length, 999);

  const goals = [...new Goals(catalogue, "all").evaluation];
  assert.deepEqual([goals.length, new Set(goals.map(({ product }) => product)).size], [6910, 415]);
  assert.equal(new Goals(await loadCatalogue(data, "human"), "all").evaluation.count, 13);
  assert.deepEqual(COLOURS, linesOf(data, "colour_words.txt"));
});

testWithData("webshop replays the original's recorded episodes", "webshop", async (data) => {
  const env = await webshop({ data, split: "all" });
  const goals = [...new Goals(await loadCatalogue(data, "synthetic"), "all").evaluation];
  const unpriced = (text: string) => text.replace(/, and price.*/, "");
  for (const episode of recordsOf(data, "transcripts/small_catalogue.jsonl")) {
    const index = goals.findIndex(({ text }) => unpriced(text) === unpriced(episode.instruction));
    assert.ok(index >= 0, episode.instruction);
    const step = (count: number) => after(env, HELD_OUT + index, episode.actions.slice(0, count));
    const results = step(1).observation.split(" [SEP] ").slice(3);
    assert.equal(results[0], `Page 1 (Total results: ${episode.total_results})`);
    assert.deepEqual(results.filter((_, at) => at % 3 === 2), episode.page1_asins);
    if (episode.item_page) {
      const strings = step(2).observation.split(" [SEP] ").slice(2);
      assert.equal(strings.map((text) => `'${text}'`).join(" [SEP] "), episode.item_page);
    }
    assert.equal(10 * step(episode.actions.length).reward, episode.binary_reward);
  }
});

testWithData("webshop's demonstrations win with legal actions", "webshop", async (data) => {
  const env = await webshop({ data });
  for (const text of ["terse", "full"] as const) {
    let shown = 0;
    for (let instance = 0; instance < 5000; instance += 50) {
      const given = await env.demonstrate!({ instance, random: new RandomStream(0), text });
      const actions = text === "terse" ? given?.at(-1) : given;
      if (!actions) continue;
      shown++;
      actions.forEach((action, at) => {
        const { actions: legal, open } = after(env, instance, actions.slice(0, at), text);
        const words = action.slice("search[".length, -1).split(" ");
        assert.ok(open ? words.every((word) => open.words.includes(word)) : legal.includes(action));
      });
      assert.ok(after(env, instance, actions, text).won);
    }
    assert.ok(shown >= 90, `${shown} of 100`);
  }
});

type Pair = [string, string | [string, string]];

async function assertAgrees(pairs: Pair[]) {
  const judged = await runOracle("webshop_fuzz.py", pairs) as number[];
  const differing = pairs.filter(([a, b], at) =>
    tokenSetRatio(a, typeof b === "string" ? b : pairText(...b)) !== judged[at]
  );
  assert.deepEqual(differing.slice(0, 5), []);
  assert.ok(judged.filter((ratio) => ratio > 80 && ratio <= 90).length > 20);
}

testWithOracle("webshop's fuzzy ratio is thefuzz's on random text", async () => {
  const text = fc.string({
    unit: fc.constantFrom(..."aaabbbcA1  -_.|'éÉ×²ΣİЖж中😀\t\xa0\u200e"),
    maxLength: 24,
    size: "max",
  });
  const edited = fc.tuple(text, fc.nat(24), fc.constantFrom("", "a", " ", "bc")).map((
    [a, at, put],
  ): Pair => [a, [...a].toSpliced(at, 1, put).join("")]);
  await assertAgrees(
    await fc.sample(fc.oneof(fc.tuple(text, text), fc.tuple(text, fc.tuple(text, text)), edited), {
      seed: 5,
      numRuns: 10000,
    }),
  );
});

testWithOracle("webshop's fuzzy ratio is thefuzz's on real values", async ({ step }) => {
  const root = Deno.env.get("REMATCH_DATA");
  await step({
    name: "of the small catalogue (needs REMATCH_DATA)",
    ignore: !root && Deno.env.get("CI") !== "true",
    fn: async () => {
      const { products } = await loadCatalogue(join(root!, "webshop"), "synthetic");
      const attributes = [...new Set(products.flatMap(({ attributes }) => attributes))].sort();
      await assertAgrees([
        ...attributes.slice(1).map((attribute, at): Pair => [attribute, attributes[at]]),
        ...products.flatMap(({ options }) => options).flatMap(({ name, values }) =>
          values.flatMap((value, at): Pair[] => [
            [value, values.at(at - 1)!],
            [value, [name, values.at(at - 1)!]],
          ])
        ),
      ]);
    },
  });
});
