import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import type { Contest } from "../../envs/environment.ts";
import { loadCatalogue } from "../../envs/webshop/catalogue.ts";
import { Goals } from "../../envs/webshop/goals.ts";
import { webshop } from "../../envs/webshop/mod.ts";
import { priceOf, productOf, recordSchema } from "../../envs/webshop/product.ts";
import { typeFactor } from "../../envs/webshop/score.ts";
import { SearchIndex, storedLength } from "../../envs/webshop/search.ts";
import { termsOf } from "../../envs/webshop/words.ts";
import { RandomStream } from "../../kernels/random.ts";
import { evaluate, train } from "../../mod.ts";
import {
  after,
  ATTRIBUTES,
  begin,
  choices,
  HELD_OUT,
  PRODUCTS,
  record,
  shopFolder,
  wish,
} from "./webshop_support.ts";

async function open(options = {}, products?: unknown, attributes?: unknown) {
  using folder = shopFolder(products, attributes);
  return await webshop({ data: folder.path, ...options });
}

async function goalsOf(split: "validation" | "tuning", products: object[], attributes: object) {
  using folder = shopFolder(products, attributes);
  return new Goals(await loadCatalogue(folder.path, "synthetic"), split);
}

const shop = await open();
const TO_MUG = ["search[hot drinks]", "click[mug0000001]"];
const stringsOf = (actions: string[], env = shop) =>
  after(env, 0, actions).observation.split(" [SEP] ");
const GOAL = stringsOf([])[2];
const HEAD = ["Instruction:", GOAL, "Back to Search"];

Deno.test("webshop numbers a product's goals by its options, in alphabetical order of name", () => {
  const wanted = [0, 1, 2, 3, 4].map((instance) =>
    /^WebShop \[SEP\] Instruction: \[SEP\] Find me dishwasher safe mugs with (.*), and price lower than [234]0\.00 dollars \[SEP\] Search$/
      .exec(after(shop, instance, []).observation)?.[1]
  );
  assert.deepEqual(wanted, [
    "color: navy, and size: small",
    "color: navy, and size: large",
    "color: red | white, and size: small",
    "color: red | white, and size: large",
    "color: navy, and size: small",
  ]);
  assert.match(
    after(shop, HELD_OUT + 7, []).observation,
    /desk lamps, and price lower than 1[234]0/,
  );
});

Deno.test("webshop's pages have the original's strings and clickables", () => {
  assert.deepEqual(stringsOf(["search[lamps]"]), [
    ...HEAD,
    ...["Page 1 (Total results: 1)", "Next >", "LAMP000006", "Desk Lamp", "$100.0"],
  ]);
  assert.deepEqual(stringsOf(["search[lamps]", "click[next >]"]), [
    ...HEAD,
    ...["Page 2 (Total results: 1)", "< Prev", "Next >"],
  ]);
  assert.deepEqual(stringsOf(TO_MUG), [
    ...HEAD,
    ...["< Prev", "size", "small", "large", "color", "navy", "red | white", "Camping Mug"],
    ...["Price: $8.5 to $9.0", "Rating: N.A.", "Description", "Features", "Reviews", "Buy Now"],
  ]);
  assert.deepEqual(
    after(shop, 0, TO_MUG).actions.map((action) => action.slice("click[".length, -1)).join(),
    "back to search,< prev,description,features,reviews,buy now,small,large,navy,red | white",
  );
  const sections = ["description", "features", "reviews"].map((name) =>
    stringsOf([...TO_MUG, `click[${name}]`]).slice(HEAD.length)
  );
  assert.deepEqual(sections, [
    ["< Prev", "Holds hot drinks."],
    ["< Prev", "Dishwasher safe", "Enamel rim"],
    ["< Prev"],
  ]);
});

