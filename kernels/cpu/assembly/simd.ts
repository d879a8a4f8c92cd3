// What every kernel shares. Pointers and strides count bytes; sizes count elements.
//
// An exported kernel takes (task, tasks, scratch, …) and does one of `tasks` disjoint shares of the
// work. `scratch` is the calling thread's own. No result depends on the thread that computes it.

/** The first of `total` items that belongs to a task. */
export function shareStart(total: usize, task: usize, tasks: usize): usize {
  return usize(u64(total) * u64(task) / u64(tasks));
}

export function word(array: usize, index: usize): usize {
  return usize(load<u32>(array + index * 4));
}

/** a · b + c */
export function madd(a: v128, b: v128, c: v128): v128 {
  return f32x4.relaxed_madd(a, b, c);
}

export function sumLanes(x: v128): f32 {
  const pairs = f32x4.add(x, v128.shuffle<f32>(x, x, 2, 3, 0, 1));
  return f32x4.extract_lane(pairs, 0) + f32x4.extract_lane(pairs, 1);
}

export function maxLanes(x: v128): f32 {
  const pairs = f32x4.pmax(x, v128.shuffle<f32>(x, x, 2, 3, 0, 1));
  return f32x4.extract_lane(f32x4.pmax(pairs, v128.shuffle<f32>(pairs, pairs, 1, 0, 3, 2)), 0);
}

/** The sums of four vectors, one in each lane. */
export function sumEach(a: v128, b: v128, c: v128, d: v128): v128 {
  const ab = f32x4.add(v128.shuffle<f32>(a, b, 0, 4, 1, 5), v128.shuffle<f32>(a, b, 2, 6, 3, 7));
  const cd = f32x4.add(v128.shuffle<f32>(c, d, 0, 4, 1, 5), v128.shuffle<f32>(c, d, 2, 6, 3, 7));
  return f32x4.add(v128.shuffle<f32>(ab, cd, 0, 1, 4, 5), v128.shuffle<f32>(ab, cd, 2, 3, 6, 7));
}

/** `length` is a multiple of 4. */
export function dot(a: usize, b: usize, length: usize): f32 {
  let sum = f32x4.splat(0);
  for (let at: usize = 0; at < length * 4; at += 16) {
    sum = madd(v128.load(a + at), v128.load(b + at), sum);
  }
  return sumLanes(sum);
}

/** Loads four values, of which only `valid` count; the other lanes get `fill`. */
export function loadSome(at: usize, valid: usize, fill: f32): v128 {
  if (valid >= 4) return v128.load(at);
  const keep = i32x4.lt_s(i32x4(0, 1, 2, 3), i32x4.splat(i32(valid)));
  return v128.bitselect(v128.load(at), f32x4.splat(fill), keep);
}

/** Stores the first `valid` lanes, at least one, and touches nothing after them. */
export function storeSome(at: usize, valid: usize, x: v128): void {
  if (valid >= 4) return v128.store(at, x);
  store<f32>(at, f32x4.extract_lane(x, 0));
  if (valid > 1) store<f32>(at, f32x4.extract_lane(x, 1), 4);
  if (valid > 2) store<f32>(at, f32x4.extract_lane(x, 2), 8);
}

/** A score whose exponential is 0 but whose product with 0 is not NaN. */
export const MASKED: f32 = -1e30;

/** V8 rebuilds a literal vector at each use. A load from a fixed address is one instruction. */
// deno-fmt-ignore
const EXP = memory.data<f32>([
  -80, 88, 1.44269504, 12583039, -0.693359375, 2.12194440e-4,
  1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1,
]);

