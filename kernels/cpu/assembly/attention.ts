// Tree attention: q[rows, heads, dim] over k, v[slots, kvHeads, dim].
//
// Every pass walks a list of vectors in blocks of 64: dot products four at a time, exponentials
// across lanes, then a weighted sum. The forward pass keeps a running maximum (online softmax). The
// backward pass rebuilds the weights from logSums twice: by query for dq, then by key for dk and dv.

import { dot, exp, madd, MASKED, maxLanes, shareStart, sumEach, sumLanes, word } from "./simd.ts";

const BLOCK: usize = 64;
// Scratch arrays of one block each, with room for a padded tail.
const OFFSETS: usize = 0;
const WEIGHTS: usize = 512;
const SLOPES: usize = 1024;
const LOG_SUMS: usize = 1536;
const DELTAS: usize = 2048;

/** Pads the block's offsets to a multiple of 4 with one that is safe to read. */
function padOffsets(scratch: usize, count: usize): void {
  v128.store(scratch + count * 4, v128.load32_splat(scratch, OFFSETS), OFFSETS);
}

function listSlots(scratch: usize, slots: usize, count: usize, stride: usize): void {
  for (let at: usize = 0; at < count * 4; at += 16) {
    v128.store(scratch + at, i32x4.mul(v128.load(slots + at), i32x4.splat(i32(stride))), OFFSETS);
  }
  padOffsets(scratch, count);
}

/** out[i] = scale · x · vector i of the block */
function dots(
  scratch: usize,
  count: usize,
  x: usize,
  base: usize,
  dim: usize,
  scale: f32,
  out: usize,
): void {
  for (let i: usize = 0; i < count * 4; i += 16) {
    const offsets = scratch + OFFSETS + i;
    const p0 = base + word(offsets, 0), p1 = base + word(offsets, 1);
    const p2 = base + word(offsets, 2), p3 = base + word(offsets, 3);
    let s0 = f32x4.splat(0), s1 = s0, s2 = s0, s3 = s0;
    for (let at: usize = 0; at < dim * 4; at += 32) {
      const low = v128.load(x + at), high = v128.load(x + at, 16);
      s0 = madd(high, v128.load(p0 + at, 16), madd(low, v128.load(p0 + at), s0));
      s1 = madd(high, v128.load(p1 + at, 16), madd(low, v128.load(p1 + at), s1));
      s2 = madd(high, v128.load(p2 + at, 16), madd(low, v128.load(p2 + at), s2));
      s3 = madd(high, v128.load(p3 + at, 16), madd(low, v128.load(p3 + at), s3));
    }
    v128.store(out + i, f32x4.mul(inline.always(sumEach(s0, s1, s2, s3)), f32x4.splat(scale)));
  }
}

/** sum += Σ weights[i] · vector i of the block, 16 lanes at a time and then a last 8. */
function addWeighted(
  scratch: usize,
  count: usize,
  weights: usize,
  base: usize,
  dim: usize,
  sum: usize,
): void {
  for (const end = sum + dim * 4; sum < end; sum += 64, base += 64) {
    let s0 = v128.load(sum), s1 = v128.load(sum, 16);
    let s2 = v128.load(sum, 32), s3 = v128.load(sum, 48);
    for (let i: usize = 0; i < count * 4; i += 4) {
      const weight = v128.load32_splat(weights + i);
      const vector = base + usize(load<u32>(scratch + i, OFFSETS));
      s0 = madd(weight, v128.load(vector), s0), s1 = madd(weight, v128.load(vector, 16), s1);
      s2 = madd(weight, v128.load(vector, 32), s2), s3 = madd(weight, v128.load(vector, 48), s3);
    }
    v128.store(sum, s0), v128.store(sum, s1, 16);
    if (sum + 32 < end) v128.store(sum, s2, 32), v128.store(sum, s3, 48);
  }
}

function zero(x: usize, length: usize): void {
  for (let at: usize = 0; at < length * 4; at += 16) v128.store(x + at, f32x4.splat(0));
}

function rescale(x: usize, length: usize, factor: v128): void {
  for (let at: usize = 0; at < length * 4; at += 16) {
    v128.store(x + at, f32x4.mul(v128.load(x + at), factor));
  }
}

export function attention(
  task: usize,
  tasks: usize,
  scratch: usize,
  q: usize,
  k: usize,
  v: usize,
  positions: usize,
  pathStarts: usize,
  paths: usize,
  out: usize,
  logSums: usize,
  rows: usize,
  heads: usize,
  kvHeads: usize,
  dim: usize,
): void {
  const scale: f32 = 1 / sqrt(f32(dim)), weights = scratch + WEIGHTS;
  const end = shareStart(rows * heads, task + 1, tasks);
  for (let query = shareStart(rows * heads, task, tasks); query < end; query++) {
    const row = query / heads, kvHead = (query - row * heads) * kvHeads / heads * dim * 4;
    const path = paths + word(pathStarts, row) * 4, length = word(positions, row) + 1;
    const sum = out + query * dim * 4;
    let top = MASKED, total = f32x4.splat(0);
    zero(sum, dim);
    for (let first: usize = 0; first < length; first += BLOCK) {
      const count = min(BLOCK, length - first);
      listSlots(scratch, path + first * 4, count, kvHeads * dim * 4);
      dots(scratch, count, q + query * dim * 4, k + kvHead, dim, scale, weights);
      // The padded lanes repeat a real score, so they cannot raise the maximum.
      let tops = f32x4.splat(top);
      for (let at: usize = 0; at < count * 4; at += 16) {
        tops = f32x4.pmax(tops, v128.load(weights + at));
      }
      const newTop = maxLanes(tops);
      if (first > 0) {
        const shrink = exp(f32x4.splat(top - newTop));
        total = f32x4.mul(total, shrink);
        rescale(sum, dim, shrink);
      }
      top = newTop;
      v128.store(weights + count * 4, f32x4.splat(MASKED));
      for (let at: usize = 0; at < count * 4; at += 16) {
        const weight = inline.always(exp(f32x4.sub(v128.load(weights + at), f32x4.splat(top))));
        v128.store(weights + at, weight);
        total = f32x4.add(total, weight);
      }
      addWeighted(scratch, count, weights, v + kvHead, dim, sum);
    }
    const denominator = sumLanes(total);
    rescale(sum, dim, f32x4.splat(1 / denominator));
    store<f32>(logSums + query * 4, top + Mathf.log(denominator));
  }
}

