/**
 * Checks how time and memory scale, and exits with 1 if a bound is missed.
 *
 *     deno task bench:scaling [bar|threads|groups|context|iterations]…
 */

import { join } from "node:path";
import process from "node:process";
import { findAdapter, openBackend } from "../../kernels/open.ts";
import { Optimizer } from "../../models/optimizer.ts";
import { TokenTree } from "../../models/tree.ts";
import { configSchema } from "../../trainers/config/schema.ts";
import { train, type TrainOptions } from "../../trainers/train.ts";
import { median } from "../peers/race.ts";
import { stopwatch } from "../peers/subject.ts";
import { defaultTrainer } from "../support/default_trainer.ts";
import { failureOf } from "../support/ending.ts";
import { BUILT_IN, growBranches, randomDecoder, updateOn } from "../support/random_model.ts";
import { refuse } from "../support/refuse.ts";

const ROUNDS = 3;
const UNJUDGED = { evaluation: { instances: 1, checkpointInstances: 0, solve: false } };

/** What a run's own process saw. */
interface Trace {
  /** By iteration. */
  seconds: number[];
  resident: number[];
  peakResident: number;
}

async function trace(options: TrainOptions): Promise<Trace> {
  const seconds: number[] = [], resident: number[] = [];
  await train({
    ...options,
    onProgress(progress): void {
      if (progress.phase !== "train") return;
      seconds.push(progress.metrics.seconds);
      resident.push(Deno.memoryUsage().rss);
    },
  });
  return { seconds, resident, peakResident: process.resourceUsage().maxRSS * 1024 };
}

async function deno(...args: string[]): Promise<string> {
  const output = await new Deno.Command(Deno.execPath(), { args }).output();
  if (!output.success) throw failureOf(output);
  return new TextDecoder().decode(output.stdout);
}

let scratch: string, runs = 0, warmed: string | undefined;
const newRun = (): string => join(scratch, `${runs++}`);

async function traceApart(options: TrainOptions): Promise<Trace> {
  const all = JSON.stringify({ out: newRun(), backend: "cpu", ...UNJUDGED, ...options });
  return JSON.parse(await deno("run", "-A", import.meta.url, "--child", all));
}

/** A short warm start of tic-tac-toe, made once. */
async function warmModel(): Promise<string> {
  if (!warmed) {
    await traceApart({ out: warmed = newRun(), iterations: 0, builtin: { tokens: 1e5 } });
  }
  return join(warmed, "base");
}

async function backendNames(): Promise<("cpu" | "webgpu")[]> {
  if (await findAdapter()) return ["cpu", "webgpu"];
  console.log("No WebGPU adapter was found, so only the cpu backend is checked.");
  return ["cpu"];
}

function report(what: string, value: number, side: "least" | "most", bound: number): void {
  const holds = side === "least" ? value >= bound : value <= bound;
  console.log(
    `${what}: ${value.toPrecision(3)}, ${holds ? "meets" : "MISSES"} at ${side} ${bound}`,
  );
  if (!holds) Deno.exitCode = 1;
}

/** The median seconds of each of two sides, run in turn. */
async function inTurn(sides: number[], time: (side: number) => Promise<number>): Promise<number[]> {
  const seconds = sides.map((): number[] => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, side] of sides.entries()) seconds[index].push(await time(side));
  }
  return seconds.map(median);
}

const mb = (bytes: number): string => `${(bytes / 1e6).toFixed(1)} MB`;
const both = (seconds: number[]): string =>
  `${seconds.map((s) => s.toPrecision(3)).join(" and ")} s`;
/** V8 is still compiling in the first half. */
const settled = ({ seconds }: Trace): number => median(seconds.slice(seconds.length / 2));

async function bar(): Promise<void> {
  const out = newRun(), elapsed = stopwatch();
  await deno(
    "task",
    "train",
    "--backend",
    "cpu",
    "--set",
    "threads=2",
    "--seed",
    "101",
    "--out",
    out,
  );
  report("seconds of the default run", elapsed(), "most", 120);
  const { success } = JSON.parse(await Deno.readTextFile(join(out, "evaluation.json")));
  report("its success@3", success[2], "least", 0.85);
}

/**
 * Times the learner's own work in the default iteration, which no thread can share: all but the
 * tasks, and a copy of each task and result, which stands for their messages.
 */
