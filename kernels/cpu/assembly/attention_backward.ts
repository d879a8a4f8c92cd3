// The gradients of tree attention in one pass of five tiled products, with weights rebuilt from logSums.
//
// A task takes one key head of one chunk of rows. In preorder, the keys it meets are its own rows,
// whose gradients it writes, or ancestors of its first row. Its shares of those go to
// shares[chunk, position, kvHeads, 2, dim], which `addAncestorShares` then adds in order.

import {
  addWeighted,
  BAND,
  BAND_BYTES,
  copyListed,
  endSeeing,
  endSeen,
  FIRSTS,
  firstSeen,
  FREE,
  INDICES,
  KEY_PANEL_BYTES,
  KEYS,
  listKeys,
  maskScores,
  multiplyBand,
  openBlock,
  packQueries,
  paddedBytes,
  PITCH,
  QUERIES,
  QUERY_BYTES,
  QUERY_PANEL_BYTES,
  scoreBand,
  scoreFactor,
  SCORES,
  SLOTS,
  storeQueries,
} from "./attention_block.ts";
import { addRow, clearWords, dot, exp2, scale, shareStart, word } from "./simd.ts";

// Offsets into scratch. Slopes are the gradients of the scores.
const SLOPES: usize = FREE;
const LOG_SUMS: usize = SLOPES + KEYS * PITCH;
/** Each query's `dOut · out`. */
const DELTAS: usize = LOG_SUMS + QUERIES * 4;
const KEY_SUMS: usize = DELTAS + QUERIES * 4;
const VALUE_SUMS: usize = KEY_SUMS + BAND_BYTES;
const QUERY_PANELS: usize = VALUE_SUMS + BAND_BYTES;
/** Panels of [query, 16 values], as is D_OUT_ROWS. */
const QUERY_ROWS: usize = QUERY_PANELS + QUERY_BYTES;
const D_OUT_PANELS: usize = QUERY_ROWS + QUERY_BYTES;
const D_OUT_ROWS: usize = D_OUT_PANELS + QUERY_BYTES;
const QUERY_SUMS: usize = D_OUT_ROWS + QUERY_BYTES;
const KEY_ROWS: usize = QUERY_SUMS + QUERY_BYTES;

function loadQueries(
  scratch: usize,
  queries: usize,
  q: usize,
  out: usize,
  logSums: usize,
  dOut: usize,
  dim: usize,
): void {
  const padded = (queries + 15) & ~15, bytes = dim * 4, indices = scratch + INDICES;
  packQueries(scratch, padded, q, dim, scratch + QUERY_PANELS);
  scale(scratch + QUERY_PANELS, padded * dim, scoreFactor(dim));
  packQueries(scratch, padded, dOut, dim, scratch + D_OUT_PANELS);
  copyListed(indices, queries, q, bytes, dim, scratch + QUERY_ROWS, 64, QUERY_PANEL_BYTES);
  copyListed(indices, queries, dOut, bytes, dim, scratch + D_OUT_ROWS, 64, QUERY_PANEL_BYTES);
  clearWords(scratch + QUERY_SUMS, padded * paddedBytes(dim) / 4);
  for (let i: usize = 0; i < padded; i++) {
    const index = word(indices, i);
    store<f32>(scratch + i * 4, load<f32>(logSums + index * 4) * Mathf.LOG2E, LOG_SUMS);
    store<f32>(
      scratch + i * 4,
      inline.always(dot(dOut + index * bytes, out + index * bytes, dim)),
      DELTAS,
    );
  }
}

/** In 8 lanes, turns scores into weights, and `dOut · v` into the gradients of `q · k`. */
function differentiate(at: usize, keys: usize, state: usize, factor: f32): void {
  const logSum0 = v128.load(state, LOG_SUMS), logSum1 = v128.load(state, LOG_SUMS + 16);
  const delta0 = v128.load(state, DELTAS), delta1 = v128.load(state, DELTAS + 16);
  for (const end = at + keys * PITCH, unit = f32x4.splat(factor); at < end; at += PITCH) {
    const weight0 = inline.always(exp2(f32x4.sub(v128.load(at, SCORES), logSum0)));
    const weight1 = inline.always(exp2(f32x4.sub(v128.load(at, SCORES + 16), logSum1)));
    const slope0 = f32x4.mul(f32x4.mul(weight0, unit), f32x4.sub(v128.load(at, SLOPES), delta0));
    const slope1 = f32x4.mul(
      f32x4.mul(weight1, unit),
      f32x4.sub(v128.load(at, SLOPES + 16), delta1),
    );
    v128.store(at, weight0, SCORES), v128.store(at, weight1, SCORES + 16);
    v128.store(at, slope0, SLOPES), v128.store(at, slope1, SLOPES + 16);
  }
}