Deno.test("webshop ignores what the page does not offer, and searches from any page", () => {
  const ignored = ["click[search]", "click[next >]", "click[lamp000006]", "search[]", "buy", ""];
  for (const start of [[], TO_MUG, [...TO_MUG, "click[reviews]"]]) {
    assert.deepEqual(after(shop, 0, [...start, ...ignored]), after(shop, 0, start));
    assert.deepEqual(stringsOf([...start, " Search[LAMPS] "]), stringsOf(["search[lamps]"]));
  }
  const found = (query: string) =>
    stringsOf([`search[${query}]`]).filter((s) => /^\w+00[16]$/.test(s));
  assert.deepEqual(found("<q> mugs"), ["MUG0000001"]);
  assert.deepEqual(found("<a> easy assemble"), ["LAMP000006"]);
  assert.deepEqual(found("<c> home"), ["MUG0000001", "LAMP000006"]);
  assert.deepEqual(found("<r>").sort(), ["LAMP000006", "MUG0000001"]);
});

Deno.test("webshop scores attributes, options and price, and only a score of 1 wins", async () => {
  const scored = await open({ reward: "score" });
  const buy = (
    ...labels: string[]
  ) => [...TO_MUG, ...[...labels, "buy now"].map((label) => `click[${label}]`)];
  const score = (...labels: string[]) => after(scored, 0, buy(...labels)).reward;
  assert.equal(score(), 2 / 4);
  assert.equal(score("navy", "small", "large"), 3 / 4);
  assert.equal(score("navy", "features", "small", "< prev"), 3 / 4);
  assert.equal(score("navy", "features", "< prev", "small"), 1);
  assert.equal(score("navy", "small", "< prev", "mug0000001"), 2 / 4);
  assert.equal(
    after(scored, 0, ["search[set]", "click[mug0000002]", "click[buy now]"]).reward,
    1 / 4,
  );

  const lost = after(shop, 0, buy("navy")), won = after(shop, 0, buy("navy", "small"));
  assert.deepEqual([lost.reward, lost.won, won.reward, won.won], [0, false, 1, true]);
  assert.match(lost.observation, /MUG0000001 .*\{"color":"navy"\}.* 0\.75$/);
});

Deno.test("webshop's human goals lose their full stop, and compare by first colour word", async () => {
  const human = await open({ goals: "human", reward: "score" });
  assert.match(stringsOf([], human)[2], /^i want a dark navy mug for camping, and price lower/);
  assert.deepEqual(after(human, 1, []), after(human, 0, []));
  assert.equal(after(human, 0, [...TO_MUG, "click[navy]", "click[buy now]"]).reward, 2 / 3);
  assert.throws(() => after(human, HELD_OUT, []), /no goal for a validation product.*"all"/);
});

Deno.test("webshop's type factor follows the shared nouns, query and categories", () => {
  const product = (name: string, rest = {}) =>
    productOf(recordSchema.parse(record("A", name, rest)));
  const other = { query: "other", product_category: "Home › Other" };
  const five = product("Oak Pine Elm Ash Table");
  assert.equal(typeFactor(five, product("Lamp")), 0);
  assert.equal(typeFactor(product(`${"Oak ".repeat(10)}Table`), product("Table")), 0.1);
  assert.equal(typeFactor(five, product("Table", other)), 0.5);
  assert.equal(typeFactor(five, product("Oak Table", other)), 1);
  assert.equal(typeFactor(five, product("Table", { query: "other" })), 1);
  assert.equal(typeFactor(five, product("Table", { ...other, query: "things" })), 1);
});

