// The inner loop of products whose a lies in rows: c[rows, 16 · panels] = start + a · b, for up to 6
// rows. It adds in the same order as `tile`, and needs the wide one's registers.
//
// Nothing of a is packed. Its rows stay in L1 while the panels of b stream past them, and a and c are
// both walked along their rows, which the processor fetches ahead.

import { madd } from "./simd.ts";
import { storeFour } from "./tile.ts";

export const TILE_ROWS: usize = 6;

/** Panels are `bNext` apart. `start` may be c, or ZEROS with a stride of 0. */
export function rowTile(
  a: usize,
  aStride: usize,
  rows: usize,
  b: usize,
  bNext: usize,
  panels: usize,
  depth: usize,
  c: usize,
  cStride: usize,
  start: usize,
  startStride: usize,
): void {
  // Missing rows repeat the last, and are not stored.
  const row1 = rows > 1 ? a + aStride : a, row2 = rows > 2 ? row1 + aStride : row1;
  const row3 = rows > 3 ? row2 + aStride : row2, row4 = rows > 4 ? row3 + aStride : row3;
  const row5 = rows > 5 ? row4 + aStride : row4;
  for (const zero = f32x4.splat(0); panels > 0; panels--, b += bNext, c += 64, start += 64) {
    let c00 = zero, c01 = zero, c02 = zero, c03 = zero;
    let c10 = zero, c11 = zero, c12 = zero, c13 = zero;
    let c20 = zero, c21 = zero, c22 = zero, c23 = zero;
    let c30 = zero, c31 = zero, c32 = zero, c33 = zero;
    let c40 = zero, c41 = zero, c42 = zero, c43 = zero;
    let c50 = zero, c51 = zero, c52 = zero, c53 = zero;
    let a0 = a - 16, a1 = row1 - 16, a2 = row2 - 16, a3 = row3 - 16, a4 = row4 - 16, a5 = row5 - 16;
    let panel = b - 256, left = depth;
    let x: v128, b0: v128, b1: v128, b2: v128, b3: v128;
    // Four steps share one advance of the pointers, as in `wideTile`. It comes first, or V8 keeps
    // two copies of each pointer and runs out of registers.
    // deno-fmt-ignore
    do {
      a0 += 16, a1 += 16, a2 += 16, a3 += 16, a4 += 16, a5 += 16, panel += 256;
      b0 = v128.load(panel, 0), b1 = v128.load(panel, 16);
      b2 = v128.load(panel, 32), b3 = v128.load(panel, 48);
      x = v128.load32_splat(a0, 0);
      c00 = madd(x, b0, c00), c01 = madd(x, b1, c01), c02 = madd(x, b2, c02), c03 = madd(x, b3, c03);
      x = v128.load32_splat(a1, 0);
      c10 = madd(x, b0, c10), c11 = madd(x, b1, c11), c12 = madd(x, b2, c12), c13 = madd(x, b3, c13);
      x = v128.load32_splat(a2, 0);
      c20 = madd(x, b0, c20), c21 = madd(x, b1, c21), c22 = madd(x, b2, c22), c23 = madd(x, b3, c23);
      x = v128.load32_splat(a3, 0);
      c30 = madd(x, b0, c30), c31 = madd(x, b1, c31), c32 = madd(x, b2, c32), c33 = madd(x, b3, c33);
      x = v128.load32_splat(a4, 0);
      c40 = madd(x, b0, c40), c41 = madd(x, b1, c41), c42 = madd(x, b2, c42), c43 = madd(x, b3, c43);
      x = v128.load32_splat(a5, 0);
      c50 = madd(x, b0, c50), c51 = madd(x, b1, c51), c52 = madd(x, b2, c52), c53 = madd(x, b3, c53);
      if (left == 1) break;

      b0 = v128.load(panel, 64), b1 = v128.load(panel, 80);
      b2 = v128.load(panel, 96), b3 = v128.load(panel, 112);
      x = v128.load32_splat(a0, 4);
      c00 = madd(x, b0, c00), c01 = madd(x, b1, c01), c02 = madd(x, b2, c02), c03 = madd(x, b3, c03);
      x = v128.load32_splat(a1, 4);
      c10 = madd(x, b0, c10), c11 = madd(x, b1, c11), c12 = madd(x, b2, c12), c13 = madd(x, b3, c13);
      x = v128.load32_splat(a2, 4);
      c20 = madd(x, b0, c20), c21 = madd(x, b1, c21), c22 = madd(x, b2, c22), c23 = madd(x, b3, c23);
      x = v128.load32_splat(a3, 4);
      c30 = madd(x, b0, c30), c31 = madd(x, b1, c31), c32 = madd(x, b2, c32), c33 = madd(x, b3, c33);
      x = v128.load32_splat(a4, 4);
      c40 = madd(x, b0, c40), c41 = madd(x, b1, c41), c42 = madd(x, b2, c42), c43 = madd(x, b3, c43);
      x = v128.load32_splat(a5, 4);
      c50 = madd(x, b0, c50), c51 = madd(x, b1, c51), c52 = madd(x, b2, c52), c53 = madd(x, b3, c53);
      if (left == 2) break;

      b0 = v128.load(panel, 128), b1 = v128.load(panel, 144);
      b2 = v128.load(panel, 160), b3 = v128.load(panel, 176);
      x = v128.load32_splat(a0, 8);
      c00 = madd(x, b0, c00), c01 = madd(x, b1, c01), c02 = madd(x, b2, c02), c03 = madd(x, b3, c03);
      x = v128.load32_splat(a1, 8);
      c10 = madd(x, b0, c10), c11 = madd(x, b1, c11), c12 = madd(x, b2, c12), c13 = madd(x, b3, c13);
      x = v128.load32_splat(a2, 8);
      c20 = madd(x, b0, c20), c21 = madd(x, b1, c21), c22 = madd(x, b2, c22), c23 = madd(x, b3, c23);
      x = v128.load32_splat(a3, 8);
      c30 = madd(x, b0, c30), c31 = madd(x, b1, c31), c32 = madd(x, b2, c32), c33 = madd(x, b3, c33);
      x = v128.load32_splat(a4, 8);
      c40 = madd(x, b0, c40), c41 = madd(x, b1, c41), c42 = madd(x, b2, c42), c43 = madd(x, b3, c43);
      x = v128.load32_splat(a5, 8);
      c50 = madd(x, b0, c50), c51 = madd(x, b1, c51), c52 = madd(x, b2, c52), c53 = madd(x, b3, c53);
      if (left == 3) break;

      b0 = v128.load(panel, 192), b1 = v128.load(panel, 208);
      b2 = v128.load(panel, 224), b3 = v128.load(panel, 240);
      x = v128.load32_splat(a0, 12);
      c00 = madd(x, b0, c00), c01 = madd(x, b1, c01), c02 = madd(x, b2, c02), c03 = madd(x, b3, c03);
      x = v128.load32_splat(a1, 12);
      c10 = madd(x, b0, c10), c11 = madd(x, b1, c11), c12 = madd(x, b2, c12), c13 = madd(x, b3, c13);
      x = v128.load32_splat(a2, 12);
      c20 = madd(x, b0, c20), c21 = madd(x, b1, c21), c22 = madd(x, b2, c22), c23 = madd(x, b3, c23);
      x = v128.load32_splat(a3, 12);
      c30 = madd(x, b0, c30), c31 = madd(x, b1, c31), c32 = madd(x, b2, c32), c33 = madd(x, b3, c33);
      x = v128.load32_splat(a4, 12);
      c40 = madd(x, b0, c40), c41 = madd(x, b1, c41), c42 = madd(x, b2, c42), c43 = madd(x, b3, c43);
      x = v128.load32_splat(a5, 12);
      c50 = madd(x, b0, c50), c51 = madd(x, b1, c51), c52 = madd(x, b2, c52), c53 = madd(x, b3, c53);
    } while ((left -= 4) != 0);
    let to = c, from = start;
    inline.always(storeFour(to, from, c00, c01, c02, c03));
    if (rows == 1) continue;
    inline.always(storeFour(to += cStride, from += startStride, c10, c11, c12, c13));
    if (rows == 2) continue;
    inline.always(storeFour(to += cStride, from += startStride, c20, c21, c22, c23));
    if (rows == 3) continue;
    inline.always(storeFour(to += cStride, from += startStride, c30, c31, c32, c33));
    if (rows == 4) continue;
    inline.always(storeFour(to += cStride, from += startStride, c40, c41, c42, c43));
    if (rows == 5) continue;
    inline.always(storeFour(to += cStride, from += startStride, c50, c51, c52, c53));
  }
}
