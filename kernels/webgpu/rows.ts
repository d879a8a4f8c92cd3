/** Kernels that work row by row: gathers, norms and the split into heads. */

import type {
  DeviceArray,
  Gather,
  GatherBackward,
  RmsNorm,
  RmsNormBackward,
  SplitHeads,
  SplitHeadsBackward,
  SplitHeadsOperands,
} from "../backend.ts";
import type { Launcher } from "./launcher.ts";
import {
  asMatrix,
  FORMAT_CODES,
  type Piece,
  sliceColumns,
  sliceRows,
  splitIntoPieces,
  valuesPerWord,
} from "./matrix.ts";
import type { Constants } from "./shader.ts";
import * as shaders from "./shaders.ts";
import { addRows, splitRows, sumInParts } from "./split.ts";

/** A table's pieces. Each needs a dispatch, as only the device knows which rows are picked. */
function tablePieces(
  launcher: Launcher,
  { table, width, format = "f32" }: Pick<Gather, "table" | "width" | "format">,
): (Piece & { tableRows: number; tableStart: number })[] {
  const rows = Math.floor(table.length * valuesPerWord(format) / width);
  return splitIntoPieces(asMatrix(table, rows, width, format), launcher.maxBindingWords)
    .map((piece) => ({ ...piece, tableRows: piece.rows, tableStart: piece.start / 4 }));
}

export function gather(launcher: Launcher, args: Gather): void {
  const jobs = args.rows * args.width / 4;
  for (const piece of tablePieces(launcher, args)) {
    const constants = { FORMAT: FORMAT_CODES[piece.format] };
    launcher.launch(shaders.GATHER, { ...args, ...piece, table: piece.array, jobs }, constants);
  }
}

export function gatherBackward(launcher: Launcher, args: GatherBackward): void {
  const jobs = args.count * args.width / 4;
  for (const piece of tablePieces(launcher, { table: args.dTable, width: args.width })) {
    launcher.launch(shaders.GATHER_BACKWARD, { ...args, ...piece, dTable: piece.array, jobs });
  }
}

/** The threads for each row: one for a narrow row, with no barriers, and a team for a wide one. */
function normTeam(width: number): Constants {
  const TEAM = width <= 64 ? 1 : width <= 1024 ? 32 : 128;
  return { TEAM, SHARE: Math.ceil(width / 4 / TEAM) };
}

export function rmsNorm(launcher: Launcher, args: RmsNorm): void {
  launcher.launch(shaders.RMS_NORM, { ...args, jobs: args.rows }, normTeam(args.width));
}

export function rmsNormBackward(launcher: Launcher, args: RmsNormBackward): void {
  const { rows, width, dGain } = args;
  using factors = launcher.scratch(rows);
  const team = normTeam(width);
  launcher.launch(shaders.RMS_NORM_BACKWARD, { ...args, factors, jobs: rows }, team);
  if (!dGain) return;
  const { parts, span } = splitRows(rows), jobs = parts * width / 4;
  sumInParts(launcher, { out: asMatrix(dGain, 1, width), parts, accumulate: true }, (partials) => {
    launcher.launch(shaders.RMS_NORM_GAIN, { ...args, factors, partials, span, jobs });
  });
}

function headJobs({ rows, heads, kvHeads, headDim }: SplitHeadsOperands): {
  jobs: number;
  half: number;
} {
  return { jobs: rows * (heads + 2 * kvHeads), half: headDim / 8 };
}

export function splitHeads(launcher: Launcher, args: SplitHeads): void {
  const { gains = null } = args;
  const constants = { NORMED: Boolean(gains) };
  launcher.launch(shaders.SPLIT_HEADS, { ...args, ...headJobs(args), gains }, constants);
}

export function splitHeadsBackward(launcher: Launcher, args: SplitHeadsBackward): void {
  const { rows, heads, kvHeads, headDim, gains = null, dGains } = args;
  const width = (heads + 2 * kvHeads) * headDim, normedWidth = (heads + kvHeads) * headDim;
  const shared = { ...args, ...headJobs(args), gains, qkv: gains && args.qkv };
  const launch = (dQkv: DeviceArray, GAIN_TERMS: boolean): void =>
    launcher.launch(shaders.SPLIT_HEADS_BACKWARD, { ...shared, dQkv }, {
      NORMED: Boolean(gains),
      GAIN_TERMS,
    });
  launch(args.dQkv, false);
  if (!gains || !dGains) return;

  using gainTerms = launcher.scratch(rows * width);
  launch(gainTerms, true);
  using headSums = launcher.scratch(normedWidth);
  launcher.memory.clear(headSums);
  const terms = sliceColumns(asMatrix(gainTerms, rows, width), 0, normedWidth);
  addRows(launcher, terms, asMatrix(headSums, 1, normedWidth));
  const [sums, out] = [asMatrix(headSums, heads + kvHeads, headDim), asMatrix(dGains, 2, headDim)];
  addRows(launcher, sliceRows(sums, 0, heads), sliceRows(out, 0, 1));
  addRows(launcher, sliceRows(sums, heads, kvHeads), sliceRows(out, 1, 1));
}