Deno.test("webshop holds goals out by product, and limits are 2 to 4 tens above the price", async () => {
  const products = Array.from(
    { length: 400 },
    (_, at) => record(`P${at}`, "Pen", { pricing: `$${3 * at} - $${3 * at + 9}` }),
  );
  const attributes = Object.fromEntries(products.map(({ asin }) => [asin, wish("Find me", "ink")]));
  const usual = await goalsOf("validation", products, attributes);
  const tuning = await goalsOf("tuning", products.toReversed(), attributes);
  for (const lists of [[usual.training], [tuning.training, tuning.evaluation]]) {
    const asins = [usual.evaluation, ...lists].flatMap((list) => [...list]).map((goal) =>
      goal.product.asin
    );
    assert.deepEqual(asins.sort(), Object.keys(attributes).sort());
  }
  assert.ok(Math.abs(usual.evaluation.count - 80) < 24);
  const steps = new Set<number>();
  for (const { product, priceLimit, text } of usual.training) {
    const price = priceOf(product);
    assert.ok(product.prices[0] <= price && price <= product.prices[1]);
    if (price >= 980) assert.deepEqual([priceLimit, text], [1_000_000, "Find me"]);
    else steps.add(priceLimit / 10 - Math.floor(price / 10));
  }
  assert.deepEqual([...steps].sort(), [2, 3, 4]);
});

Deno.test("webshop trains on each product as often, and on every one of its goals", async () => {
  const pen = record("MUG0000003", "Pen");
  const empty = record("MUG0000004", "Box", { customization_options: { Size: [] } });
  const wishes = {
    ...ATTRIBUTES,
    [pen.asin]: wish("pen", "ink"),
    [empty.asin]: wish("box", "lid"),
  };
  const goals = await goalsOf("validation", [...PRODUCTS, empty, pen], wishes);
  const texts = Array.from({ length: 80 }, (_, at) => goals.of(1000 + at).text);
  const counts = [...Map.groupBy(texts, (text) => text).values()].map(({ length }) => length);
  assert.deepEqual(counts.sort(), [10, 10, 10, 10, 40]);
});

