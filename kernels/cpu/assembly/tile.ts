// The inner loop of a product: c[4 · strips, 16] = start + a · b.
//
// Step i of the sum reads 4 values of a strip of a at `a + i · aStep`, and 16 of the panel b at
// `b + i · 64`. Strips are `aNext` apart. `start` may be c, or ZEROS with a stride of 0.
//
// Both versions add in the same order. The narrow one takes 8 columns at a time, which fits x86's 16
// vector registers. The wide one needs ARM's 32.

import { madd } from "./simd.ts";

/** The widest block of c, and a row of zeros that long. */
export const MOST_COLUMNS: usize = 1024;
export const ZEROS = memory.data(i32(MOST_COLUMNS) * 4, 64);
const IS_WIDE = memory.data(4, 4);

function storePair(to: usize, start: usize, left: v128, right: v128): void {
  const first = f32x4.add(left, v128.load(start)), second = f32x4.add(right, v128.load(start, 16));
  v128.store(to, first), v128.store(to, second, 16);
}

function storeFour(to: usize, start: usize, v0: v128, v1: v128, v2: v128, v3: v128): void {
  v0 = f32x4.add(v0, v128.load(start)), v1 = f32x4.add(v1, v128.load(start, 16));
  v2 = f32x4.add(v2, v128.load(start, 32)), v3 = f32x4.add(v3, v128.load(start, 48));
  v128.store(to, v0), v128.store(to, v1, 16), v128.store(to, v2, 32), v128.store(to, v3, 48);
}

function narrowTile(
  a: usize,
  aStep: usize,
  aNext: usize,
  strips: usize,
  b: usize,
  depth: usize,
  c: usize,
  cStride: usize,
  start: usize,
  startStride: usize,
): void {
  for (const zero = f32x4.splat(0), end = b + depth * 64; strips > 0; strips--, a += aNext) {
    let c00 = zero, c01 = zero, c10 = zero, c11 = zero;
    let c20 = zero, c21 = zero, c30 = zero, c31 = zero;
    let strip = a, panel = b;
    do {
      // Deno checks the bounds of every load, so one load and four shuffles beat four loads.
      const four = v128.load(strip), b0 = v128.load(panel), b1 = v128.load(panel + 16);
      let x = v128.shuffle<f32>(four, four, 0, 0, 0, 0);
      c00 = madd(x, b0, c00), c01 = madd(x, b1, c01);
      x = v128.shuffle<f32>(four, four, 1, 1, 1, 1);
      c10 = madd(x, b0, c10), c11 = madd(x, b1, c11);
      x = v128.shuffle<f32>(four, four, 2, 2, 2, 2);
      c20 = madd(x, b0, c20), c21 = madd(x, b1, c21);
      x = v128.shuffle<f32>(four, four, 3, 3, 3, 3);
      c30 = madd(x, b0, c30), c31 = madd(x, b1, c31);
      strip += aStep, panel += 64;
    } while (panel != end);
    inline.always(storePair(c, start, c00, c01)), c += cStride, start += startStride;
    inline.always(storePair(c, start, c10, c11)), c += cStride, start += startStride;
    inline.always(storePair(c, start, c20, c21)), c += cStride, start += startStride;
    inline.always(storePair(c, start, c30, c31)), c += cStride, start += startStride;
  }
}

function wideTile(
  a: usize,
  aStep: usize,
  aNext: usize,
  strips: usize,
  b: usize,
  depth: usize,
  c: usize,
  cStride: usize,
  start: usize,
  startStride: usize,
): void {
  for (const zero = f32x4.splat(0); strips > 0; strips--, a += aNext) {
    const end = a + depth * aStep;
    let c00 = zero, c01 = zero, c02 = zero, c03 = zero;
    let c10 = zero, c11 = zero, c12 = zero, c13 = zero;
    let c20 = zero, c21 = zero, c22 = zero, c23 = zero;
    let c30 = zero, c31 = zero, c32 = zero, c33 = zero;
    let strip = a, panel = b;
    // deno-fmt-ignore
    do {
      const b0 = v128.load(panel), b1 = v128.load(panel, 16);
      const b2 = v128.load(panel, 32), b3 = v128.load(panel, 48);
      let x = v128.load32_splat(strip, 0);
      c00 = madd(x, b0, c00), c01 = madd(x, b1, c01), c02 = madd(x, b2, c02), c03 = madd(x, b3, c03);
      x = v128.load32_splat(strip, 4);
      c10 = madd(x, b0, c10), c11 = madd(x, b1, c11), c12 = madd(x, b2, c12), c13 = madd(x, b3, c13);
      x = v128.load32_splat(strip, 8);
      c20 = madd(x, b0, c20), c21 = madd(x, b1, c21), c22 = madd(x, b2, c22), c23 = madd(x, b3, c23);
      x = v128.load32_splat(strip, 12);
      c30 = madd(x, b0, c30), c31 = madd(x, b1, c31), c32 = madd(x, b2, c32), c33 = madd(x, b3, c33);
      panel += 64;
    } while ((strip += aStep) != end);
    inline.always(storeFour(c, start, c00, c01, c02, c03));
    c += cStride, start += startStride;
    inline.always(storeFour(c, start, c10, c11, c12, c13));
    c += cStride, start += startStride;
    inline.always(storeFour(c, start, c20, c21, c22, c23));
    c += cStride, start += startStride;
    inline.always(storeFour(c, start, c30, c31, c32, c33));
    c += cStride, start += startStride;
  }
}

export function tile(
  a: usize,
  aStep: usize,
  aNext: usize,
  strips: usize,
  b: usize,
  depth: usize,
  c: usize,
  cStride: usize,
  start: usize,
  startStride: usize,
): void {
  if (load<bool>(IS_WIDE)) {
    return wideTile(a, aStep, aNext, strips, b, depth, c, cStride, start, startStride);
  }
  narrowTile(a, aStep, aNext, strips, b, depth, c, cStride, start, startStride);
  b += 32, c += 32, start += 32;
  narrowTile(a, aStep, aNext, strips, b, depth, c, cStride, start, startStride);
}

/** Switches every thread to the wide version. One task. */
export function useWideTile(): void {
  store<bool>(IS_WIDE, true);
}
