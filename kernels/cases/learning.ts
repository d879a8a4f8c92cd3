/** Cases for the kernels of the learning loop: sampling, advantages, the loss and the optimizer. */

import type { PolicyLoss } from "../backend.ts";
import type { RandomStream } from "../random.ts";
import {
  type ArgsOf,
  type Case,
  cumulativeStarts,
  defineCase,
  integers,
  noise,
  unwritten,
} from "./case.ts";

interface PolicyShape {
  rows: number;
  columns: number;
  temperature: number;
  /** Rows allow every column, or take turns: a random subset, one column, every column. */
  allow: "all" | "mixed";
}

function allowedLists(random: RandomStream, { rows, columns, allow }: PolicyShape): number[][] {
  return Array.from({ length: rows }, (_, row) => {
    if (allow === "all" || row % 3 === 2) return [];
    if (row % 3 === 1) return [random.int(columns)];
    return [...Array(columns).keys()].filter(() => random.float() < 0.4);
  });
}

function policyArgs(
  random: RandomStream,
  shape: PolicyShape,
  lists: number[][],
): Pick<ArgsOf<"sample">, "logits" | "allowed" | "allowedStarts"> {
  const logits = noise(random, shape.rows * shape.columns, 4);
  // The first row overflows a softmax that does not subtract its maximum.
  for (let column = 0; column < shape.columns; column++) logits[column] += 90;
  const allowedStarts = cumulativeStarts(lists.map((list) => list.length));
  return { logits, allowed: Uint32Array.from(lists.flat()), allowedStarts };
}

export function policyLossCase(shape: PolicyShape & Pick<PolicyLoss, "objective">): Case {
  const { rows, columns } = shape;
  return defineCase("policyLoss", shape, (random) => {
    const lists = allowedLists(random, shape);
    // The log-probabilities are spread widely, so that rows fall on each side of every clip.
    const targets = lists.flatMap((list) => {
      const likely = -Math.log(list.length || columns) - 1;
      return [
        random.normal(),
        likely + random.normal(),
        likely + 2 * random.normal(),
        random.float(),
        random.float() / 2,
      ];
    });
    return {
      ...shape,
      ...policyArgs(random, shape, lists),
      chosen: integers(
        rows,
        (row) => lists[row].length ? random.pick(lists[row]) : random.int(columns),
      ),
      targets: Float32Array.from(targets),
      stats: unwritten(rows * 4),
      clip: 0.2,
      clipHigh: 0.28,
      dualClip: 3,
      scale: 0.75,
    };
  });
}

export function sampleCase(shape: PolicyShape & { topK: number; topP: number }): Case {
  return defineCase("sample", shape, (random) => ({
    ...shape,
    ...policyArgs(random, shape, allowedLists(random, shape)),
    draws: integers(shape.rows * 2, () => random.int(2 ** 32)),
    chosen: integers(shape.rows, () => shape.columns),
    logProbs: unwritten(shape.rows),
  }));
}

/** The first group has `groupSize` rows, the second none and the others anything between. */
export function advantagesCase(
  shape: { groups: number; groupSize: number; standardize: boolean },
): Case {
  const { groups, groupSize } = shape;
  return defineCase("advantages", shape, (random) => {
    const sizes = Array.from(
      { length: groups },
      (_, g) => [groupSize, 0][g] ?? random.int(groupSize + 1),
    );
    const groupStarts = cumulativeStarts(sizes);
    const rows = groupStarts[groups];
    return {
      ...shape,
      values: Float32Array.from({ length: rows * 2 }, () => random.pick([-1, 0, 0.35, 10])),
      keys: integers(rows * 2, (i) => random.int(i % 2 ? 7 : 2)),
      groupStarts,
      out: unwritten(rows * 3),
      stepWeight: 0.7,
    };
  });
}

export function adamWCase(
  shape: { length: number; step: number; maxNorm: number },
): Case<ArgsOf<"adamW">> {
  const { length, step } = shape;
  const momentSpread = step === 1 ? 0 : 1;
  return defineCase("adamW", shape, (random) => ({
    ...shape,
    weights: noise(random, length),
    gradients: noise(random, length, 3),
    mean: noise(random, length, momentSpread),
    variance: noise(random, length, momentSpread).map(Math.abs),
    norm: unwritten(1),
    // These are far above a run's settings, so that a mistake in any term would show.
    learningRate: 0.1,
    beta1: 0.9,
    beta2: 0.99,
    epsilon: 0.01,
    weightDecay: 0.2,
  }));
}
