// Copying operands into the order in which `tile` reads them: a step's values side by side.
// Lanes past the last line, and steps past the last, hold neighbouring data that reaches no result.

import { BF16, bf16, evens, f16, F32, loadFour, odds } from "./formats.ts";
import { fetchLines } from "./simd.ts";

/** Lines shorter than this belong to weights small enough to stay in the cache. */
const LEAST_FETCHED_DEPTH: usize = 256;

/**
 * How far apart groups of 4 lines (strips) or 16 (panels) are. The spare cache line keeps them from
 * falling into the same sets of the cache.
 */
export function groupBytes(depth: usize, group: usize): usize {
  return ((depth + 3) & ~3) * group * 4 + 64;
}

/** Stores one step, or the two that a vector of a 16-bit format holds. */
function storeStep<T>(to: usize, pitch: usize, values: v128): void {
  if (isFloat<T>()) return v128.store(to, values);
  v128.store(to, inline.always(evens<T>(values)));
  v128.store(to + pitch, inline.always(odds<T>(values)));
}

function transposeAs<T>(
  line0: usize,
  line1: usize,
  line2: usize,
  line3: usize,
  depth: usize,
  to: usize,
  pitch: usize,
): void {
  const next = isFloat<T>() ? pitch : 2 * pitch, end = depth * sizeof<T>();
  for (let at: usize = 0; at < end; at += 16) {
    const r0 = v128.load(line0 + at), r1 = v128.load(line1 + at);
    const r2 = v128.load(line2 + at), r3 = v128.load(line3 + at);
    const low01 = v128.shuffle<f32>(r0, r1, 0, 4, 1, 5);
    const high01 = v128.shuffle<f32>(r0, r1, 2, 6, 3, 7);
    const low23 = v128.shuffle<f32>(r2, r3, 0, 4, 1, 5);
    const high23 = v128.shuffle<f32>(r2, r3, 2, 6, 3, 7);
    inline.always(storeStep<T>(to, pitch, v128.shuffle<u64>(low01, low23, 0, 2))), to += next;
    inline.always(storeStep<T>(to, pitch, v128.shuffle<u64>(low01, low23, 1, 3))), to += next;
    inline.always(storeStep<T>(to, pitch, v128.shuffle<u64>(high01, high23, 0, 2))), to += next;
    inline.always(storeStep<T>(to, pitch, v128.shuffle<u64>(high01, high23, 1, 3))), to += next;
  }
}

/** Puts value i of four f32 lines at `to + i · pitch`. `depth` is rounded up to a multiple of 4. */
export function transpose(
  line0: usize,
  line1: usize,
  line2: usize,
  line3: usize,
  depth: usize,
  to: usize,
  pitch: usize,
): void {
  inline.always(transposeAs<f32>(line0, line1, line2, line3, depth, to, pitch));
}

/** Fetches a panel's lines before they are needed. It overwrites the word at `spare`. */
function fetchPanel(from: usize, stride: usize, lines: usize, bytes: usize, spare: usize): void {
  let seen = 0;
  for (; lines > 0; lines--, from += stride) seen |= inline.always(fetchLines(from, bytes));
  store<i32>(spare, seen);
}

function packLinesAs<T>(
  from: usize,
  stride: usize,
  lines: usize,
  depth: usize,
  to: usize,
  group: usize,
): void {
  const last = from + (lines - 1) * stride, next = groupBytes(depth, group);
  for (let line: usize = 0, lane: usize = 0; line < lines; line += 4, from += 4 * stride) {
    if (group == 16 && lane == 0 && depth >= LEAST_FETCHED_DEPTH) {
      fetchPanel(from, stride, min<usize>(16, lines - line), depth * sizeof<T>(), to);
    }
    const second = line + 1 < lines ? from + stride : last;
    const third = line + 2 < lines ? second + stride : last;
    const fourth = line + 3 < lines ? third + stride : last;
    inline.always(
      transposeAs<T>(from, second, third, fourth, depth, to + lane * 4, group * 4),
    );
    lane += 4;
    if (lane == group) lane = 0, to += next;
  }
}

/** Packs an operand stored as [lines, depth] into strips or panels. */
export function packLines(
  from: usize,
  stride: usize,
  lines: usize,
  depth: usize,
  to: usize,
  group: usize,
  format: u32,
): void {
  if (format == F32) packLinesAs<f32>(from, stride, lines, depth, to, group);
  else if (format == BF16) packLinesAs<bf16>(from, stride, lines, depth, to, group);
  else packLinesAs<f16>(from, stride, lines, depth, to, group);
}

/** As `packLines` into strips, for f32 stored as [depth, lines]. */
export function packStrips(
  from: usize,
  stride: usize,
  lines: usize,
  depth: usize,
  to: usize,
): void {
  const stripBytes = groupBytes(depth, 4);
  // Four steps at a time fill a cache line of each strip.
  for (let step: usize = 0; step < depth; step += 4, from += 4 * stride, to += 64) {
    const second = step + 1 < depth ? from + stride : from;
    const third = step + 2 < depth ? second + stride : from;
    const fourth = step + 3 < depth ? third + stride : from;
    for (let at: usize = 0, out = to; at < lines * 4; at += 16, out += stripBytes) {
      v128.store(out, v128.load(from + at)), v128.store(out, v128.load(second + at), 16);
      v128.store(out, v128.load(third + at), 32), v128.store(out, v128.load(fourth + at), 48);
    }
  }
}

function packPanelsAs<T>(
  from: usize,
  stride: usize,
  lines: usize,
  depth: usize,
  to: usize,
): void {
  const panelBytes = groupBytes(depth, 16), four = 4 * sizeof<T>();
  for (; depth > 0; depth--, from += stride, to += 64) {
    for (let line: usize = 0, at = from, out = to; line < lines; line += 16, at += 4 * four) {
      const v0 = inline.always(loadFour<T>(at));
      const v1 = inline.always(loadFour<T>(at + four));
      const v2 = inline.always(loadFour<T>(at + 2 * four));
      const v3 = inline.always(loadFour<T>(at + 3 * four));
      v128.store(out, v0),
        v128.store(out, v1, 16),
        v128.store(out, v2, 32),
        v128.store(out, v3, 48);
      out += panelBytes;
    }
  }
}

/** As `packLines` into panels, for an operand stored as [depth, lines]. */
export function packPanels(
  from: usize,
  stride: usize,
  lines: usize,
  depth: usize,
  to: usize,
  format: u32,
): void {
  if (format == F32) packPanelsAs<f32>(from, stride, lines, depth, to);
  else if (format == BF16) packPanelsAs<bf16>(from, stride, lines, depth, to);
  else packPanelsAs<f16>(from, stride, lines, depth, to);
}
