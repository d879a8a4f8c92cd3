/** Cases for the kernels that treat each row on its own: everything in a layer but attention. */

import type { Matmul } from "../backend.ts";
import type { RandomStream } from "../random.ts";
import {
  type ArgsOf,
  type Case,
  defineCase,
  integers,
  noise,
  startsOf,
  unwritten,
} from "./case.ts";

type GatherShape = { rows: number; width: number; tableRows: number };
type LoraShape = { rows: number; inputs: number; outputs: number; rank: number };
type NormShape = { rows: number; width: number };

function gatherArgs(
  random: RandomStream,
  { rows, width, tableRows }: GatherShape,
): ArgsOf<"gather"> {
  const indices = integers(rows, () => random.int(tableRows));
  return {
    table: noise(random, tableRows * width),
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
      starts: startsOf([...readers.values()].map((rows) => rows.length)),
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
    b: noise(random, k * n),
    c: accumulate ? noise(random, m * n) : unwritten(m * n),
  }));
}

function loraArgs(random: RandomStream, shape: LoraShape): ArgsOf<"lora"> {
  const { rows, inputs, outputs, rank } = shape;
  return {
    ...shape,
    x: noise(random, rows * inputs),
    a: noise(random, rank * inputs, inputs ** -0.5),
    b: noise(random, outputs * rank),
    low: unwritten(rows * rank),
    y: noise(random, rows * outputs),
    scale: 1.5,
  };
}

export function loraCase(shape: LoraShape): Case {
  return defineCase("lora", shape, (random) => loraArgs(random, shape));
}

export function loraBackwardCase(shape: LoraShape): Case {
  return defineCase("loraBackward", shape, (random) => {
    const forward = loraArgs(random, shape);
    const [dy, dx, da, db] = [forward.y, forward.x, forward.a, forward.b]
      .map(({ length }) => noise(random, length));
    return { ...forward, dy, dx, da, db };
  });
}

function normArgs(random: RandomStream, { rows, width }: NormShape): ArgsOf<"rmsNorm"> {
  const [x, gain] = [noise(random, rows * width), noise(random, width, 2)];
  // Far above a model's epsilon, so that leaving it out would show.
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

export function ropeCase(
  shape: { rows: number; heads: number; headDim: number; inverse: boolean },
): Case {
  const { rows, heads, headDim } = shape;
  const [depth, half] = [97, headDim / 2];
  return defineCase("rope", shape, (random) => ({
    ...shape,
    x: noise(random, rows * heads * headDim),
    positions: integers(rows, () => random.int(depth)),
    angles: Float32Array.from({ length: depth * headDim }, (_, i) => {
      const angle = Math.floor(i / headDim) * 10_000 ** (-(i % half) / half);
      return i % headDim < half ? Math.cos(angle) : Math.sin(angle);
    }),
  }));
}

function swigluArgs(random: RandomStream, length: number): ArgsOf<"swiglu"> {
  const gate = noise(random, length, 6);
  gate.set([-100, 100]); // Their exponentials overflow f32.
  return { gate, up: noise(random, length), out: unwritten(length), length };
}

export function swigluCase(shape: { length: number }): Case {
  return defineCase("swiglu", shape, (random) => swigluArgs(random, shape.length));
}

export function swigluBackwardCase(shape: { length: number }): Case {
  return defineCase("swigluBackward", shape, (random) => ({
    ...swigluArgs(random, shape.length),
    dOut: noise(random, shape.length),
  }));
}
