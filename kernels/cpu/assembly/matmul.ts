// c[m, n] = start + alpha · a · b, with a as [m, k] or [k, m] and b as [k, n] or [n, k].
// `start` is laid out like c and may be c, or 0 for none.
//
// A task owns a block of c. It packs b into panels of 16 columns that stay in L2, widening 16-bit
// weights as it goes, and packs a into strips of 4 rows.

import { bytesOf, F32 } from "./formats.ts";
import { groupBytes, packLines, packPanels, packStrips } from "./pack.ts";
import { loadSome, scale, shareStart, storeSome } from "./simd.ts";
import { MOST_COLUMNS, tile, ZEROS } from "./tile.ts";

// The layouts, numbered as the host numbers them. nn is 1.
const NT: u32 = 0;
const TN: u32 = 2;

/** The most steps of the sum in one pass over c. */
const DEPTH: usize = 576;
/**
 * The depths of `tn`, where each step is a row of both operands, so that fewer steps mean longer runs
 * of memory. That is worth more passes over c only while c is small.
 */
const TN_DEPTH: usize = 288;
const THIN_TN_DEPTH: usize = 96;
const THIN: usize = 48;
/** The most values that are packed at once, of a and of b. */
const STRIP_VALUES: usize = 48 * DEPTH;
const PANEL_VALUES: usize = 208 * DEPTH;
const MOST_ROWS: usize = 512;
/** A task's rows are a multiple of this. */
const TASK_ROWS: usize = 12;

// Offsets into scratch.
const EDGE: usize = 0;
const STRIPS: usize = EDGE + MOST_ROWS * 64;
const PANELS: usize = STRIPS + STRIP_VALUES * 4 + MOST_ROWS * 16;

/** The size that cuts `total` evenly into the fewest parts of up to `most`, in multiples of 16. */
function evenPart(total: usize, most: usize): usize {
  const parts = (total - 1) / (most & ~15) + 1;
  return ((total - 1) / parts + 16) & ~15;
}

/** Finishes tiles that overhang c, from their sums at `edge`. */
function storeEdge(
  edge: usize,
  rows: usize,
  columns: usize,
  c: usize,
  stride: usize,
  start: usize,
): void {
  for (let row: usize = 0; row < rows; row++) {
    for (let column: usize = 0; column < columns; column += 4) {
      const at = row * stride + column * 4, valid = columns - column;
      const before = start ? loadSome(start + at, valid, 0) : f32x4.splat(0);
      storeSome(c + at, valid, f32x4.add(v128.load(edge + row * 64 + column * 4), before));
    }
  }
}

/** Multiplies the packed strips with the packed panels. */
function multiplyStrips(
  scratch: usize,
  rows: usize,
  columns: usize,
  depth: usize,
  c: usize,
  stride: usize,
  start: usize,
): void {
  const strips = scratch + STRIPS, next = groupBytes(depth, 4), edge = scratch + EDGE;
  for (let j: usize = 0, panel = scratch + PANELS; j < columns; j += 16) {
    const whole = j + 16 <= columns ? rows / 4 : 0, left = rows - whole * 4;
    const to = c + j * 4, before = start ? start + j * 4 : ZEROS;
    tile(strips, 16, next, whole, panel, depth, to, stride, before, start ? stride : 0);
    if (left) {
      const done = whole * 4 * stride, valid = min<usize>(columns - j, 16);
      tile(strips + whole * next, 16, next, (left + 3) / 4, panel, depth, edge, 64, ZEROS, 0);
      storeEdge(edge, left, valid, to + done, stride, start ? before + done : 0);
    }
    panel += groupBytes(depth, 16);
  }
}

