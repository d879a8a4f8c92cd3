/** Files that are damaged or past a limit are refused by name, before much is made of them. */

import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import * as fc from "npm:fast-check@5.0.1";
import { z } from "npm:zod@4.6.7";
import { readConfigFile } from "../../cli/config/config_file.ts";
import { assign } from "../../cli/config/settings.ts";
import { Collection } from "../../envs/sokoban/collection.ts";
import { readHeader } from "../../models/hf/safetensors.ts";
import { configSchema } from "../../trainers/config/schema.ts";
import { readCheckpoint, writeCheckpoint } from "../../trainers/run/checkpoint_file.ts";
import { InputError } from "../../util/errors.ts";
import { MAX_TEXT_BYTES } from "../../util/fs.ts";
import { MAX_NESTING, parseJson, validate } from "../../util/schema.ts";
import { assertRefused, temporaryFolder } from "../support/folders.ts";

const isRefusal = (error: unknown, source: string) =>
  error instanceof InputError && error.message.includes(source);

function withHeader(header: string) {
  return new Blob([BigUint64Array.of(BigInt(header.length)), header]);
}

Deno.test("an oversized header, config or level file is refused with its limit", async () => {
  using folder = temporaryFolder();
  const level = "#####\n#@$.#\n#####\n\n";
  const cases: [(path: string) => Promise<unknown>, Blob | string, RegExp][] = [
    [readHeader, withHeader(" ".repeat(MAX_TEXT_BYTES)), /header of \d+ bytes.*limit is 16777216/],
    [readHeader, withHeader(`{${'"a":0,'.repeat(2 ** 18 + 1)}`), /limit of 262144 keys/],
    // It is not valid JSON either, which only a parser would have found.
    [readHeader, withHeader("[".repeat(2 ** 20)), /nested more than 32 deep/],
    [readConfigFile, "#".repeat(2 ** 20 + 1), /limit is 1048576/],
    [Collection.load, "#\n".repeat(2 ** 21), /more than 2097152 lines/],
    [Collection.load, `${level.repeat(10_001)}#####\n#@$`, /line 40006: the walls do not enclose/],
  ];
  for (const [read, content, cause] of cases) {
    await Deno.writeFile(folder.file("given"), await new Blob([content]).bytes());
    await assertRefused(read(folder.file("given")), new RegExp(`given.*${cause.source}`));
  }
});

Deno.test("a file with no end is refused", { ignore: Deno.build.os === "windows" }, async () => {
  await assertRefused(readConfigFile("/dev/zero"), /zero: it goes on past the limit of 1048576/);
});

Deno.test("an error does not repeat thousands of unknown keys", () => {
  const settings = Object.fromEntries(Array.from({ length: 5000 }, (_, key) => [`k${key}`, 1]));
  assert.throws(
    () => validate(configSchema, settings, "bad"),
    ({ message }: Error) => message.includes('"k0"') && message.length < 2000,
  );
});

Deno.test("JSON is refused exactly when it is nested too deeply, whatever its strings hold", () => {
  const text = fc.string({ unit: fc.constantFrom(...'[]{}":\\a') });
  const layers = fc.array(fc.tuple(fc.boolean(), text), { minLength: 28, maxLength: 37 });
  fc.assert(
    fc.property(layers, (layers) => {
      const value = layers.reduce<unknown>(
        (inner, [isList, text]) => isList ? [text, inner] : { [text]: inner },
        0,
      );
      const parse = () => parseJson(z.unknown(), JSON.stringify(value), "it");
      if (layers.length > MAX_NESTING) assert.throws(parse, /it is nested more than 32/);
      else assert.deepEqual(parse(), value);
    }),
    { seed: 1, numRuns: 300 },
  );
});

Deno.test("a config that is cut or garbled gives settings or a refusal by name", async () => {
  using folder = temporaryFolder();
  const files = {
    "a.toml": `model = "a/b"\nseats = ["first"]\nopponents = { "run:x" = 1 }\n[env]\ndata = "d"\n`,
    "a.json": `{"env":{"name":"a.ts","data":"d"},"evaluation":{"opponent":"b.ts"},"seed":1} // c`,
  };
  const noise = fc.string({ unit: fc.constantFrom(...'[]{}"=:,.\\/#\n\0 1a'), maxLength: 3 });
  const edits = fc.tuple(fc.constantFrom(...Object.entries(files)), fc.nat(), fc.nat(100), noise);
  await fc.assert(
    fc.asyncProperty(edits, async ([[name, text], at, lost, noise]) => {
      const path = folder.file(name);
      await Deno.writeTextFile(path, [...text].toSpliced(at % text.length, lost, noise).join(""));
      await readConfigFile(path).catch((error) => assert.ok(isRefusal(error, path), error));
    }),
    { seed: 1, numRuns: 500 },
  );
});

Deno.test("--set gives back any JSON value, and refuses other text only by name", () => {
  fc.assert(
    fc.property(fc.jsonValue({ maxDepth: 3 }), (value) => {
      const json = JSON.stringify(value);
      assert.equal(JSON.stringify(assign({}, `env.a=${json}`)), `{"env":{"a":${json}}}`);
    }),
    { seed: 1 },
  );
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(...`[]{}"'=:,.\\\n 1a`) }), (text) => {
      try {
        assign({}, `a${text}`);
      } catch (error) {
        assert.ok(isRefusal(error, "--set"), error as Error);
      }
    }),
    { seed: 1, numRuns: 2000 },
  );
});

Deno.test("no flipped bit of a checkpoint changes what is read from it", async () => {
  using folder = temporaryFolder();
  const path = folder.file("latest");
  const tensors = (seed: number) =>
    new Map([["w", { shape: [2], data: Float32Array.of(seed, seed / 3) }]]);
  const checkpoint = {
    iteration: 12,
    adapter: tensors(1),
    optimizer: { steps: 24, mean: tensors(2), variance: tensors(3) },
    league: {
      snapshots: new Map([["old", tensors(4)]]),
      winRates: new Map([["old", 0.25]]),
    },
    score: 0.5,
  };
  await writeCheckpoint(path, checkpoint);
  const bytes = await Deno.readFile(path);
  const read = () => readCheckpoint(path, new Map([["w", [2]]]));
  assert.deepEqual(await read(), checkpoint);
  for (let at = 0; at < bytes.length; at++) {
    await Deno.writeFile(path, bytes.with(at, bytes[at] ^ 1 << at % 3));
    const result = await read().catch((error) => error);
    assert.ok(isRefusal(result, path) || isDeepStrictEqual(result, checkpoint), `byte ${at}`);
  }
});
