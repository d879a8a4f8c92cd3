/** Low-rank updates. Sizes that are not whole quads, which no model has, go through `matmul`. */

import type { DeviceArray, Lora, LoraBackward, LoraOperands } from "../backend.ts";
import type { Launcher } from "./launcher.ts";
import { matmul, type Tiling } from "./matmul.ts";
import { LORA, LORA_GRADIENT } from "./shaders.ts";
import { largestDivisor, splitRows, sumInParts } from "./split.ts";

/** Layers up to this wide are too little work to share within a team. */
const SOLO_MAX_WIDTH = 256;

/** `low = scale · x · down`, then `y += low · up`. */
interface Projection extends Omit<Lora, "a" | "b"> {
  down: DeviceArray;
  up: DeviceArray;
  /** Whether `down` and `up` are stored transposed. */
  transposed: boolean;
}

function hasWholeQuads(
  { inputs, outputs, rank }: Pick<LoraOperands, "inputs" | "outputs" | "rank">,
): boolean {
  return inputs % 4 === 0 && outputs % 4 === 0 && rank % 4 === 0;
}

function rankBlocksOf(rank: number): number {
  return largestDivisor(rank / 4, 4);
}

function project(launcher: Launcher, tiling: Tiling, args: Projection): void {
  const { x, down, up, low, y, rows: m, inputs, outputs, rank, transposed } = args;
  if (!hasWholeQuads(args)) {
    const layout = transposed ? "nt" : "nn";
    matmul(launcher, tiling, {
      layout,
      a: x,
      b: down,
      c: low,
      m,
      n: rank,
      k: inputs,
      accumulate: false,
    }, args.scale);
    matmul(launcher, tiling, {
      layout,
      a: low,
      b: up,
      c: y,
      m,
      n: outputs,
      k: rank,
      accumulate: true,
    });
    return;
  }
  const [TEAM, HEIGHT] = Math.max(inputs, outputs) <= SOLO_MAX_WIDTH ? [1, 2] : [32, 1];
  const constants = { TEAM, HEIGHT, RANK_BLOCKS: rankBlocksOf(rank), TRANSPOSED: transposed };
  launcher.launch(LORA, { ...args, jobs: Math.ceil(m / (4 * HEIGHT)) }, constants);
}

/** `out[rank, width] += thin[rows, rank]ᵀ · wide[rows, width]` */
interface Gradient {
  thin: DeviceArray;
  wide: DeviceArray;
  out: DeviceArray;
  rows: number;
  rank: number;
  width: number;
  /** Whether `out` is stored transposed. */
  transposed: boolean;
}

function addGradient(launcher: Launcher, tiling: Tiling, args: Gradient): void {
  const { thin, wide, out, rows, rank, width, transposed } = args;
  if (rank % 4 !== 0 || width % 4 !== 0) {
    const operands = transposed
      ? { a: wide, b: thin, m: width, n: rank }
      : { a: thin, b: wide, m: rank, n: width };
    return matmul(launcher, tiling, {
      ...operands,
      layout: "tn",
      c: out,
      k: rows,
      accumulate: true,
    });
  }
  const { parts, span } = splitRows(rows);
  const constants = {
    RANK_BLOCKS: rankBlocksOf(rank),
    WIDTH: largestDivisor(width / 4, 2),
    TRANSPOSED: transposed,
  };
  const jobs = parts * rank * width / (16 * constants.RANK_BLOCKS * constants.WIDTH);
  sumInParts(
    launcher,
    { out, rows: 1, width: rank * width, parts, accumulate: true },
    (partials) => {
      launcher.launch(LORA_GRADIENT, { ...args, partials, span, jobs }, constants);
    },
  );
}

export function lora(launcher: Launcher, tiling: Tiling, args: Lora): void {
  project(launcher, tiling, { ...args, down: args.a, up: args.b, transposed: true });
}

export function loraBackward(launcher: Launcher, tiling: Tiling, args: LoraBackward): void {
  const { x, a, b, low, dy, dx, da, db, rows, inputs, outputs, rank, scale } = args;
  using dLow = launcher.scratch(rows * rank);
  const reversed = { x: dy, down: b, up: a, low: dLow, y: dx, inputs: outputs, outputs: inputs };
  project(launcher, tiling, { ...reversed, rows, rank, scale, transposed: false });
  addGradient(launcher, tiling, {
    thin: dLow,
    wide: x,
    out: da,
    rows,
    rank,
    width: inputs,
    transposed: false,
  });
  addGradient(launcher, tiling, {
    thin: low,
    wide: dy,
    out: db,
    rows,
    rank,
    width: outputs,
    transposed: true,
  });
}