/** A whole product, on one thread. */
export function multiply(
  scratch: usize,
  layout: u32,
  a: usize,
  aStride: usize,
  b: usize,
  bStride: usize,
  format: u32,
  alpha: f32,
  m: usize,
  n: usize,
  k: usize,
  mostDepth: usize,
  c: usize,
  cStride: usize,
  start: usize,
): void {
  const strips = scratch + STRIPS, panels = scratch + PANELS, size = bytesOf(format);
  const fullDepth = evenPart(k, mostDepth);
  const width = evenPart(n, min(MOST_COLUMNS, PANEL_VALUES / fullDepth));
  const height = evenPart(m, min(MOST_ROWS, STRIP_VALUES / fullDepth));
  for (let step: usize = 0; step < k; step += fullDepth, start = c) {
    const depth = min(fullDepth, k - step);
    for (let column: usize = 0; column < n; column += width) {
      const columns = min(width, n - column);
      if (layout == NT) {
        packLines(b + column * bStride + step * size, bStride, columns, depth, panels, 16, format);
      } else {
        packPanels(
          b + step * bStride + column * size,
          bStride,
          columns,
          depth,
          panels,
          format,
        );
      }
      if (alpha != 1) scale(panels, (columns + 15) / 16 * groupBytes(depth, 16) / 4, alpha);
      for (let row: usize = 0; row < m; row += height) {
        const rows = min(height, m - row), at = row * cStride + column * 4;
        const from = layout == TN ? a + step * aStride + row * 4 : a + row * aStride + step * 4;
        const before = start ? start + at : 0;
        if (layout == TN) packStrips(from, aStride, rows, depth, strips);
        else packLines(from, aStride, rows, depth, strips, 4, F32);
        multiplyStrips(scratch, rows, columns, depth, c + at, cStride, before);
      }
    }
  }
}

/**
 * c is a grid of `rowBlocks` by `columnBlocks`, and a task is a block or an equal piece of one.
 * Here strides count elements.
 *
 * If `rank` is not 0, `low[m, rank] · factor` is added too, while a task's block of c is in its
 * cache. `factor` is f32, and [n, rank] in `nt` or [rank, n] in `nn`.
 */
export function matmul(
  task: usize,
  tasks: usize,
  scratch: usize,
  a: usize,
  b: usize,
  c: usize,
  start: usize,
  m: usize,
  n: usize,
  k: usize,
  aStride: usize,
  bStride: usize,
  cStride: usize,
  format: u32,
  alpha: f32,
  layout: u32,
  rowBlocks: usize,
  columnBlocks: usize,
  low: usize,
  factor: usize,
  rank: usize,
  lowStride: usize,
): void {
  const pieces = tasks / (rowBlocks * columnBlocks), block = task / pieces;
  let down = block / columnBlocks, across = block % columnBlocks;
  // Packing b again costs twice what reading a again does.
  if (m / rowBlocks > 2 * n / columnBlocks) {
    down = down * pieces + task % pieces, rowBlocks *= pieces;
  } else across = across * pieces + task % pieces, columnBlocks *= pieces;
  const bands = (m + TASK_ROWS - 1) / TASK_ROWS, panels = (n + 15) / 16;
  const row = shareStart(bands, down, rowBlocks) * TASK_ROWS;
  const endRow = min(m, shareStart(bands, down + 1, rowBlocks) * TASK_ROWS);
  const column = shareStart(panels, across, columnBlocks) * 16;
  const endColumn = min(n, shareStart(panels, across + 1, columnBlocks) * 16);
  if (row >= endRow || column >= endColumn) return;

  const rows = endRow - row, columns = endColumn - column, size = bytesOf(format);
  aStride *= 4, bStride *= size, cStride *= 4, lowStride *= 4;
  a += row * (layout == TN ? 4 : aStride), b += column * (layout == NT ? bStride : size);
  c += row * cStride + column * 4;
  if (start) start += row * cStride + column * 4;
  if (rank) {
    const stride = (layout == NT ? rank : n) * 4;
    low += row * lowStride, factor += column * (layout == NT ? stride : 4);
    // deno-fmt-ignore
    multiply(scratch, layout, low, lowStride, factor, stride, F32, 1, rows, columns, rank, DEPTH, c, cStride, start);
    start = c;
  }
  const depth = layout != TN ? DEPTH : min(m, n) > THIN ? TN_DEPTH : THIN_TN_DEPTH;
  // deno-fmt-ignore
  multiply(scratch, layout, a, aStride, b, bStride, format, alpha, rows, columns, k, depth, c, cStride, start);
}
