// What both directions of attention share: a block of queries of one key head, and the keys it sees.
//
// A key head's queries are numbered row by row. Neighbours usually share most of their paths, so
// each key is listed once, with the range of the block's queries that attend to it. Scores are held
// as [key, query]: a softmax then runs down the lanes, with no sums across them. They are scaled by
// log₂ e, as a power of 2 takes fewer steps than one of e.

import { transpose } from "./pack.ts";
import { copyWords, MASKED, word } from "./simd.ts";
import { tile, ZEROS } from "./tile.ts";

export const QUERIES: usize = 96;
export const KEYS: usize = 96;
/** Keys are scored this many at a time: three tiles. */
export const BAND: usize = 12;
/** From one key's scores to the next key's. */
export const PITCH: usize = QUERIES * 4;
/** From a panel of [query, 16 values] to the next, and from one of [key, 16 values]. */
export const QUERY_PANEL_BYTES: usize = QUERIES * 64 + 64;
export const KEY_PANEL_BYTES: usize = KEYS * 64 + 64;
/** Room for a vector of the longest head for each query, each key, and each key of a band. */
export const QUERY_BYTES: usize = 16 * QUERY_PANEL_BYTES;
export const KEY_BYTES: usize = 16 * KEY_PANEL_BYTES;
export const BAND_BYTES: usize = BAND * 1024;

// Offsets into scratch. The first 1,024 bytes are left to `attendSingle`. A word for each query:
/** The query's index in [rows, heads]. */
export const INDICES: usize = 1024;
export const PATHS: usize = INDICES + QUERIES * 4;
export const LENGTHS: usize = PATHS + QUERIES * 4;
/** The number of keys that the query has in common with the one before. */
export const SHARED: usize = LENGTHS + QUERIES * 4;
// A word for each listed key: its slot, and the range of queries that see it.
export const SLOTS: usize = SHARED + QUERIES * 4;
export const FIRSTS: usize = SLOTS + KEYS * 4;
export const ENDS: usize = FIRSTS + KEYS * 4;
/** Where `listKeys` stopped: the query, and at most how many of its keys are left. */
const CURSOR: usize = ENDS + KEYS * 4;
/** Four rows, packed for a tile. */
const STRIP: usize = CURSOR + 64;
/** The vectors of a band's keys, side by side. */
const BAND_ROWS: usize = STRIP + 4096;
export const SCORES: usize = BAND_ROWS + BAND_BYTES;
export const FREE: usize = SCORES + KEYS * PITCH;

/** The bytes of a head's vector in scratch, where it is padded to whole panels. */
export function paddedBytes(dim: usize): usize {
  return (dim * 4 + 63) & ~63;
}

function commonLength(a: usize, b: usize, limit: usize): usize {
  if (a == b) return limit;
  let i: usize = 0;
  while (i + 4 <= limit && !v128.any_true(v128.xor(v128.load(a + i * 4), v128.load(b + i * 4)))) {
    i += 4;
  }
  while (i < limit && word(a, i) == word(b, i)) i++;
  return i;
}

/** Describes a block's queries. */
export function openBlock(
  scratch: usize,
  first: usize,
  count: usize,
  kvHead: usize,
  heads: usize,
  group: usize,
  positions: usize,
  pathStarts: usize,
  paths: usize,
): void {
  let row = first / group, member = first % group;
  let before: usize = 0, lengthBefore: usize = 0;
  for (let at = scratch; at < scratch + count * 4; at += 4) {
    const path = paths + word(pathStarts, row) * 4, length = word(positions, row) + 1;
    const shared = commonLength(before, path, min(length, lengthBefore));
    store<usize>(at, row * heads + kvHead * group + member, INDICES);
    store<usize>(at, path, PATHS),
      store<usize>(at, length, LENGTHS),
      store<usize>(at, shared, SHARED);
    before = path, lengthBefore = length;
    if (++member == group) member = 0, row++;
  }
  // The last panel is filled with a query that is safe to read.
  for (let i = count; i & 15; i++) {
    store<usize>(scratch + i * 4, word(scratch + INDICES, 0), INDICES);
  }
  store<usize>(scratch, 0, CURSOR), store<usize>(scratch, usize.MAX_VALUE, CURSOR + 4);
}

