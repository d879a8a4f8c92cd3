/** A forward pass of few rows as one dispatch of linear.wgsl, or one per piece of large weights. */

import type { Linear } from "../backend.ts";
import type { Launcher } from "./launcher.ts";
import { asMatrix, FORMAT_CODES, splitIntoPieces, valuesPerWord } from "./matrix.ts";
import { isSameArray } from "./memory.ts";
import { LINEAR } from "./shaders.ts";
import type { Plan } from "./variants.ts";

/**
 * The most rows for this kernel. With more, tiled products gain more than their dispatches cost.
 */
const MAX_ROWS = 512;
/** A team's low-rank values must fit in its lanes' registers and in workgroup memory. */
const MAX_RANK_SHARE = 8;
const MAX_RANK = 256;
/**
 * The most inputs, which keeps a thread under the 65,535 loop iterations after which llvmpipe cuts
 * it off.
 */
const MAX_INPUTS = 2 ** 17;

export function isDecodable({ low, lora, rows, inputs }: Linear): boolean {
  return !low && rows <= MAX_ROWS && (lora?.rank ?? 0) <= MAX_RANK && inputs <= MAX_INPUTS;
}

type Tile = Record<"ROWS" | "COLUMNS" | "SLICES" | "ACROSS", number>;

/**
 * A team's tile. With few rows, reading the weights is the bottleneck, so more threads share it.
 */
function chooseTile({ teams }: Plan, rows: number): Tile {
  if (teams === "narrow") return { ROWS: 4, COLUMNS: 8, SLICES: 1, ACROSS: 8 };
  const ROWS = rows === 1 ? 1 : rows <= 4 ? 4 : 8;
  if (rows <= 16) return { ROWS, COLUMNS: 4, SLICES: 32, ACROSS: 8 };
  return { ROWS, COLUMNS: 8, SLICES: 8, ACROSS: 16 };
}

export function decodeLinear(launcher: Launcher, plan: Plan, args: Linear): void {
  const { x, y, rows, inputs, sections, format, lora, norm, bias, residual } = args;
  const rank = lora?.rank ?? 0;
  const tile = chooseTile(plan, rows);
  while (rank > MAX_RANK_SHARE * tile.ACROSS) {
    tile.ACROSS *= 2;
    tile.SLICES = Math.ceil(tile.SLICES / 2);
  }
  const constants = {
    ...tile,
    TEAM: tile.SLICES * tile.ACROSS,
    HEIGHT: Math.ceil(tile.ROWS / 4),
    BLOCK_ROWS: Math.min(tile.ROWS, 4),
    COLUMN_QUADS: tile.COLUMNS / 4,
    RANK: rank,
    RANK_SHARE: Math.ceil(rank / tile.ACROSS),
    FORMAT: FORMAT_CODES[format],
    QUADS_PER_STEP: valuesPerWord(format),
    NORMED: Boolean(norm),
  };

  const outputs = sections.reduce((sum, size) => sum + size);
  const accumulate = residual !== undefined && isSameArray(residual, y);
  const weights = asMatrix(args.weight, outputs, inputs, format);
  for (const piece of splitIntoPieces(weights, launcher.maxBindingWords)) {
    const [first, end] = [piece.firstRow, piece.firstRow + piece.rows];
    const [second, third] = [sections[0], sections[0] + (sections[1] ?? 0)]
      .map((edge) => Math.min(Math.max(edge, first), end));
    const tiles = [second - first, third - second, end - third]
      .reduce((sum, size) => sum + Math.ceil(size / (tile.ACROSS * tile.COLUMNS)), 0);
    launcher.launch(LINEAR, {
      x,
      y,
      rows,
      inputs,
      outputs,
      accumulate,
      first,
      second,
      third,
      end,
      weight: piece.array,
      weightStart: piece.start / 4,
      gain: norm?.gain ?? null,
      epsilon: norm?.epsilon ?? 0,
      a: lora?.a ?? null,
      b: lora?.b ?? null,
      scale: lora?.scale ?? 0,
      bias: bias ?? null,
      hasBias: Boolean(bias),
      residual: !accumulate && residual || null,
      hasResidual: !accumulate && Boolean(residual),
      jobs: tiles * Math.ceil(rows / tile.ROWS),
      work: rows * piece.rows * inputs,
    }, constants);
  }
}
