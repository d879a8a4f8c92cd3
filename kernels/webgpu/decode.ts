/** A forward pass of few rows with linear.wgsl: one launch for LoRA's low product, and one for y. */

import type { Linear } from "../backend.ts";
import type { Launcher } from "./launcher.ts";
import { asMatrix, FORMAT_CODES, splitIntoPieces, valuesPerWord } from "./matrix.ts";
import { isSameArray } from "./memory.ts";
import { LINEAR_BY_SUBGROUPS, LINEAR_BY_TREE } from "./shaders.ts";
import { quadsIn } from "./split.ts";
import type { Plan } from "./variants.ts";

/** The most rows for this kernel. With more, tiled products gain more than their dispatches cost. */
const MAX_ROWS = 512;
/** The most rows at which the time goes to reading the weights, and not to arithmetic. */
const FEW_ROWS = 16;
/** The threads that keep a large card's memory busy. */
const BUSY_THREADS = 2 ** 16;

export function isDecodable({ low, rows }: Linear): boolean {
  return !low && rows <= MAX_ROWS;
}

/** A team's shape, as linear.wgsl describes it. */
type Tile = Record<"HEIGHT" | "BLOCK_ROWS" | "COLUMN_QUADS" | "SLICES" | "ACROSS", number>;

/** A team's tile, for weights of `outputs` rows that each take `steps` loads. */
function chooseTile(rows: number, outputs: number, steps: number): Tile {
  const height = { HEIGHT: rows <= 4 ? 1 : 2, BLOCK_ROWS: rows === 1 ? 1 : 4 };
  const down = Math.ceil(rows / (height.HEIGHT * height.BLOCK_ROWS));
  // Lanes that lie across the outputs share their loads of x, but make fewer threads.
  const hasManySums = rows > FEW_ROWS && down * outputs >= BUSY_THREADS / 8;
  if (hasManySums || steps < 32) return { ...height, COLUMN_QUADS: 2, SLICES: 8, ACROSS: 8 };
  const needsThreads = down * outputs / 4 * 32 < BUSY_THREADS && steps >= 128;
  return { ...height, COLUMN_QUADS: 1, SLICES: needsThreads ? 128 : 32, ACROSS: 1 };
}

/** A layer whose `low` is already computed. A row of y is padded to whole quads. */
function launchLayer(launcher: Launcher, plan: Plan, args: Linear, dividesByRms: boolean): void {
  const { x, y, rows, inputs, sections, format, lora, norm, bias, residual } = args;
  const outputs = sections.reduce((sum, size) => sum + size), rank = lora?.rank ?? 0;
  const tile = chooseTile(rows, outputs, inputs / 4 / valuesPerWord(format));
  const bySubgroups = plan.sums === "subgroups" && tile.ACROSS === 1;
  const constants = {
    ...tile,
    TEAM: tile.SLICES * tile.ACROSS,
    FORMAT: FORMAT_CODES[format],
    QUADS_PER_STEP: valuesPerWord(format),
    NORMED: Boolean(norm),
  };

  const accumulate = residual !== undefined && isSameArray(residual, y);
  const weights = asMatrix(args.weight, outputs, inputs, format);
  for (const piece of splitIntoPieces(weights, launcher.maxBindingWords)) {
    const [first, end] = [piece.firstRow, piece.firstRow + piece.rows];
    const [second, third] = [sections[0], sections[0] + (sections[1] ?? 0)]
      .map((edge) => Math.min(Math.max(edge, first), end));
    const tiles = [second - first, third - second, end - third]
      .reduce((sum, size) => sum + Math.ceil(size / (4 * tile.ACROSS * tile.COLUMN_QUADS)), 0);
    launcher.launch(bySubgroups ? LINEAR_BY_SUBGROUPS : LINEAR_BY_TREE, {
      x,
      y,
      rows,
      inputs,
      outputs: 4 * quadsIn(outputs),
      accumulate,
      first,
      second,
      third,
      end,
      weight: piece.array,
      weightStart: piece.start / 4,
      gain: norm?.gain ?? null,
      epsilon: norm?.epsilon ?? 0,
      dividesByRms,
      low: args.low ?? null,
      lowStride: 4 * quadsIn(sections.length * rank),
      b: lora?.b ?? null,
      rank,
      scale: lora?.scale ?? 0,
      bias: bias ?? null,
      hasBias: Boolean(bias),
      residual: !accumulate && residual || null,
      hasResidual: !accumulate && Boolean(residual),
      jobs: tiles * Math.ceil(rows / (tile.HEIGHT * tile.BLOCK_ROWS)),
      work: rows * piece.rows * (inputs + rank),
    }, constants);
  }
}

export function decodeLinear(launcher: Launcher, plan: Plan, args: Linear): void {
  const { x, rows, inputs, norm, lora } = args;
  if (!lora) return launchLayer(launcher, plan, args, true);
  const ranks = args.sections.length * lora.rank;
  using low = launcher.scratch(rows * 4 * quadsIn(ranks));
  const down = { weight: lora.a, format: "f32", sections: [ranks] } as const;
  launchLayer(launcher, plan, { x, rows, inputs, norm, ...down, y: low }, false);
  launchLayer(launcher, plan, { ...args, low }, true);
}