/** Lists the block's next keys, in the order of the first query that sees them. */
export function listKeys(scratch: usize, queries: usize): usize {
  let query = word(scratch + CURSOR, 0), left = word(scratch + CURSOR, 1), count: usize = 0;
  while (query < queries && count < KEYS) {
    left = min(left, word(scratch + LENGTHS, query));
    const path = word(scratch + PATHS, query), shared = word(scratch + SHARED, query);
    // Going up the path, each key is seen by at least the queries that saw the last.
    for (let end = query + 1; left > shared && count < KEYS; left--, count++) {
      while (end < queries && word(scratch + SHARED, end) >= left) end++;
      const at = scratch + count * 4;
      store<usize>(at, word(path, left - 1), SLOTS),
        store<usize>(at, query, FIRSTS),
        store<usize>(at, end, ENDS);
    }
    if (left == shared) left = usize.MAX_VALUE, query++;
  }
  store<usize>(scratch, query, CURSOR), store<usize>(scratch, left, CURSOR + 4);
  return count;
}

/** The factor that turns `q · k` into a score. */
export function scoreFactor(dim: usize): f32 {
  return Mathf.LOG2E / sqrt(f32(dim));
}

function isSeen(scratch: usize, key: usize, panel: usize): bool {
  return word(scratch + FIRSTS, key) < panel + 16 && word(scratch + ENDS, key) > panel;
}

/** The first key that one of the 16 queries from `panel` on sees. `keys` if there is none. */
export function firstSeen(scratch: usize, keys: usize, panel: usize): usize {
  let key: usize = 0;
  while (key < keys && !isSeen(scratch, key, panel)) key++;
  return key;
}

/** The key after the last that the 16 queries from `panel` on see. They must see one. */
export function endSeen(scratch: usize, keys: usize, panel: usize): usize {
  while (!isSeen(scratch, keys - 1, panel)) keys--;
  return keys;
}

/** The query after the last that sees one of the keys `first .. end`. */
export function endSeeing(scratch: usize, first: usize, end: usize): usize {
  let query: usize = 0;
  for (let key = first; key < end; key++) query = max(query, word(scratch + ENDS, key));
  return query;
}

/** Masks the scores of keys `first .. end` for those of a panel's queries that do not see them. */
export function maskScores(scratch: usize, first: usize, end: usize, panel: usize): void {
  const masked = f32x4.splat(MASKED), four = i32x4.splat(4);
  const firstLanes = i32x4.add(i32x4(0, 1, 2, 3), i32x4.splat(i32(panel)));
  for (let key = first; key < end; key++) {
    const from = word(scratch + FIRSTS, key), to = word(scratch + ENDS, key);
    if (from <= panel && to >= panel + 16) continue;
    const lowest = i32x4.splat(i32(from)), limit = i32x4.splat(i32(to));
    const row = scratch + SCORES + key * PITCH + panel * 4;
    for (
      let at = row, lanes = firstLanes;
      at < row + 64;
      at += 16, lanes = i32x4.add(lanes, four)
    ) {
      const seen = v128.andnot(i32x4.gt_s(limit, lanes), i32x4.gt_s(lowest, lanes));
      v128.store(at, i32x4.relaxed_laneselect(v128.load(at), masked, seen));
    }
  }
}

/** Packs the vectors that the block's queries have in `base` into panels of [dim, 16 queries]. */
export function packQueries(
  scratch: usize,
  padded: usize,
  base: usize,
  dim: usize,
  to: usize,
): void {
  const list = scratch + INDICES, bytes = dim * 4;
  for (let i: usize = 0; i < padded; i += 4) {
    const line0 = base + word(list, i) * bytes, line1 = base + word(list, i + 1) * bytes;
    const line2 = base + word(list, i + 2) * bytes, line3 = base + word(list, i + 3) * bytes;
    transpose(line0, line1, line2, line3, dim, to + (i & ~15) * bytes + (i & 15) * 4, 64);
  }
}