async function threads(): Promise<void> {
  using backend = await openBackend({ backend: "cpu", threads: 1 });
  const { shards } = configSchema.parse({});
  let inTasks = 0;
  const trainer = await defaultTrainer(backend, (replica) => ({
    shardCount: () => shards,
    async *run(tasks): ReturnType<typeof replica.run<typeof tasks[number]>> {
      structuredClone(tasks);
      const elapsed = stopwatch(), results = await Array.fromAsync(replica.run(tasks));
      inTasks += elapsed();
      yield* structuredClone(results);
    },
    [Symbol.asyncDispose]: () => replica[Symbol.asyncDispose](),
  }));
  const timeIterations = async (): Promise<number> => {
    const elapsed = stopwatch();
    inTasks = 0;
    for (let iteration = 0; iteration < 50; iteration++) await trainer.iterate();
    return 1 - inTasks / elapsed();
  };
  // V8 is still compiling in the first of these.
  await timeIterations();
  const serial = await timeIterations();
  const limits = [2, 4, 8].map((cores) =>
    `${(1 / (serial + (1 - serial) / cores)).toFixed(1)} on ${cores}`
  );
  console.log(`serial share of a default iteration: ${(100 * serial).toFixed(1)}%`);
  console.log(`  With a shard for each core, that bounds the speed-up at ${limits.join(", ")}.`);
}

async function groups(): Promise<void> {
  const model = await warmModel(), memoryBudget = 0.6;
  let peak = 0;
  const [few, many] = await inTurn([16, 160], async (groups) => {
    const run = await traceApart({ model, groups, memoryBudget, iterations: groups > 16 ? 4 : 30 });
    peak = Math.max(peak, run.peakResident);
    return settled(run);
  });
  report(`time at ten times the groups (${both([few, many])})`, many / few, "most", 11);
  report("their peak memory in GB", peak / 1e9, "most", memoryBudget);
}

async function context(): Promise<void> {
  for (const name of await backendNames()) {
    const peaks = [];
    for (const opening of [400, 4000]) {
      using backend = await openBackend({ backend: name });
      const decoder = randomDecoder(backend, BUILT_IN, "f32"), tree = new TokenTree();
      const optimizer = new Optimizer(decoder.adapter!.weights);
      growBranches(tree, BUILT_IN, { opening, branches: 0, length: 0 });
      await backend.read([]);
      const weights = backend.usage.peakBytes;
      await updateOn(decoder, optimizer, tree);
      peaks.push(backend.usage.peakBytes - weights);
    }
    const what = `an update's arrays at ten times the context, ${name} (${
      peaks.map(mb).join(", ")
    })`;
    report(what, peaks[1] / peaks[0], "most", 10);
  }
}

/** Small enough for a software adapter. */
const TINY: TrainOptions = {
  env: "kuhn",
  groups: 2,
  groupSize: 4,
  attempts: 2,
  reflection: { maxTokens: 2 },
  update: { minibatches: 1 },
  builtin: { width: 16, layers: 1, heads: 2, kvHeads: 1, tokens: 5000 },
};

async function iterations(): Promise<void> {
  const runs = new Map<string, TrainOptions>();
  for (const backend of await backendNames()) runs.set(`tiny on ${backend}`, { ...TINY, backend });
  runs.set("the default run", {});
  for (const [name, options] of runs) {
    const { resident } = await traceApart({ ...options, iterations: 2000 });
    const [early, late] = [500, 1500].map((from) => median(resident.slice(from, from + 500)));
    const what = `memory in the last quarter of 2,000 iterations over the second, ${name}`;
    report(`${what} (${mb(early)}, ${mb(late)})`, late / early, "most", 1.05);
  }
}

/** The largest is last, as a child process starts with its parent's peak memory. */
const CHECKS = new Map(Object.entries(
  { bar, threads, groups, context, iterations },
));

if (Deno.args[0] === "--child") console.log(JSON.stringify(await trace(JSON.parse(Deno.args[1]))));
else if (Deno.args.every((name) => CHECKS.has(name))) {
  scratch = await Deno.makeTempDir({ prefix: "rematch-scaling-" });
  try {
    for (const [name, check] of CHECKS) {
      if (Deno.args.length === 0 || Deno.args.includes(name)) await check();
    }
  } finally {
    await Deno.remove(scratch, { recursive: true });
  }
} else refuse(`the checks are ${[...CHECKS.keys()].join(", ")}`);
