// Tree attention: q[rows, heads, dim] over k, v[slots, kvHeads, dim]. A task takes a range of blocks.
//
// For each list of keys: scores[key, query] = k · qᵀ in tiles. Then for each panel of 16 queries: an
// online softmax down the lanes, and out[query, dim] += weightsᵀ · v in tiles. In decoding, each row
// also has a tail of keys of its own, which is attended to apart and blended in.

import {
  addWeighted,
  BAND,
  copyListed,
  endSeen,
  firstSeen,
  FREE,
  INDICES,
  KEY_PANEL_BYTES,
  LENGTHS,
  listKeys,
  maskScores,
  openBlock,
  packQueries,
  paddedBytes,
  PATHS,
  PITCH,
  QUERIES,
  QUERY_BYTES,
  scoreBand,
  scoreFactor,
  SCORES,
  SHARED,
  SLOTS,
  storeQueries,
} from "./attention_block.ts";
import { attendSingle } from "./attention_single.ts";
import {
  addRow,
  clearWords,
  exp2,
  fetchLines,
  madd,
  MASKED,
  scale,
  shareStart,
  word,
} from "./simd.ts";

/** Tiles pay when a key serves at least this many queries. */
const LEAST_SHARING: usize = 6;
/** Keys that only one row sees are walked on their own if there are this many. */
const LEAST_TAIL: usize = 16;
/** Shorter heads belong to models whose keys and values stay in the cache. */
const LEAST_FETCHED_DIM: usize = 32;

// Offsets into scratch.
const FULL_LENGTHS: usize = FREE;
const TAIL_OUT: usize = FULL_LENGTHS + QUERIES * 4;
const TOPS: usize = TAIL_OUT + 1088;
const TOTALS: usize = TOPS + QUERIES * 4;
/** What each query's sums are next multiplied with. */
const FACTORS: usize = TOTALS + QUERIES * 4;
const QUERY_PANELS: usize = FACTORS + QUERIES * 4;
const SUMS: usize = QUERY_PANELS + QUERY_BYTES;
const VALUES: usize = SUMS + QUERY_BYTES;

/** Fetches the keys and values of some slots, which a cache of many layers keeps far away. */
function fetchSlots(
  scratch: usize,
  slots: usize,
  count: usize,
  k: usize,
  v: usize,
  stride: usize,
  dim: usize,
): void {
  if (dim < LEAST_FETCHED_DIM) return;
  let seen = 0;
  for (let i: usize = 0; i < count; i++) {
    const at = word(slots, i) * stride;
    seen |= inline.always(fetchLines(k + at, dim * 4)) | inline.always(fetchLines(v + at, dim * 4));
  }
  store<i32>(scratch, seen);
}

/** Multiplies the sums of the queries `first .. end` with their factors. */
function scaleSums(scratch: usize, first: usize, end: usize, pitch: usize): void {
  for (let i = first; i < end; i++) {
    const factor = load<f32>(scratch + i * 4, FACTORS);
    if (factor != 1) inline.always(scale(scratch + SUMS + i * pitch, pitch / 4, factor));
  }
}

/**
 * Turns 8 lanes of scores into weights under a new maximum, and notes by how much that shrinks what
 * was summed under the old one. `state + TOPS` and the arrays after it belong to these lanes.
 */
function softmaxStep(scores: usize, keys: usize, state: usize): void {
  const end = scores + keys * PITCH;
  const old0 = v128.load(state, TOPS), old1 = v128.load(state, TOPS + 16);
  let top0 = old0, top1 = old1;
  for (let at = scores; at < end; at += PITCH) {
    top0 = f32x4.pmax(top0, v128.load(at)), top1 = f32x4.pmax(top1, v128.load(at, 16));
  }
  let total0 = f32x4.splat(0), total1 = total0;
  for (let at = scores; at < end; at += PITCH) {
    const weight0 = inline.always(exp2(f32x4.sub(v128.load(at), top0)));
    const weight1 = inline.always(exp2(f32x4.sub(v128.load(at, 16), top1)));
    v128.store(at, weight0), v128.store(at, weight1, 16);
    total0 = f32x4.add(total0, weight0), total1 = f32x4.add(total1, weight1);
  }
  const shrink0 = inline.always(exp2(f32x4.sub(old0, top0)));
  const shrink1 = inline.always(exp2(f32x4.sub(old1, top1)));
  total0 = madd(v128.load(state, TOTALS), shrink0, total0);
  total1 = madd(v128.load(state, TOTALS + 16), shrink1, total1);
  v128.store(state, top0, TOPS), v128.store(state, top1, TOPS + 16);
  v128.store(state, total0, TOTALS), v128.store(state, total1, TOTALS + 16);
  v128.store(state, shrink0, FACTORS), v128.store(state, shrink1, FACTORS + 16);
}

