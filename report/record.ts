/** Reads what a report shows from a run folder. The run may be unfinished, or still training. */

import { basename, join } from "node:path";
import { z } from "npm:zod@4.6.7";
import { concealUrlsIn } from "../envs/registry.ts";
import { type Config, fields } from "../trainers/config/schema.ts";
import type { Evaluation } from "../trainers/evaluate.ts";
import { comparableAttempts, hasEarlyEnds, type Results } from "../trainers/metrics/statistics.ts";
import { type Fingerprint, RunFolder } from "../trainers/run/folder.ts";
import { readStages, type SavedStage } from "../trainers/run/stages.ts";
import { exists, readBytes, readUtf8 } from "../util/fs.ts";
import { parseJson } from "../util/schema.ts";

const MAX_METRICS_BYTES = 2 ** 28;
const MAX_TRANSCRIPTS = 8;

const numbers = z.array(z.number());
const numbersOrNulls = z.array(z.number().nullable());
const interval = z.tuple([z.number(), z.number()]);

const savedResults = z.object({
  instances: z.number(),
  success: numbers.min(1),
  undefeated: numbers,
  played: numbers,
  reward: numbersOrNulls,
  latestReward: numbers.optional(),
  draws: numbersOrNulls,
  losses: numbersOrNulls,
  intervals: z.object({
    success: z.array(interval),
    undefeated: z.array(interval),
    reward: z.array(interval.nullable()),
    latestReward: z.array(interval.nullable()).optional(),
  }),
});

/**
 * An earlier release saved no `latestReward`. It then has only the attempts that all rollouts
 * played.
 */
function fillLatestReward<T extends z.output<typeof savedResults>>(saved: T): T & Results {
  const { reward, intervals } = saved, endsEarly = hasEarlyEnds(saved);
  return {
    ...saved,
    latestReward: saved.latestReward ?? comparableAttempts(reward, endsEarly).map(Number),
    intervals: { latestReward: comparableAttempts(intervals.reward, endsEarly), ...intervals },
  };
}

const resultsSchema = savedResults.transform(fillLatestReward);

const gain = z.object({ mean: z.number(), interval: interval.nullable() });

/** The fields that a run folder of format 1 lacks. */
type Baselines = "chance" | "warmStart" | "gains" | "replies";

/** An evaluation that was just made, or read from a run folder. */
export type SavedEvaluation = Omit<Evaluation, Baselines> & Partial<Pick<Evaluation, Baselines>>;

const evaluationSchema: z.ZodType<SavedEvaluation> = savedResults.extend({
  env: z.string(),
  iteration: z.number().nullable().default(null),
  warnings: z.array(z.string()).default([]),
  seats: z.array(fields.seat),
  control: resultsSchema,
  replies: z.record(z.enum(["total", "cutOff", "untagged", "illegal"]), z.number()).optional(),
  chance: resultsSchema.optional(),
  warmStart: resultsSchema.nullish(),
  gains: z.object({
    overChance: gain,
    overControl: gain.nullable(),
    overWarmStart: gain.nullable(),
  })
    .optional(),
  opponents: z.record(z.string(), resultsSchema),
  ceiling: z.object({
    success: numbers,
    reward: numbers,
    memorylessReward: z.number(),
    winnable: z.number(),
    estimated: z.boolean(),
  }).partial().nullable(),
  exploitability: z.number().nullable(),
  demonstrations: z.string().nullable().default(null),
  unknownWords: z.number().default(0),
  truncations: z.number().default(0),
  transcript: z.string(),
}).transform(fillLatestReward);

/** JSON writes a number that is not finite as null, and older runs lack some measures. */
const measure = z.number().nullish();

const trainingResults = z.object({
  success: numbers,
  reward: numbersOrNulls,
  latestReward: numbersOrNulls.optional(),
});

const iterationSchema = trainingResults.extend({
  iteration: z.number(),
  opponents: z.record(z.string(), trainingResults).default({}),
  loss: measure,
  gradNorm: measure,
  entropy: measure,
  approxKl: measure,
  kl: measure,
  clipFraction: measure,
  invalid: measure,
  signal: measure,
  tokens: measure,
  seconds: measure,
});

export type Iteration = z.output<typeof iterationSchema>;

export interface Sample {
  iteration: number;
  transcript: string;
}

export interface RunRecord {
  name: string;
  /** What a comparison calls its pool. Default: what sets it apart from the others. */
  label?: string;
  folder: RunFolder;
  config: Config;
  /** Hashes of its environment and its code, as far as it saved any. */
  fingerprint: Fingerprint;
  /** The parts that it trained with another length, rate or entropy than `config` has. */
  stages: SavedStage[];
  iterations: Iteration[];
  /** Absent until the run has finished. */
  evaluation?: SavedEvaluation;
  samples: Sample[];
}

export async function readRecord(run: string): Promise<RunRecord> {
  const folder = new RunFolder(run);
  const { config } = await folder.readConfig();
  const closing = folder.file("evaluation.json");
  return {
    name: basename(folder.path),
    folder,
    config,
    fingerprint: (await folder.readFingerprints()).run ?? {},
    stages: await readStages(folder),
    iterations: await readIterations(folder.file("metrics.jsonl"), config),
    evaluation: await exists(closing)
      ? parseJson(evaluationSchema, concealUrlsIn(await readUtf8(closing)), closing)
      : undefined,
    samples: await readSamples(folder.file("transcripts")),
  };
}

async function readIterations(path: string, { stopOnWin }: Config): Promise<Iteration[]> {
  if (!await exists(path)) return [];
  const text = concealUrlsIn(new TextDecoder().decode(await readBytes(path, MAX_METRICS_BYTES)));
  // Whatever follows the last newline is still being written, or was cut off by a crash.
  const iterations = text.split("\n").slice(0, -1).flatMap((line, index) =>
    line.trim() === "" ? [] : parseJson(iterationSchema, line, `${path}, line ${index + 1}`)
  );
  // The setting decides, and not `played`: the iterations with no early win are the worst ones.
  for (const results of iterations.flatMap((line) => [line, ...Object.values(line.opponents)])) {
    results.latestReward ??= comparableAttempts(results.reward, stopOnWin);
  }
  return iterations;
}

/** A few transcripts, spread evenly over the training and ending with the latest. */
async function readSamples(folder: string): Promise<Sample[]> {
  if (!await exists(folder)) return [];
  const iterations = (await Array.fromAsync(Deno.readDir(folder)))
    .flatMap(({ name }) => /^iteration-([1-9]\d*)\.txt$/.exec(name)?.[1] ?? [])
    .map(Number).sort((a, b) => b - a);
  const stride = Math.ceil(iterations.length / MAX_TRANSCRIPTS);
  const chosen = iterations.filter((_, index) => index % stride === 0).reverse();
  return await Promise.all(chosen.map(async (iteration) => ({
    iteration,
    transcript: concealUrlsIn(await readUtf8(join(folder, `iteration-${iteration}.txt`))),
  })));
}