/** Copies the vector at `base + list[i] · stride` to `to + i · pitch`, 16 values every `next`. */
export function copyListed(
  list: usize,
  count: usize,
  base: usize,
  stride: usize,
  dim: usize,
  to: usize,
  pitch: usize,
  next: usize,
): void {
  for (let i: usize = 0; i < count; i++, to += pitch) {
    let from = base + word(list, i) * stride;
    for (let out = to, end = from + dim * 4; from < end; from += 64, out += next) {
      const v0 = v128.load(from), v1 = v128.load(from, 16);
      const v2 = v128.load(from, 32), v3 = v128.load(from, 48);
      v128.store(out, v0), v128.store(out, v1, 16);
      v128.store(out, v2, 32), v128.store(out, v3, 48);
    }
  }
}

/** Copies the padded rows at `from` to the places of the block's queries in `base`. */
export function storeQueries(
  scratch: usize,
  queries: usize,
  from: usize,
  dim: usize,
  base: usize,
): void {
  for (let i: usize = 0; i < queries; i++, from += paddedBytes(dim)) {
    inline.always(copyWords(from, base + word(scratch + INDICES, i) * dim * 4, dim));
  }
}

/** c[rows, 16 · panels] = a · b, for the rows of a band. It may write the band's other rows. */
export function multiplyBand(
  scratch: usize,
  a: usize,
  aStride: usize,
  rows: usize,
  b: usize,
  bNext: usize,
  panels: usize,
  depth: usize,
  c: usize,
  cStride: usize,
): void {
  const strip = scratch + STRIP;
  for (let row: usize = 0; row < rows; row += 4, a += 4 * aStride, c += 4 * cStride) {
    transpose(a, a + aStride, a + 2 * aStride, a + 3 * aStride, depth, strip, 16);
    for (let panel: usize = 0; panel < panels; panel++) {
      tile(strip, 16, 0, 1, b + panel * bNext, depth, c + panel * 64, cStride, ZEROS, 0);
    }
  }
}

/**
 * Multiplies the vectors that the keys `first .. end` of a band have in `base` with the packed
 * queries, into [key, query] at `to`. It skips the panels before and after those that see them.
 */
export function scoreBand(
  scratch: usize,
  first: usize,
  end: usize,
  base: usize,
  stride: usize,
  dim: usize,
  packed: usize,
  to: usize,
): void {
  const rows = scratch + BAND_ROWS, pitch = paddedBytes(dim), count = end - first;
  const query = word(scratch + FIRSTS, first) & ~15;
  const panels = (endSeeing(scratch, first, end) - query + 15) / 16;
  copyListed(scratch + SLOTS + first * 4, count, base, stride, dim, rows, pitch, 64);
  packed += query * dim * 4, to += first * PITCH + query * 4;
  multiplyBand(scratch, rows, pitch, count, packed, dim * 64, panels, dim, to, PITCH);
}

/**
 * Adds `weights[first .. end, query]ᵀ · vectors[first .. end, dim]` to `sums[query, dim]`, for a
 * panel's queries. The keys' vectors are in panels.
 */
export function addWeighted(
  weights: usize,
  vectors: usize,
  first: usize,
  end: usize,
  panel: usize,
  queries: usize,
  dim: usize,
  sums: usize,
): void {
  const pitch = paddedBytes(dim), strips = (min<usize>(16, queries - panel) + 3) / 4;
  weights += first * PITCH + panel * 4, vectors += first * 64, sums += panel * pitch;
  for (let to = sums; to < sums + pitch; to += 64, vectors += KEY_PANEL_BYTES) {
    tile(weights, PITCH, 16, strips, vectors, end - first, to, pitch, to, pitch);
  }
}
