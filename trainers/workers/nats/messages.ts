/** Everything that travels between a learner and its workers, with its limits. */

import { createHash } from "node:crypto";
import { z } from "npm:zod@4.6.7";
import { InputError } from "../../../util/errors.ts";
import { MAX_TEXT_BYTES } from "../../../util/fs.ts";
import { parseJson } from "../../../util/schema.ts";
import { SUMMED } from "../../algorithm/update.ts";
import { configSchema } from "../../config/schema.ts";

/** Raise it with any change here, to the order of the flat weights, or to what a job computes. */
export const VERSION = 1;

export const MAX_JSON_BYTES = MAX_TEXT_BYTES;
export const MAX_REASON_LENGTH = 2000;
const MAX_FILE_BYTES = 2 ** 37;
const MAX_WEIGHTS_BYTES = 2 ** 32;

const count = z.int().nonnegative();
const hash = z.string().regex(/^[0-9a-f]{64}$/);
const label = z.string().min(1).max(1000);
/** JSON has no NaN, and writes it as null. */
const measure = z.number().nullable().transform((value) => value ?? NaN);

/** Bytes in the object store, by their SHA-256. */
export interface Content {
  hash: string;
  size: number;
}

const content = (maxBytes: number): z.ZodType<Content> =>
  z.strictObject({ hash, size: count.max(maxBytes) });

/** What a run's queue says of itself. */
export const manifestRefSchema = content(MAX_JSON_BYTES);

/** All that a worker must know of a run. It holds no path or address. */
export const manifestSchema = z.strictObject({
  version: z.literal(VERSION, "the learner and the worker are of different releases"),
  config: configSchema,
  /** Whether the learner was given data. Each worker has its own copy. */
  hasData: z.boolean(),
  /** The fingerprints are those of identity.ts. */
  fingerprint: z.strictObject({ rules: hash, play: hash.nullable() }),
  opponents: z.array(z.strictObject({ name: label, fingerprint: hash.nullable() })).max(1024),
  files: z.array(z.strictObject({
    name: z.string().max(200).regex(/^\w[\w.-]*\.(json|jinja|safetensors)$/),
    content: content(MAX_FILE_BYTES),
  })).max(1024),
});

const jobSchema = z.strictObject({
  brief: hash,
  /** How many iterations came before. */
  done: count,
  groups: z.array(count).min(1).max(4096),
  /** The weights that the iteration began with, and those at which the gradient is taken. */
  sampling: content(MAX_WEIGHTS_BYTES),
  current: content(MAX_WEIGHTS_BYTES),
  /** The brief's opponents in order, and then the league's snapshots. */
  rivals: z.array(z.strictObject({
    name: label,
    weight: z.number().nonnegative(),
    snapshot: content(MAX_WEIGHTS_BYTES).optional(),
  })).max(1024 + 64),
});

/** A job's result is an object: the gradient sum as f32, and then this as JSON. */
export const tallySchema = z.strictObject({
  sums: z.record(z.enum(SUMMED), measure).refine(
    ({ decisions }) => Number.isInteger(decisions) && decisions >= 0,
    "decisions must be a count",
  ),
  tokens: count,
  /** Group 0's first rollout as text, if the job has that group. */
  sample: z.string().optional(),
  rollouts: z.array(z.strictObject({
    attempts: z.array(z.strictObject({
      reward: z.number(),
      outcome: z.strictObject({ won: z.boolean(), drawn: z.boolean() }),
    })).min(1).max(100),
    unknownWords: count,
    truncations: count,
    replies: count,
    invalid: count,
  })),
});

/** `job` is the hash of the job's message, and `name` that of the result's object. */
export const reportSchema = z.strictObject({
  job: hash,
  name: z.uuid(),
  result: content(MAX_WEIGHTS_BYTES),
});

/** A worker is loading the run or working on it, unless it says why it cannot. */
export const heartbeatSchema = z.strictObject({
  worker: label,
  refusal: z.string().max(MAX_REASON_LENGTH).optional(),
});

export type RunManifest = z.infer<typeof manifestSchema>;
export type Job = z.infer<typeof jobSchema>;
export type Report = z.infer<typeof reportSchema>;

export function weightsOf({ sampling, current, rivals }: Job): Content[] {
  return [sampling, current, ...rivals.flatMap(({ snapshot }) => snapshot ?? [])];
}

/** The jobs that make sense in a run whose trained weights have this size. */
export function jobSchemaFor(
  { config, opponents }: RunManifest,
  hash: string,
  weightsBytes: number,
): z.ZodType<Job> {
  return jobSchema
    .refine(({ brief }) => brief === hash, "it is of another learner")
    .refine(({ done }) => done < config.iterations, "the run has no such iteration")
    .refine(
      ({ groups }) => groups.every((group) => group < config.groups),
      "the run has no such group",
    )
    .refine(
      ({ rivals }) =>
        rivals.filter(({ snapshot }) => !snapshot).length === opponents.length &&
        rivals.slice(opponents.length).every(({ snapshot }) => snapshot),
      "its opponents are not the run's",
    )
    .refine(
      (job) => weightsOf(job).every(({ size }) => size === weightsBytes),
      "its weights do not fit the run's model",
    );
}

export function hashContent(bytes: Uint8Array): Content {
  return { hash: createHash("sha256").update(bytes).digest("hex"), size: bytes.length };
}

export function encode(message: unknown): Uint8Array {
  return new TextEncoder().encode(JSON.stringify(message));
}

export function decode<T>(schema: z.ZodType<T>, bytes: Uint8Array, source: string): T {
  if (bytes.length > MAX_JSON_BYTES) {
    throw new InputError(`${source} has ${bytes.length} bytes, and the limit is ${MAX_JSON_BYTES}`);
  }
  return parseJson(schema, new TextDecoder().decode(bytes), source);
}
