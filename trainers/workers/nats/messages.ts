/** Everything that travels between a learner and its workers, with its limits. */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../../../util/errors.ts";
import { sha256 } from "../../../util/hash.ts";
import { parseJson } from "../../../util/schema.ts";
import { configSchema } from "../../config/schema.ts";

/** Raise it with any change here, to the order of the flat weights, or to what a job computes. */
export const VERSION = 2;

export const MAX_JSON_BYTES = 2 ** 28;
export const MAX_REASON_LENGTH = 2000;
const MAX_FILE_BYTES = 2 ** 37;
const MAX_WEIGHTS_BYTES = 2 ** 32;

const count = z.int().nonnegative();
const hash = z.string().regex(/^[0-9a-f]{64}$/);
const label = z.string().min(1).max(1000);

/** Bytes in the object store, by their SHA-256. */
export interface Content {
  hash: string;
  size: number;
}

const content = (maxBytes: number): z.ZodType<Content> =>
  z.strictObject({ hash, size: count.max(maxBytes) });

/** A run's queue points to its manifest with this. */
export const manifestRefSchema = content(MAX_JSON_BYTES);

/** All that a worker must know of a run. It holds no path or address. */
export const manifestSchema = z.strictObject({
  version: z.literal(VERSION, "the learner and the worker are of different releases"),
  config: configSchema,
  /** Whether the learner was given data. Each worker has its own copy. */
  hasData: z.boolean(),
  /** The fingerprints are those of run/fingerprint.ts. */
  fingerprint: z.strictObject({ rules: hash, play: hash.nullable() }),
  opponents: z.array(z.strictObject({ name: label, fingerprint: hash.nullable() })).max(1024),
  files: z.array(z.strictObject({
    name: z.string().max(200).regex(/^\w[\w.-]*\.(json|jinja|safetensors)$/),
    content: content(MAX_FILE_BYTES),
  })).max(1024),
});

/** One task for any worker. Its parts are blobs, which payloads.ts reads and writes. */
const jobSchema = z.strictObject({
  /** The hash of the run's manifest. */
  manifest: hash,
  /** The iteration counts from 1, and its batches and their shards from 0. */
  iteration: count,
  batch: count,
  shard: count,
  task: content(MAX_JSON_BYTES),
  weights: content(MAX_WEIGHTS_BYTES),
  snapshots: z.array(z.strictObject({ name: label, adapter: content(MAX_WEIGHTS_BYTES) })).max(64),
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

/** The jobs of the run with this manifest, whose trained weights have this size. */
export function jobSchemaFor(manifestHash: string, weightsBytes: number): z.ZodType<Job> {
  return jobSchema
    .refine(({ manifest }) => manifest === manifestHash, "it is of another learner")
    .refine(
      ({ weights, snapshots }) =>
        weights.size === weightsBytes &&
        snapshots.every(({ adapter }) => adapter.size <= weightsBytes),
      "its weights do not fit the run's model",
    );
}

export function hashContent(bytes: Uint8Array): Content {
  return { hash: sha256([bytes]), size: bytes.length };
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
