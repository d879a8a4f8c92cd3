/** MAGE's agent-specific advantage normalization, for users. */

import { z } from "npm:zod@4.6.7";
import { finiteF32, KernelCall } from "./call.ts";
import type { ComputeDevice } from "./device.ts";

/** One entry for each row: a move, a reflection or a whole episode. Rows may come in any order. */
export interface AdvantageInputs {
  /** The score of each row's episode. */
  scores: ArrayLike<number>;
  /** The agent that each row was played against. Default: the same for all. */
  opponents?: ArrayLike<string | number>;
  /** Each row's group, such as its task or prompt. Default: the same for all. */
  groups?: ArrayLike<string | number>;
  /** Each row's discounted return. With `anchors`, it adds GiGPO's step term. */
  returns?: ArrayLike<number>;
  /** The state in which each row acted. */
  anchors?: ArrayLike<string | number>;
  /** Multiplies the step term. Default 1. */
  stepWeight?: number;
  /** Divides each centred term by its sample standard deviation + 1e-6. Default false. */
  standardize?: boolean;
}

/** One entry for each row, in the order given. */
export interface NormalizedAdvantages {
  /** `episode + stepWeight · step` */
  advantages: Float32Array;
  /**
   * The score, less the mean of the rows with the same group and opponent. A lone row keeps its
   * score.
   */
  episode: Float32Array;
  /** The return, less the mean of the rows that also have the same anchor. */
  step: Float32Array;
}

/** An array or a typed array of `entry`. */
function column<T>(entry: z.ZodType<T>): z.ZodType<T[]> {
  const toArray = (value: unknown): unknown =>
    typeof value === "object" && value !== null && "length" in value
      ? Array.from(value as ArrayLike<unknown>)
      : value;
  return z.preprocess(toArray, z.array(entry));
}

const labels = column(z.union([z.string(), z.number()], "expected a string or a number"));

const inputsSchema = z.strictObject({
  scores: column(finiteF32),
  opponents: labels.optional(),
  groups: labels.optional(),
  returns: column(finiteF32).optional(),
  anchors: labels.optional(),
  stepWeight: finiteF32.default(1),
  standardize: z.boolean().default(false),
});

/** Gives each distinct label a number, for the kernel to compare. */
function numberLabels(names: readonly (string | number)[] = []): (row: number) => number {
  const numbers = new Map(names.map((name, row) => [name, row]));
  return (row) => numbers.get(names[row]) ?? 0;
}

/**
 * Computes MAGE's agent-specific advantages. A row is compared only with the rows of its group that
 * met the same opponent, so that a hard opponent does not make good play look bad. Rewards arise on
 * the host, so this kernel takes and returns ordinary arrays.
 *
 * @example
 * ```ts
 * import { normalizeAgentAdvantages, openDevice } from "../../mod.ts";
 *
 * using device = await openDevice();
 * const { advantages } = await normalizeAgentAdvantages(device, {
 *   scores: [9, 7, -1, -5],
 *   opponents: ["weak", "weak", "strong", "strong"],
 * });
 * console.log(advantages); // 1, -1, 2, -2
 * ```
 */
export async function normalizeAgentAdvantages(
  device: ComputeDevice,
  inputs: AdvantageInputs,
): Promise<NormalizedAdvantages> {
  const { order, written } = startKernel(device, inputs), [terms] = await written;
  const [episode, step, advantages] = [0, 1, 2].map((term) => {
    const values = new Float32Array(order.length);
    order.forEach((row, place) => values[row] = terms[3 * place + term]);
    return values;
  });
  return { advantages, episode, step };
}

/** Runs the kernel on the rows in `order`, in which each group is contiguous. */
function startKernel(
  device: ComputeDevice,
  inputs: AdvantageInputs,
): { order: number[]; written: Promise<Float32Array[]> } {
  const name = "normalizeAgentAdvantages";
  using call = new KernelCall(name, device);
  const { scores, stepWeight, standardize, ...columns } = call.validate(inputsSchema, inputs);
  for (const [key, { length } = scores] of Object.entries(columns)) {
    if (length === scores.length) continue;
    call.refuse(`${key} has ${length} entries, but scores has ${scores.length}`);
  }
  const { returns, anchors, opponents, groups } = columns;
  if (!returns !== !anchors) call.refuse("returns and anchors must be given together");

  const members = [...Map.groupBy(scores.keys(), (row) => groups?.[row]).values()];
  const order = members.flat(), groupStarts = [0];
  for (const { length } of members) groupStarts.push(groupStarts.at(-1)! + length);
  const opponent = numberLabels(opponents), anchor = numberLabels(anchors);
  const values = Float32Array.from(order.flatMap((row) => [scores[row], returns?.[row] ?? 0]));
  const out = call.allocate(3 * order.length);
  if (order.length > 0) {
    call.backend.advantages({
      values: call.upload(values),
      keys: call.indices(order.flatMap((row) => [opponent(row), anchor(row)])),
      groupStarts: call.indices(groupStarts),
      ...{ out, groups: members.length, stepWeight, standardize },
    });
  }
  return { order, written: call.device.readArrays(name, [out]) };
}
