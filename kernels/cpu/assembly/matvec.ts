// c[m, n] = start + alpha · a[m, k] · b[n, k]ᵀ for the few rows of decoding, where packing b would cost
// more than the product. k is a multiple of 16, and the arguments are as in `matmul`.
//
// A task owns a range of b's lines, and reads it as four streams straight from its format.

import { BF16, bf16, bytesOf, evens, f16, F32, odds } from "./formats.ts";
import { madd, shareStart, sumLanes } from "./simd.ts";

/** 8 partial sums for each of four lines. */
const SUMS_BYTES: usize = 128;

/** Reorders each 16 values as a 16-bit format yields them: 8 at even places, then 8 at odd ones. */
function deinterleave(from: usize, to: usize, length: usize): void {
  for (const end = from + length * 4; from < end; from += 64, to += 64) {
    for (let half: usize = 0; half < 32; half += 16) {
      const low = v128.load(from + 2 * half), high = v128.load(from + 2 * half, 16);
      v128.store(to + half, v128.shuffle<f32>(low, high, 0, 2, 4, 6));
      v128.store(to + half, v128.shuffle<f32>(low, high, 1, 3, 5, 7), 32);
    }
  }
}

/** sum + x · words, where a 16-bit format's odd values take `xOdd`. */
function addProducts<T>(sum: v128, x: v128, xOdd: v128, words: v128): v128 {
  if (isFloat<T>()) return madd(x, words, sum);
  return madd(
    xOdd,
    inline.always(odds<T>(words)),
    madd(x, inline.always(evens<T>(words)), sum),
  );
}

/** Leaves 8 partial sums for each line at `to`. */
function dotFourAs<T>(
  x: usize,
  line0: usize,
  line1: usize,
  line2: usize,
  line3: usize,
  k: usize,
  to: usize,
): void {
  let l0 = f32x4.splat(0), l1 = l0, l2 = l0, l3 = l0, r0 = l0, r1 = l0, r2 = l0, r3 = l0;
  const end = x + k * 4;
  do {
    const x0 = v128.load(x), x1 = v128.load(x, 16);
    const x2 = isFloat<T>() ? x0 : v128.load(x, 32), x3 = isFloat<T>() ? x1 : v128.load(x, 48);
    l0 = inline.always(addProducts<T>(l0, x0, x2, v128.load(line0)));
    r0 = inline.always(addProducts<T>(r0, x1, x3, v128.load(line0, 16)));
    l1 = inline.always(addProducts<T>(l1, x0, x2, v128.load(line1)));
    r1 = inline.always(addProducts<T>(r1, x1, x3, v128.load(line1, 16)));
    l2 = inline.always(addProducts<T>(l2, x0, x2, v128.load(line2)));
    r2 = inline.always(addProducts<T>(r2, x1, x3, v128.load(line2, 16)));
    l3 = inline.always(addProducts<T>(l3, x0, x2, v128.load(line3)));
    r3 = inline.always(addProducts<T>(r3, x1, x3, v128.load(line3, 16)));
    line0 += 32, line1 += 32, line2 += 32, line3 += 32, x += isFloat<T>() ? 32 : 64;
  } while (x != end);
  v128.store(to, l0), v128.store(to, r0, 16), v128.store(to, l1, 32), v128.store(to, r1, 48);
  v128.store(to, l2, 64), v128.store(to, r2, 80), v128.store(to, l3, 96), v128.store(to, r3, 112);
}

export function dotFourF32(
  x: usize,
  l0: usize,
  l1: usize,
  l2: usize,
  l3: usize,
  k: usize,
  to: usize,
): void {
  inline.always(dotFourAs<f32>(x, l0, l1, l2, l3, k, to));
}

export function dotFourBf16(
  x: usize,
  l0: usize,
  l1: usize,
  l2: usize,
  l3: usize,
  k: usize,
  to: usize,
): void {
  inline.always(dotFourAs<bf16>(x, l0, l1, l2, l3, k, to));
}

export function dotFourF16(
  x: usize,
  l0: usize,
  l1: usize,
  l2: usize,
  l3: usize,
  k: usize,
  to: usize,
): void {
  inline.always(dotFourAs<f16>(x, l0, l1, l2, l3, k, to));
}

export function matvec(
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
): void {
  const sums = scratch, bytes = bStride * bytesOf(format);
  if (format != F32) {
    for (let row: usize = 0; row < m; row++) {
      deinterleave(a + row * aStride * 4, scratch + SUMS_BYTES + row * k * 4, k);
    }
    a = scratch + SUMS_BYTES, aStride = k;
  }
  const first = shareStart(n, task, tasks), end = shareStart(n, task + 1, tasks);
  const apart = (end - first + 3) / 4;
  for (let j = first; j < first + apart; j++) {
    const line1 = b + min(j + apart, end - 1) * bytes,
      line2 = b + min(j + 2 * apart, end - 1) * bytes;
    const line3 = b + min(j + 3 * apart, end - 1) * bytes;
    for (let row: usize = 0; row < m; row++) {
      const x = a + row * aStride * 4, line0 = b + j * bytes;
      if (format == F32) dotFourF32(x, line0, line1, line2, line3, k, sums);
      else if (format == BF16) dotFourBf16(x, line0, line1, line2, line3, k, sums);
      else dotFourF16(x, line0, line1, line2, line3, k, sums);
      for (let column = j, sum = sums; column < end; column += apart, sum += 32) {
        const at = (row * cStride + column) * 4;
        const product = sumLanes(f32x4.add(v128.load(sum), v128.load(sum, 16)));
        store<f32>(c + at, alpha * product + (start ? load<f32>(start + at) : 0));
      }
    }
  }
}
