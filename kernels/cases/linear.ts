/** Cases for the fused linear layer. */

import type { WeightFormat } from "../backend.ts";
import type { RandomStream } from "../random.ts";
import { type ArgsOf, type Case, defineCase, noise, stored, unwritten } from "./case.ts";

export interface LinearShape {
  rows: number;
  inputs: number;
  sections: readonly number[];
  format: WeightFormat;
  /** The adapter's rank, if there is an adapter. */
  rank?: number;
  bias?: boolean;
  residual?: "apart" | "y";
  /** There is no `low`, as in sampling. With `normed`, `x` is read through a norm. */
  sampling?: "plain" | "normed";
  /** Activations that overflow f16, against weights that are subnormal in it. */
  extreme?: boolean;
}

function linearArgs(random: RandomStream, shape: LinearShape): ArgsOf<"linear"> {
  const { rows, inputs, sections, format, rank, residual, sampling } = shape;
  const outputs = sections.reduce((a, b) => a + b);
  const [large, small] = shape.extreme ? [1e5, 5e-5] : [1, inputs ** -0.5];
  const y = residual === "y" ? noise(random, rows * outputs) : unwritten(rows * outputs);
  const adapter = rank && {
    a: noise(random, sections.length * rank * inputs, small),
    b: noise(random, outputs * rank, rank ** -0.5),
  };
  // The epsilon is far above a model's, so that leaving it out would show.
  const norm = sampling === "normed" && { gain: noise(random, inputs, 2), epsilon: 0.01 };
  return {
    ...{ rows, inputs, sections, format, y },
    x: noise(random, rows * inputs, large),
    weight: stored(noise(random, outputs * inputs, small), format),
    ...(adapter ? { ...adapter, lora: { ...adapter, rank, scale: 1.5 } } : {}),
    ...(rank && !sampling ? { low: unwritten(rows * sections.length * rank) } : {}),
    ...(norm ? { gain: norm.gain, norm } : {}),
    ...(shape.bias ? { bias: noise(random, outputs) } : {}),
    ...(residual ? { residual: residual === "y" ? y : noise(random, y.length) } : {}),
  };
}

export function linearCase(shape: LinearShape): Case {
  return defineCase("linear", shape, (random) => linearArgs(random, shape));
}

/** A bias and an adapter always get their gradients. Only f32 weights can be `trained`. */
export function linearBackwardCase(
  shape: LinearShape & { sampling?: "plain"; trained?: boolean; withoutDx?: boolean },
): Case {
  return defineCase("linearBackward", shape, (random) => {
    const forward = linearArgs(random, shape), { x, y, weight, bias, lora } = forward;
    const like = ({ length }: { length: number }): Float32Array => noise(random, length);
    return {
      ...forward,
      dy: noise(random, y.length, shape.extreme ? 1e5 : 1),
      ...(shape.withoutDx ? {} : { dx: unwritten(x.length) }),
      ...(shape.trained ? { dWeight: like(weight) } : {}),
      ...(bias ? { dBias: like(bias) } : {}),
      ...(lora ? { da: like(lora.a), db: like(lora.b) } : {}),
    };
  });
}

/** A case whose linear layer gets only activations that bf16 holds, so that rounding changes none. */
export function withBf16Activations(testCase: Case): Case {
  if (!testCase.kernel.startsWith("linear")) return testCase;
  const build = (): object => {
    const args = testCase.build() as { x: Float32Array; dy?: Float32Array };
    for (const { buffer } of args.dy ? [args.x, args.dy] : [args.x]) {
      new Uint32Array(buffer).forEach((bits, i, words) => words[i] = bits & 0xffff0000);
    }
    return args;
  };
  return { ...testCase, build };
}
