/**
 * Generates a catalogue, then loads and searches it in a process of its own.
 *
 *     deno run -A bench/figures/webshop.ts [PRODUCTS]
 *
 * Records are about as long as the real ones, and their words follow Zipf's law.
 */

import { join } from "node:path";
import process from "node:process";
import type { Turn } from "../../envs/environment.ts";
import { webshop } from "../../envs/webshop/mod.ts";
import { RandomStream } from "../../kernels/random.ts";

const VOCABULARY = 300_000, SEARCHES = 1000, QUERY_WORDS = 20;
const SYLLABLES = [..."bcdfghklmnprstvz"].flatMap((first) => [..."aeiou"].map((v) => first + v));
const random = new RandomStream(0);

function spell(rank: number): string {
  const { length } = SYLLABLES;
  return rank === 0 ? "s" : SYLLABLES[rank % length] + spell(Math.floor(rank / length));
}
const spelled: string[] = Array(VOCABULARY);

function words(count: number): string {
  const picks: string[] = [];
  while (picks.length < count) {
    const rank = Math.floor(Math.exp(Math.log(VOCABULARY) * random.float()));
    picks.push(spelled[rank] ??= spell(rank));
  }
  return picks.join(" ");
}

function product(asin: string): object {
  const image = (): string => `https://example.com/images/${asin}/${random.int(1e9)}.jpg`;
  const values = (): object[] =>
    Array.from({ length: 1 + random.int(8) }, () => ({ value: words(2), image: image() }));
  return {
    asin,
    name: words(22),
    full_description: `★ ${words(random.int(300))}`,
    small_description: Array.from({ length: 5 }, () => words(30)),
    pricing: `$${(200 * random.float()).toFixed(2)}`,
    images: Array.from({ length: 7 }, image),
    customization_options: random.int(2) ? { Color: values(), Size: values() } : "",
    category: words(1),
    query: words(2),
    product_category: [words(2), words(2), words(2)].join(" › "),
  };
}

async function writeEach(
  path: string,
  [open, close]: string,
  count: number,
  entry: (asin: string) => string,
): Promise<void> {
  function* pieces(): Generator<Uint8Array> {
    for (let at = 0; at < count; at++) {
      const text = entry(`B${String(at).padStart(9, "0")}`);
      yield new TextEncoder().encode(
        (at === 0 ? open : ",") + text + (at < count - 1 ? "" : close),
      );
    }
  }
  await Deno.writeFile(path, ReadableStream.from(pieces()));
}

async function generateAndMeasure(count: number): Promise<void> {
  const folder = await Deno.makeTempDir(), catalogue = join(folder, "items_shuffle.json");
  try {
    await writeEach(catalogue, "[]", count, (asin) => JSON.stringify(product(asin)));
    await writeEach(join(folder, "items_ins_v2.json"), "{}", count, (asin) => {
      const attributes = [words(2), words(2)], instruction = `Find me ${words(8)}`;
      return `"${asin}":${
        JSON.stringify({ attributes, instruction, instruction_attributes: attributes })
      }`;
    });
    console.log(`${count} products, ${((await Deno.stat(catalogue)).size / 1e6).toFixed(0)} MB`);
    const args = ["run", "-A", import.meta.url, "measure", folder];
    Deno.exitCode = (await new Deno.Command(Deno.execPath(), { args }).spawn().status).code;
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
}

function cpuSeconds(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

async function measure(data: string): Promise<void> {
  const start = performance.now(), cpuAtStart = cpuSeconds();
  const env = await webshop({ data });
  const wall = (performance.now() - start) / 1000, cpuAtLoad = cpuSeconds();
  console.log(
    `load and index: ${wall.toFixed(1)} s (${(cpuAtLoad - cpuAtStart).toFixed(1)} s of CPU)`,
  );

  const opponent = (): Promise<string> => Promise.reject(new Error("no opponent"));
  const visit = env.play({
    instance: 0,
    attempt: 1,
    random,
    dice: random,
    text: "full",
    seat: "first",
    opponent,
  });
  await visit.next();
  const times = new Float64Array(SEARCHES);
  for (let at = 0; at < SEARCHES; at++) {
    const action = `search[${words(QUERY_WORDS)}]`, before = performance.now();
    const { observation } = (await visit.next(action)).value as Turn;
    times[at] = performance.now() - before;
    if (observation.includes("Total results: 0")) throw new Error(`${action} found nothing`);
  }
  const [median, slow] = [0.5, 0.99].map((share) => times.sort()[share * SEARCHES].toFixed(1));
  const cpu = (1000 * (cpuSeconds() - cpuAtLoad) / SEARCHES).toFixed(1);
  console.log(
    `search of ${QUERY_WORDS} words: median ${median} ms, 99th percentile ${slow} ms (mean ${cpu} ms of CPU)`,
  );
  console.log(`peak memory: ${(process.resourceUsage().maxRSS * 1024 / 1e6).toFixed(0)} MB`);
}

const [first = "100000", folder] = Deno.args;
await (first === "measure" ? measure(folder) : generateAndMeasure(Number(first)));
