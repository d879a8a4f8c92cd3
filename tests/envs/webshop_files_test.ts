import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "npm:fast-check@5.0.1";
import { loadCatalogue } from "../../envs/webshop/catalogue.ts";
import { MAX_ENTRY_BYTES, MAX_FILE_BYTES } from "../../envs/webshop/entries.ts";
import { webshop } from "../../envs/webshop/mod.ts";
import { detailsOf } from "../../envs/webshop/product.ts";
import { InputError } from "../../util/errors.ts";
import { MAX_TEXT_BYTES } from "../../util/fs.ts";
import { assertRefused } from "../support/folders.ts";
import { ATTRIBUTES, choices, PRODUCTS, record, shopFolder } from "./webshop_support.ts";

const TEXT = JSON.stringify(PRODUCTS, null, 1);
const load = async (data: string) => (await loadCatalogue(data, "synthetic")).products;

async function refuses(cause: RegExp, products: unknown, attributes?: unknown) {
  using folder = shopFolder(products, attributes);
  await assertRefused(webshop({ data: folder.path }), cause);
}

Deno.test("webshop loads a folder or its catalogue, however an editor saved it", async () => {
  using folder = shopFolder();
  const expected = await load(folder.path);
  assert.deepEqual(expected.map(({ prices }) => prices), [[8.5, 9], [1200], [100]]);
  const windows = `\ufeff${TEXT.replaceAll("\n", "\r\n")}\r\n`;
  for (const encoding of ["utf8", "utf16le"] as const) {
    Deno.writeFileSync(folder.file("mine.json"), Buffer.from(windows, encoding));
    assert.deepEqual(await load(folder.file("mine.json")), expected);
  }
});

Deno.test("webshop drops repeated, long and nan ASINs", async () => {
  const dropped = [record("MUG0000001", "Again"), record("ELEVEN00001", "Long"), { asin: "nan" }];
  using folder = shopFolder([...PRODUCTS, ...dropped]);
  const titles = (await load(folder.path)).map(({ title }) => title);
  assert.deepEqual(titles, PRODUCTS.map(({ name }) => name));
});

Deno.test("webshop streams a large catalogue, and sees at once that one is cut short", async () => {
  const full_description = "aé★😀".repeat(MAX_TEXT_BYTES / 160);
  const large = Array.from({ length: 17 }, (_, at) => record(`L${at}`, "L", { full_description }));
  using folder = shopFolder([...large, ...PRODUCTS]);
  const products = await load(folder.path);
  assert.equal(products.length, 20);
  assert.ok(products.slice(0, 17).every((one) => detailsOf(one).description === full_description));

  // The parser would stop at the first byte, with another message.
  Deno.writeTextFileSync(folder.catalogue, "?");
  Deno.truncateSync(folder.catalogue, MAX_TEXT_BYTES + 1);
  await assertRefused(load(folder.path), /items_shuffle_1000\.json is cut short/);
  Deno.truncateSync(folder.catalogue, MAX_FILE_BYTES + 1);
  await assertRefused(load(folder.path), /items_shuffle_1000\.json has \d+ bytes, and the limit/);
});

Deno.test("webshop refuses a file cut anywhere, by name", async () => {
  const attributes = JSON.stringify(ATTRIBUTES);
  await fc.assert(
    fc.asyncProperty(fc.nat(TEXT.length - 1), async (length) => {
      await refuses(/items_shuffle_1000\.json is cut short/, TEXT.slice(0, length));
      const cut = attributes.slice(0, length % attributes.length);
      await refuses(/items_ins_v2_1000\.json is cut short/, TEXT, cut);
    }),
    { seed: 3, numRuns: 60 },
  );
});

Deno.test("webshop loads a damaged record or refuses it by name, and never crashes", async () => {
  const field = fc.constantFrom(...Object.keys(PRODUCTS[0]));
  const changed = fc.tuple(field, fc.jsonValue({ maxDepth: 3 })).map(([key, value]) =>
    JSON.stringify([{ ...PRODUCTS[0], [key]: value }, PRODUCTS[2]])
  );
  const spliced = fc.tuple(fc.nat(TEXT.length), fc.nat(3), fc.string({ maxLength: 3 })).map((
    [at, length, text],
  ) => TEXT.slice(0, at) + text + TEXT.slice(at + length));
  await fc.assert(
    fc.asyncProperty(fc.oneof(changed, spliced), async (text) => {
      using folder = shopFolder(text);
      const error = await load(folder.path).then(() => undefined, (error) => error);
      if (!error) return void JSON.parse(text);
      assert.ok(error instanceof InputError && error.message.includes(folder.path), error);
    }),
    { seed: 4, numRuns: 200 },
  );
});

Deno.test("webshop names what is inconsistent, oversized or nested too deeply", async () => {
  const mug = (rest: object) => [record("MUG0000001", "Mug", rest)];
  await refuses(/shuffle_1000\.json must hold one JSON array/, ATTRIBUTES);
  await refuses(/shuffle_1000\.json is not valid JSON/, `${TEXT}${TEXT}`);
  await refuses(/shuffle_1000\.json has no products/, []);
  await refuses(/shuffle_1000\.json, product 1: name/, mug({ name: 7 }));
  await refuses(/product 1: pricing: expected a number/, mug({ pricing: "$1.2.3" }));
  await refuses(/shuffle_1000\.json is nested more than 32 deep/, "[".repeat(1e6));
  await refuses(/entry 1 is larger than/, mug({ name: "x".repeat(MAX_ENTRY_BYTES + 2 ** 17) }));
  await refuses(/ins_v2_1000\.json describes none of/, [record("OTHER", "Other")]);
  await refuses(/ins_v2_1000\.json has no instruction/, [PRODUCTS[1]]);
  await refuses(/MUG0000001: an instruction needs/, PRODUCTS, { MUG0000001: { instruction: "a" } });
  const groups = Array.from({ length: 40 }, (_, at) => [`group ${at}`, choices("a", "b")]);
  await refuses(
    /ins_v2_1000\.json: the options of MUG0000001 take the goals past the limit/,
    mug({ customization_options: Object.fromEntries(groups) }),
  );
});

Deno.test("webshop says how to get missing files, and checks its options", async () => {
  using folder = shopFolder();
  await assertRefused(webshop({ data: folder.path, goals: "mine" }), /env: goals/);
  await assertRefused(webshop({ data: folder.file("none") }), /none: no such.*task data webshop/);
  Deno.removeSync(folder.file("items_human_ins.json"));
  await webshop({ data: folder.path });
  await assertRefused(
    webshop({ data: folder.path, goals: "human" }),
    /no items_human_ins\.json.*task data webshop/,
  );
});