/** Turns four scores into softmax weights, and four `dOut · v` into the gradients of `q · k`. */
function differentiate(at: usize, logSum: v128, delta: v128, scale: f32): void {
  const weight = inline.always(exp(f32x4.sub(v128.load(at, WEIGHTS), logSum)));
  const centred = f32x4.sub(v128.load(at, SLOPES), delta);
  v128.store(at, weight, WEIGHTS);
  v128.store(at, f32x4.mul(f32x4.mul(weight, centred), f32x4.splat(scale)), SLOPES);
}

/** Writes dq, and each query's `dOut · out` to `deltas` for the pass by key. */
export function attentionQueryGradients(
  task: usize,
  tasks: usize,
  scratch: usize,
  q: usize,
  k: usize,
  v: usize,
  positions: usize,
  pathStarts: usize,
  paths: usize,
  out: usize,
  logSums: usize,
  dOut: usize,
  deltas: usize,
  dq: usize,
  rows: usize,
  heads: usize,
  kvHeads: usize,
  dim: usize,
): void {
  const scale: f32 = 1 / sqrt(f32(dim));
  const end = shareStart(rows * heads, task + 1, tasks);
  for (let query = shareStart(rows * heads, task, tasks); query < end; query++) {
    const row = query / heads, kvHead = (query - row * heads) * kvHeads / heads * dim * 4;
    const path = paths + word(pathStarts, row) * 4, length = word(positions, row) + 1;
    const own = query * dim * 4;
    const delta = dot(dOut + own, out + own, dim);
    store<f32>(deltas + query * 4, delta);
    zero(dq + own, dim);
    for (let first: usize = 0; first < length; first += BLOCK) {
      const count = min(BLOCK, length - first);
      listSlots(scratch, path + first * 4, count, kvHeads * dim * 4);
      dots(scratch, count, q + own, k + kvHead, dim, scale, scratch + WEIGHTS);
      dots(scratch, count, dOut + own, v + kvHead, dim, 1, scratch + SLOPES);
      const logSum = v128.load32_splat(logSums + query * 4);
      for (let at = scratch; at < scratch + count * 4; at += 16) {
        inline.always(differentiate(at, logSum, f32x4.splat(delta), scale));
      }
      addWeighted(scratch, count, scratch + SLOPES, k + kvHead, dim, dq + own);
    }
  }
}

/** Writes dk and dv: each key gathers from the query heads of its descendants. */
export function attentionKeyGradients(
  task: usize,
  tasks: usize,
  scratch: usize,
  q: usize,
  k: usize,
  v: usize,
  ends: usize,
  logSums: usize,
  dOut: usize,
  deltas: usize,
  dk: usize,
  dv: usize,
  rows: usize,
  heads: usize,
  kvHeads: usize,
  dim: usize,
): void {
  const scale: f32 = 1 / sqrt(f32(dim)), group = heads / kvHeads;
  const end = shareStart(rows * kvHeads, task + 1, tasks);
  for (let key = shareStart(rows * kvHeads, task, tasks); key < end; key++) {
    const own = key * dim * 4, endQuery = word(ends, key / kvHeads) * heads;
    zero(dk + own, dim), zero(dv + own, dim);
    for (let query = key * group, inGroup: usize = 0; query < endQuery;) {
      let count: usize = 0;
      for (; count < BLOCK && query < endQuery; count++, query++) {
        const at = scratch + count * 4;
        store<u32>(at, u32(query * dim * 4), OFFSETS);
        store<f32>(at, load<f32>(logSums + query * 4), LOG_SUMS);
        store<f32>(at, load<f32>(deltas + query * 4), DELTAS);
        if (++inGroup == group) inGroup = 0, query += heads - group;
      }
      padOffsets(scratch, count);
      dots(scratch, count, k + own, q, dim, scale, scratch + WEIGHTS);
      dots(scratch, count, v + own, dOut, dim, 1, scratch + SLOPES);
      for (let at = scratch; at < scratch + count * 4; at += 16) {
        inline.always(differentiate(at, v128.load(at, LOG_SUMS), v128.load(at, DELTAS), scale));
      }
      addWeighted(scratch, count, scratch + WEIGHTS, dOut, dim, dv + own);
      addWeighted(scratch, count, scratch + SLOPES, q, dim, dk + own);
    }
  }
}