/** eˣ as 2ⁿ · eʳ with |r| ≤ ln 2 / 2. Below −80 it is 0, which keeps slow subnormals away. */
export function exp(x: v128): v128 {
  const least = v128.load32_splat(EXP), one = v128.load32_splat(EXP, 44);
  const clamped = f32x4.pmin(f32x4.pmax(x, least), v128.load32_splat(EXP, 4));
  // Adding 1.5 · 2²³ + 127 rounds to a whole n, and leaves the biased exponent in the low bits.
  const bias = v128.load32_splat(EXP, 12), biased = madd(clamped, v128.load32_splat(EXP, 8), bias);
  const n = f32x4.sub(biased, bias);
  // ln 2 in two parts, the first short enough for an exact product.
  const r = madd(n, v128.load32_splat(EXP, 20), madd(n, v128.load32_splat(EXP, 16), clamped));
  let series = madd(r, v128.load32_splat(EXP, 24), v128.load32_splat(EXP, 28));
  series = madd(r, series, v128.load32_splat(EXP, 32));
  series = madd(r, series, v128.load32_splat(EXP, 36));
  series = madd(r, series, v128.load32_splat(EXP, 40));
  series = madd(r, madd(r, series, one), one);
  return v128.andnot(f32x4.mul(series, i32x4.shl(biased, 23)), f32x4.lt(x, least));
}

/** The least power, 1.5 · 2²³ + 127, and a minimax polynomial that is within 1.1e-7 of 2ʳ. */
// deno-fmt-ignore
const EXP2 = memory.data<f32>([
  -115, 12583039, 0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1,
]);

/** 2ˣ for x < 127, in fewer steps than `exp`. It too is 0 before it would be subnormal. */
export function exp2(x: v128): v128 {
  const bias = v128.load32_splat(EXP2, 4), biased = f32x4.add(x, bias);
  const r = f32x4.sub(x, f32x4.sub(biased, bias));
  let series = madd(r, v128.load32_splat(EXP2, 8), v128.load32_splat(EXP2, 12));
  series = madd(r, series, v128.load32_splat(EXP2, 16));
  series = madd(r, series, v128.load32_splat(EXP2, 20));
  series = madd(r, series, v128.load32_splat(EXP2, 24));
  series = madd(r, series, v128.load32_splat(EXP2, 28));
  const power = f32x4.mul(series, i32x4.shl(biased, 23));
  return v128.andnot(power, f32x4.lt(x, v128.load32_splat(EXP2)));
}

// `memory.fill` and `memory.copy` are slow on shared memory.

export function clearWords(to: usize, count: usize): void {
  for (; count >= 4; count -= 4, to += 16) v128.store(to, f32x4.splat(0));
  for (; count > 0; count--, to += 4) store<u32>(to, 0);
}

export function copyWords(from: usize, to: usize, count: usize): void {
  for (; count >= 4; count -= 4, from += 16, to += 16) v128.store(to, v128.load(from));
  for (; count > 0; count--, from += 4, to += 4) store<u32>(to, load<u32>(from));
}

/**
 * WebAssembly has no prefetch, so this reads a word of each cache line. That is so little work that
 * many lines are on their way from memory at once. The caller must store the result somewhere.
 */
export function fetchLines(from: usize, bytes: usize): i32 {
  let seen = 0;
  for (const end = from + bytes; from < end; from += 64) seen |= load<i32>(from);
  return seen;
}

/** Adds `from` to `to`. `length` is a multiple of 4. */
export function addRow(from: usize, to: usize, length: usize): void {
  for (; length >= 8; length -= 8, from += 32, to += 32) {
    const first = f32x4.add(v128.load(to), v128.load(from));
    const second = f32x4.add(v128.load(to, 16), v128.load(from, 16));
    v128.store(to, first), v128.store(to, second, 16);
  }
  if (length) v128.store(to, f32x4.add(v128.load(to), v128.load(from)));
}

/** `length` is a multiple of 8. */
export function scale(x: usize, length: usize, factor: f32): void {
  for (const end = x + length * 4, lanes = f32x4.splat(factor); x < end; x += 32) {
    const first = f32x4.mul(v128.load(x), lanes), second = f32x4.mul(v128.load(x, 16), lanes);
    v128.store(x, first), v128.store(x, second, 16);
  }
}
