/** Tasks, results and snapshots as the blobs of a job. Whatever is decoded is checked first. */

import { Buffer } from "node:buffer";
import { z } from "npm:zod@4.6.7";
import { elementCount, type Shapes, type Tensors } from "../../../models/parameters.ts";
import { configSchema, fields } from "../../config/schema.ts";
import { listReplies } from "../../rollout/batch.ts";
import type { RolloutTask, Task, TaskResult } from "../tasks.ts";
import { decode, encode } from "./messages.ts";

const count = z.int().nonnegative();
/** JSON has no NaN, and writes it as null. */
const real = z.number().nullable().transform((value) => value ?? NaN);
const decision = z.object({
  node: count,
  allowed: z.array(count).optional(),
  token: count,
  logProb: real,
});
const tree = z.object({ tokens: z.array(z.int()), parents: z.array(count) }).refine(
  ({ tokens, parents }) =>
    tokens.length === parents.length && parents.every((parent, node) => parent < (node || 1)),
  "it is not a tree",
);

const rolloutTask = z.object({
  kind: z.literal("rollOut"),
  specs: z.array(
    z.object({ instance: count, seat: fields.seat, key: count, opponent: z.string().optional() }),
  ),
  options: configSchema.extend({
    sampling: z.object({ temperature: real, topK: count, topP: real }),
  }),
});
const scoreTask = z.object({
  kind: z.literal("score"),
  tree,
  targets: z.array(
    decision.extend({
      advantage: real,
      referenceLogProb: real,
      entropyWeight: real,
      klWeight: real,
    }),
  ),
  objective: z.object({
    objective: z.enum(["likelihood", "clipped"]),
    temperature: real,
    clip: real,
    clipHigh: real,
    dualClip: real,
  }),
  pass: z.enum(["forward", "reference", "backward"]),
}).refine(
  ({ tree, targets }) => targets.every(({ node }) => node < tree.tokens.length),
  "a target is outside its tree",
);

const reply = z.object({
  text: z.string(),
  decisions: z.array(decision),
  valid: z.boolean(),
  fault: z.enum(["cutOff", "untagged", "illegal"]).optional(),
  freeTokens: count,
  written: z.string().optional(),
});
const turn = z.looseObject({
  observation: z.string(),
  actions: z.array(z.string()),
  task: z.string().optional(),
});
const attempt = z.object({
  reflection: reply.optional(),
  moves: z.array(reply.extend({ turn, anchor: z.string(), reward: z.number() })),
  outcome: z.object({
    observation: z.string(),
    reward: z.number(),
    won: z.boolean(),
    drawn: z.boolean(),
  }),
  reward: z.number(),
});
const rollout = z.object({
  attempts: z.array(attempt).min(1),
  unknownWords: count,
  truncations: count,
});
const score = z.object({ loss: real, logProb: real, entropy: real, kl: real });

/** `opponents` are the manifest's, which the task then names by number. Snapshots travel apart. */
export function encodeTask(task: Task, opponents: readonly string[]): Uint8Array {
  if (task.kind === "score") return encode(task);
  const specs = task.specs.map(({ opponent, ...spec }) => (
    {
      ...spec,
      opponent: opponents.includes(opponent!) ? `${opponents.indexOf(opponent!)}` : opponent,
    }
  ));
  return encode({ ...task, specs, snapshots: undefined });
}

export function decodeTask(bytes: Uint8Array, snapshots: RolloutTask["snapshots"]): Task {
  const task = decode(z.discriminatedUnion("kind", [rolloutTask, scoreTask]), bytes, "its task");
  return task.kind === "score" ? task : { ...task, snapshots };
}

/** A result is any gradient as f32, and then the rest as JSON. */
export function encodeResult(result: TaskResult): Uint8Array {
  const gradient = "gradient" in result && result.gradient || new Float32Array();
  return Buffer.concat([
    new Uint8Array(gradient.buffer),
    encode({ ...result, gradient: undefined }),
  ]);
}

/** `weights` is the length of the trained weights. */
export function decodeResult<T extends Task>(
  task: T,
  bytes: Uint8Array<ArrayBuffer>,
  weights: number,
): TaskResult<T> {
  const source = "a worker's result";
  if (task.kind === "rollOut") {
    const schema = z.object({ tree, rollouts: z.array(rollout).length(task.specs.length) }).refine(
      ({ tree, rollouts }) =>
        rollouts.flatMap(listReplies).every(({ decisions }) =>
          decisions.every(({ node }) => node < tree.tokens.length)
        ),
      "a decision is outside its tree",
    );
    return decode(schema, bytes, source) as TaskResult as TaskResult<T>;
  }
  const length = task.pass === "backward" ? weights : 0;
  const schema = z.object({ scores: z.array(score).length(task.targets.length) });
  const { scores } = decode(schema, bytes.subarray(4 * length), source);
  return {
    scores,
    gradient: length > 0 ? new Float32Array(bytes.buffer, 0, length) : undefined,
  } as TaskResult<T>;
}

/** A snapshot is its tensors as f32, in the order of `shapes`. */
export function encodeSnapshot(tensors: Tensors, shapes: Shapes): Uint8Array {
  return Buffer.concat(
    Array.from(shapes.keys(), (name) => new Uint8Array(tensors.get(name)!.data.slice().buffer)),
  );
}

export function decodeSnapshot({ buffer }: Uint8Array<ArrayBuffer>, shapes: Shapes): Tensors {
  let values = new Float32Array(buffer, 0, Math.floor(buffer.byteLength / 4));
  return new Map(Array.from(shapes, ([name, shape]) => {
    const data = values.subarray(0, elementCount(shape));
    values = values.subarray(data.length);
    return [name, { shape, data }];
  }));
}