export function attendBlock(
  scratch: usize,
  queries: usize,
  q: usize,
  k: usize,
  v: usize,
  stride: usize,
  dim: usize,
  out: usize,
  logSums: usize,
): void {
  const padded = (queries + 15) & ~15, pitch = paddedBytes(dim), scores = scratch + SCORES;
  const packed = scratch + QUERY_PANELS, sums = scratch + SUMS, values = scratch + VALUES;
  packQueries(scratch, padded, q, dim, packed);
  scale(packed, padded * dim, scoreFactor(dim));
  clearWords(sums, padded * pitch / 4), clearWords(scratch + TOTALS, padded);
  // Far above a masked score, so that a query which has seen no key yet gives it no weight.
  for (let i: usize = 0; i < padded; i++) store<f32>(scratch + i * 4, MASKED / 2, TOPS);

  for (let keys = listKeys(scratch, queries); keys; keys = listKeys(scratch, queries)) {
    fetchSlots(scratch, scratch + SLOTS, keys, k, v, stride, dim);
    for (let key: usize = 0; key < keys; key += BAND) {
      scoreBand(scratch, key, min(key + BAND, keys), k, stride, dim, packed, scores);
    }
    copyListed(scratch + SLOTS, keys, v, stride, dim, values, 64, KEY_PANEL_BYTES);
    for (let panel: usize = 0; panel < queries; panel += 16) {
      const first = firstSeen(scratch, keys, panel);
      if (first == keys) continue;
      const end = endSeen(scratch, keys, panel), lanes = scores + first * PITCH + panel * 4;
      maskScores(scratch, first, end, panel);
      softmaxStep(lanes, end - first, scratch + panel * 4);
      softmaxStep(lanes + 32, end - first, scratch + panel * 4 + 32);
      scaleSums(scratch, panel, panel + 16, pitch);
      addWeighted(scores, values, first, end, panel, queries, dim, sums);
    }
  }

  for (let i: usize = 0; i < queries; i++) {
    const total = load<f32>(scratch + i * 4, TOTALS);
    const logSum = load<f32>(scratch + i * 4, TOPS) * Mathf.LN2 + Mathf.log(total);
    store<f32>(scratch + i * 4, 1 / total, FACTORS);
    store<f32>(logSums + word(scratch + INDICES, i) * 4, logSum);
  }
  scaleSums(scratch, 0, queries, pitch);
  storeQueries(scratch, queries, sums, dim, out);
}

/** Takes the long tails off the block's paths. Returns whether tiles pay for what is left. */
function cutTails(scratch: usize, queries: usize, firstMember: usize, group: usize): bool {
  let pairs: usize = 0, keys: usize = 0;
  for (
    let first: usize = 0, end = group - firstMember;
    first < queries;
    first = end, end += group
  ) {
    const full = word(scratch + LENGTHS, first), shared = word(scratch + SHARED, first);
    const needed = max(max<usize>(1, shared), end < queries ? word(scratch + SHARED, end) : 0);
    const length = group < LEAST_SHARING && full >= needed + LEAST_TAIL ? needed : full;
    for (let i = first; i < min(end, queries); i++, pairs += length) {
      store<usize>(scratch + i * 4, full, FULL_LENGTHS),
        store<usize>(scratch + i * 4, length, LENGTHS);
      if (i > first) store<usize>(scratch + i * 4, length, SHARED);
    }
    keys += length - shared;
  }
  return pairs >= LEAST_SHARING * keys;
}

/** Joins the results of two parts of a path, and returns the whole path's log-sum. */
function blend(out: usize, logSum: f32, other: usize, otherLogSum: f32, dim: usize): f32 {
  const top = max(logSum, otherLogSum);
  const weight = Mathf.exp(logSum - top), otherWeight = Mathf.exp(otherLogSum - top);
  const total = weight + otherWeight;
  scale(out, dim, weight / total), scale(other, dim, otherWeight / total);
  addRow(other, out, dim);
  return top + Mathf.log(total);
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
  const group = heads / kvHeads, bytes = dim * 4, stride = kvHeads * bytes;
  // One block for each of an odd number of heads could not be shared evenly.
  const isHalved = kvHeads % 2 == 1 && rows * group > 16 && rows * group <= QUERIES;
  const size = isHalved ? (rows + 1) / 2 * group : QUERIES;
  const blocks = (rows * group + size - 1) / size * kvHeads;
  const end = shareStart(blocks, task + 1, tasks);
  for (let block = shareStart(blocks, task, tasks); block < end; block++) {
    const kvHead = block % kvHeads, first = block / kvHeads * size;
    const queries = min(size, rows * group - first),
      keys = k + kvHead * bytes,
      values = v + kvHead * bytes;
    openBlock(scratch, first, queries, kvHead, heads, group, positions, pathStarts, paths);
    const isTiled = cutTails(scratch, queries, first % group, group);
    if (isTiled) attendBlock(scratch, queries, q, keys, values, stride, dim, out, logSums);
    for (let i: usize = 0; i < queries; i++) {
      const done = isTiled ? word(scratch + LENGTHS, i) : 0,
        left = word(scratch + FULL_LENGTHS, i) - done;
      if (!left) continue;
      const index = word(scratch + INDICES, i),
        at = index * bytes,
        tail = word(scratch + PATHS, i) + done * 4;
      if ((first + i) % group == 0) fetchSlots(scratch, tail, left, keys, values, stride, dim);
      const sum = done ? scratch + TAIL_OUT : out + at;
      let logSum = attendSingle(scratch, q + at, keys, values, stride, tail, left, dim, sum);
      if (done) logSum = blend(out + at, load<f32>(logSums + index * 4), sum, logSum, dim);
      store<f32>(logSums + index * 4, logSum);
    }
  }
}