/** Leaves the slopes of the keys `first .. end`, and their gradients in KEY_SUMS and VALUE_SUMS. */
export function differentiateBand(
  scratch: usize,
  queries: usize,
  first: usize,
  end: usize,
  k: usize,
  v: usize,
  stride: usize,
  dim: usize,
): void {
  scoreBand(scratch, first, end, k, stride, dim, scratch + QUERY_PANELS, scratch + SCORES);
  scoreBand(scratch, first, end, v, stride, dim, scratch + D_OUT_PANELS, scratch + SLOPES);
  const firstQuery = word(scratch + FIRSTS, first), endQuery = endSeeing(scratch, first, end);
  const keys = end - first, band = scratch + first * PITCH, factor: f32 = 1 / sqrt(f32(dim));
  let panel = firstQuery & ~15;
  for (; panel < endQuery; panel += 16) {
    maskScores(scratch, first, end, panel);
    differentiate(band + panel * 4, keys, scratch + panel * 4, factor);
    differentiate(band + panel * 4 + 32, keys, scratch + panel * 4 + 32, factor);
  }
  // A later panel may see keys on both sides of these, and then sums over them too.
  for (let key: usize = 0; key < keys && panel < queries; key++) {
    inline.always(clearWords(band + SLOPES + key * PITCH + panel * 4, QUERIES - panel));
  }

  const a = band + firstQuery * 4, b = scratch + firstQuery * 64, next = QUERY_PANEL_BYTES;
  const pitch = paddedBytes(dim), panels = pitch / 64, depth = endQuery - firstQuery;
  const dk = scratch + KEY_SUMS, dv = scratch + VALUE_SUMS;
  multiplyBand(scratch, a + SLOPES, PITCH, keys, b + QUERY_ROWS, next, panels, depth, dk, pitch);
  multiplyBand(scratch, a + SCORES, PITCH, keys, b + D_OUT_ROWS, next, panels, depth, dv, pitch);
}

/** Adds the listed keys' terms to the gradients of the queries. */
function sumOverKeys(
  scratch: usize,
  queries: usize,
  keys: usize,
  k: usize,
  stride: usize,
  dim: usize,
): void {
  const vectors = scratch + KEY_ROWS, sums = scratch + QUERY_SUMS;
  copyListed(scratch + SLOTS, keys, k, stride, dim, vectors, 64, KEY_PANEL_BYTES);
  for (let panel: usize = 0; panel < queries; panel += 16) {
    const first = firstSeen(scratch, keys, panel);
    if (first == keys) continue;
    const end = endSeen(scratch, keys, panel);
    addWeighted(scratch + SLOPES, vectors, first, end, panel, queries, dim, sums);
  }
}

/** `depth` is the largest position at which a chunk starts. */
export function attentionBackward(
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
  dq: usize,
  dk: usize,
  dv: usize,
  shares: usize,
  depth: usize,
  rows: usize,
  heads: usize,
  kvHeads: usize,
  dim: usize,
): void {
  const chunk = task / kvHeads, kvHead = task % kvHeads, group = heads / kvHeads;
  const firstRow = shareStart(rows, chunk, tasks / kvHeads),
    endRow = shareStart(rows, chunk + 1, tasks / kvHeads);
  const bytes = dim * 4, stride = kvHeads * bytes, own = kvHead * bytes, slots = scratch + SLOTS;
  k += own, v += own, dk += own, dv += own, shares += 2 * (chunk * depth * stride + own);
  for (let i: usize = 0; i < word(positions, firstRow); i++) {
    clearWords(shares + 2 * i * stride, 2 * dim);
  }
  for (let row = firstRow; row < endRow; row++) {
    clearWords(dk + row * stride, dim), clearWords(dv + row * stride, dim);
  }

  for (let first = firstRow * group; first < endRow * group; first += QUERIES) {
    const queries = min(QUERIES, endRow * group - first);
    openBlock(scratch, first, queries, kvHead, heads, group, positions, pathStarts, paths);
    loadQueries(scratch, queries, q, out, logSums, dOut, dim);
    for (let keys = listKeys(scratch, queries); keys; keys = listKeys(scratch, queries)) {
      for (let key: usize = 0; key < keys; key++) {
        if (key % BAND == 0) {
          differentiateBand(scratch, queries, key, min(key + BAND, keys), k, v, stride, dim);
        }
        const slot = word(slots, key), sums = scratch + key % BAND * paddedBytes(dim);
        const share = shares + 2 * word(positions, slot) * stride, isOwn = slot >= firstRow;
        inline.always(addRow(sums + KEY_SUMS, isOwn ? dk + slot * stride : share, dim));
        inline.always(addRow(sums + VALUE_SUMS, isOwn ? dv + slot * stride : share + bytes, dim));
      }
      sumOverKeys(scratch, queries, keys, k, stride, dim);
    }
    storeQueries(scratch, queries, scratch + QUERY_SUMS, dim, dq);
  }
}

/** A task takes a range of positions, as different positions are never the same slot. */
export function addAncestorShares(
  task: usize,
  tasks: usize,
  _scratch: usize,
  positions: usize,
  pathStarts: usize,
  paths: usize,
  dk: usize,
  dv: usize,
  shares: usize,
  depth: usize,
  chunks: usize,
  rows: usize,
  kvHeads: usize,
  dim: usize,
): void {
  const bytes = dim * 4, stride = kvHeads * bytes;
  for (let chunk: usize = 1; chunk < chunks; chunk++) {
    const row = shareStart(rows, chunk, chunks), path = paths + word(pathStarts, row) * 4;
    const end = min(word(positions, row), shareStart(depth, task + 1, tasks));
    for (let position = shareStart(depth, task, tasks); position < end; position++) {
      const share = shares + 2 * (chunk * depth + position) * stride,
        slot = word(path, position) * stride;
      for (let at: usize = 0; at < stride; at += bytes) {
        addRow(share + 2 * at, dk + slot + at, dim),
          addRow(share + 2 * at + bytes, dv + slot + at, dim);
      }
    }
  }
}