Deno.test("webshop trains from its demonstrations, and evaluates on human goals", async () => {
  using folder = shopFolder();
  const where = { backend: "cpu", threads: 1 } as const;
  const { run, evaluation } = await train({
    ...where,
    env: { name: "webshop", data: folder.catalogue },
    out: folder.file("run"),
    iterations: 1,
    groups: 2,
    builtin: { tokens: 0, width: 32, layers: 1 },
    demonstrations: { from: "environment", steps: 60, batch: 2, learningRate: 0.01 },
    evaluation: { instances: 8 },
  });
  assert.deepEqual([evaluation.demonstrations, evaluation.unknownWords], ["environment", 0]);
  assert.match(evaluation.transcript, /\[search\] results \[1:/);
  const envOptions = { goals: "human", split: "all" };
  const human = await evaluate(run, { ...where, envOptions, instances: 8 });
  assert.deepEqual([human.unknownWords, human.ceiling?.winnable], [0, 0]);
});

Deno.test("webshop's ceiling counts the goals that the colour rule makes unwinnable", async () => {
  const shades = { Shade: choices("Round", "Rectangular", "Peppered", "Tan") };
  const lamp = (options: object, asin = "LAMP000006") =>
    record(asin, "Desk Lamp", {
      small_description: "easy assemble",
      customization_options: options,
    });
  const winnable = async (...products: object[]) =>
    (await (await open({}, products, ATTRIBUTES)).ceiling!({} as Contest))?.winnable;
  assert.equal(await winnable(lamp(shades)), 2 / 4);
  // "shade" alone is a subset of each wanted "shade VALUE".
  assert.equal(await winnable(lamp(shades), lamp({ Part: choices("Shade") }, "OTHER")), 1);
});

Deno.test("webshop's terse text compares the page with the goal, and marks what was clicked", () => {
  const terse = (...actions: string[]) => after(shop, 1, actions, "terse");
  assert.deepEqual(terse().actions, ["search", "search:short"]);
  assert.deepEqual(terse("search").actions, ["home", "next", "1:fair", "2:dear"]);
  assert.equal(terse("search", "2:dear").observation, "lacks");
  assert.deepEqual(terse("search", "2:dear", "back").actions.slice(2), ["1:fair", "2:seen"]);
  assert.equal(terse("search", "1:fair").observation, "offers");
  assert.deepEqual(terse("search", "1:fair", "option1:named").actions.slice(6), [
    ...["option1:other 1", "option1:chosen", "option2:named", "option2:other 1"],
  ]);
  assert.equal(terse("search", "1:fair", "option1:named", "buy").observation, "close");
  const [shown] = shop.demonstrate!({ instance: 1, random: new RandomStream(0), text: "terse" });
  assert.deepEqual(shown, ["search", "1:fair", "option1:named", "option2:named", "buy"]);
  assert.equal(terse(...shown).observation, "right");
});

Deno.test("with the original view, the built-in model reads webshop's own pages", async () => {
  using folder = shopFolder();
  const env = await webshop({ data: folder.catalogue, view: "original" });
  const actions = env.demonstrate!({ instance: 1, random: new RandomStream(0), text: "terse" });
  assert.deepEqual(
    after(env, 1, actions.slice(0, 2), "terse"),
    after(shop, 1, actions.slice(0, 2), "full"),
  );
  assert.ok(after(env, 1, actions, "terse").won);
});

Deno.test("webshop's terse text is blind to which product and attributes the goal hides", async () => {
  const twin = { ...PRODUCTS[0], asin: "MUG0000003" }, products = [twin, ...PRODUCTS];
  const hidden = { ...ATTRIBUTES.MUG0000001, instruction_attributes: ["enamel", "unheard of"] };
  const envs = [await open({}, products), await open({}, products, { [twin.asin]: hidden })];
  const known = new Set([...shop.vocabulary!()].flatMap((text) => text.split(" ")));
  await fc.assert(
    fc.property(fc.nat(3), fc.array(fc.nat(), { minLength: 30 }), (instance, picks) => {
      const [first, second] = envs.map((env) => begin(env, instance, "terse"));
      let action = "";
      for (const pick of picks) {
        const a = first.next(action), b = second.next(action);
        if (a.done) return assert.ok(b.done);
        assert.deepEqual(a.value, b.value);
        const { observation, actions } = a.value;
        assert.ok(`${observation} ${actions.join(" ")}`.match(/\S+/g)!.every((w) => known.has(w)));
        action = actions[pick % actions.length];
      }
    }),
    { seed: 1 },
  );
});

Deno.test("webshop splits and stems words as Lucene does", () => {
  assert.equal(
    termsOf("The Men's T-Shirts: 1,000.5oz, U.S.A. size:large ★ 中文 running!").join(" "),
    "men t shirt 1,000.5oz u.s.a size:larg ★ 中 文 run",
  );
  assert.deepEqual([0, 39, 40, 41, 57, 159].map(storedLength), [0, 39, 40, 40, 56, 152]);
});

Deno.test("webshop's index ranks as BM25 written out does", async () => {
  const text = fc.array(fc.constantFrom("red", "mug", "tea", "pot", "lid"), {
    maxLength: 70,
    size: "max",
  });
  await fc.assert(
    fc.property(fc.array(text, { minLength: 1 }), text, (texts, query) => {
      const average = texts.flat().length / texts.length;
      const scores = texts.map((words) =>
        query.reduce((total, word) => {
          const df = texts.filter((other) => other.includes(word)).length;
          const tf = words.filter((other) => other === word).length;
          const damping = 0.9 * (0.6 + 0.4 * storedLength(words.length) / (average || 1));
          return total + Math.log(1 + (texts.length - df + 0.5) / (df + 0.5)) * tf / (tf + damping);
        }, 0)
      );
      const found = new SearchIndex(texts.map((words) => words.join(" "))).search(
        query.join(" "),
        4,
      );
      const best = scores.filter((score) => score > 0).sort((a, b) => b - a).slice(0, 4);
      assert.equal(new Set(found).size, best.length);
      found.forEach((at, rank) => assert.ok(Math.abs(scores[at] / best[rank] - 1) < 1e-5));
    }),
    { seed: 2 },
  );
});
