/** Cases for the kernels that treat each row on its own: all but `linear` and attention. */

import type { Matmul, WeightFormat } from "../backend.ts";
import type { RandomStream } from "../random.ts";
import {
  type ArgsOf,
  type Case,
  cumulativeStarts,
  defineCase,
  integers,
  noise,
  stored,
  unwritten,
} from "./case.ts";

type GatherShape = { rows: number; width: number; tableRows: number; format?: WeightFormat };
type NormShape = { rows: number; width: number };

function gatherArgs(
  random: RandomStream,
  { rows, width, tableRows, format }: GatherShape,
): ArgsOf<"gather"> {
  const indices = integers(rows, () => random.int(tableRows));
  // Every third value is subnormal in f16.
  const table = noise(random, tableRows * width).map((value, i) => i % 3 ? value : value * 6e-5);
  return {
    table: stored(table, format),
    format,
    indices,
    out: unwritten(rows * width),
    rows,
    width,
  };
}

export function gatherCase(shape: GatherShape): Case {
  return defineCase("gather", shape, (random) => gatherArgs(random, shape));
}

export function gatherBackwardCase(shape: GatherShape): Case {
  return defineCase("gatherBackward", shape, (random) => {
    const forward = gatherArgs(random, shape);
    const readers = Map.groupBy(forward.indices.keys(), (row) => forward.indices[row]);
    return {
      ...forward,
      dOut: noise(random, forward.out.length),
      targets: Uint32Array.from(readers.keys()),
      starts: cumulativeStarts([...readers.values()].map((rows) => rows.length)),
      sources: Uint32Array.from([...readers.values()].flat()),
      dTable: noise(random, forward.table.length),
      count: readers.size,
    };
  });
}

export function matmulCase(shape: Omit<Matmul, "a" | "b" | "c">): Case {
  const { m, n, k, accumulate } = shape;
  return defineCase("matmul", shape, (random) => ({
    ...shape,
    a: noise(random, m * k),
    b: stored(noise(random, k * n), shape.format),
    c: accumulate ? noise(random, m * n) : unwritten(m * n),
  }));
}

function normArgs(random: RandomStream, { rows, width }: NormShape): ArgsOf<"rmsNorm"> {
  const [x, gain] = [noise(random, rows * width), noise(random, width, 2)];
  // This epsilon is far above a model's, so that leaving it out would show.
  return { x, gain, y: unwritten(x.length), rows, width, epsilon: 0.01 };
}

export function rmsNormCase(shape: NormShape): Case {
  return defineCase("rmsNorm", shape, (random) => normArgs(random, shape));
}

export function rmsNormBackwardCase(
  shape: NormShape & { accumulate: boolean; frozen: boolean },
): Case {
  const { rows, width, accumulate, frozen } = shape;
  return defineCase("rmsNormBackward", shape, (random) => ({
    ...normArgs(random, shape),
    dy: noise(random, rows * width),
    dx: accumulate ? noise(random, rows * width) : unwritten(rows * width),
    accumulate,
    ...(frozen ? {} : { dGain: noise(random, width) }),
  }));
}

type HeadsShape = {
  rows: number;
  heads: number;
  kvHeads: number;
  headDim: number;
  normed: boolean;
};

function splitHeadsArgs(random: RandomStream, shape: HeadsShape): ArgsOf<"splitHeads"> {
  const { rows, heads, kvHeads, headDim, normed } = shape;
  const [depth, half] = [97, headDim / 2];
  return {
    ...shape,
    qkv: noise(random, rows * (heads + 2 * kvHeads) * headDim),
    ...(normed ? { gains: noise(random, 2 * headDim, 2) } : {}),
    epsilon: 0.01,
    positions: integers(rows, () => random.int(depth)),
    angles: Float32Array.from({ length: depth * headDim }, (_, i) => {
      const angle = Math.floor(i / headDim) * 10_000 ** (-(i % half) / half);
      return i % headDim < half ? Math.cos(angle) : Math.sin(angle);
    }),
    q: unwritten(rows * heads * headDim),
    k: unwritten(rows * kvHeads * headDim),
    v: unwritten(rows * kvHeads * headDim),
  };
}

export function splitHeadsCase(shape: HeadsShape): Case {
  return defineCase("splitHeads", shape, (random) => splitHeadsArgs(random, shape));
}

export function splitHeadsBackwardCase(shape: HeadsShape & { frozen: boolean }): Case {
  return defineCase("splitHeadsBackward", shape, (random) => {
    const forward = splitHeadsArgs(random, shape);
    const [dq, dk, dv] = [forward.q, forward.k, forward.v].map((x) => noise(random, x.length));
    const trained = shape.normed && !shape.frozen;
    return {
      ...forward,
      ...{ dq, dk, dv, dQkv: unwritten(forward.qkv.length) },
      ...(trained ? { dGains: noise(random, 2 * shape.headDim) } : {}),
    };
  });
}

function swigluArgs(random: RandomStream, { rows, width }: NormShape): ArgsOf<"swiglu"> {
  const gateUp = noise(random, rows * 2 * width, 6);
  gateUp.set([-100, 100]); // Their exponentials overflow f32.
  return { gateUp, out: unwritten(rows * width), rows, width };
}

export function swigluCase(shape: NormShape): Case {
  return defineCase("swiglu", shape, (random) => swigluArgs(random, shape));
}

export function swigluBackwardCase(shape: NormShape): Case {
  return defineCase("swigluBackward", shape, (random) => ({
    ...swigluArgs(random, shape),
    dOut: noise(random, shape.rows * shape.width),
  }));
}
