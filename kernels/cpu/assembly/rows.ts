// The kernels that treat each row of [rows, width] on its own: gather, RMSNorm, rotary positions and
// SwiGLU. Widths are multiples of 4, and a task takes a range of rows.

import { dot, exp, madd, shareStart, sumLanes, word } from "./simd.ts";

export function gather(
  task: usize,
  tasks: usize,
  _scratch: usize,
  table: usize,
  indices: usize,
  out: usize,
  rows: usize,
  width: usize,
): void {
  const bytes = width * 4, end = shareStart(rows, task + 1, tasks);
  for (let row = shareStart(rows, task, tasks); row < end; row++) {
    const from = table + word(indices, row) * bytes, to = out + row * bytes;
    for (let at: usize = 0; at < bytes; at += 16) v128.store(to + at, v128.load(from + at));
  }
}

function addRow(from: usize, to: usize, width: usize): void {
  for (let at: usize = 0; at < width * 4; at += 16) {
    v128.store(to + at, f32x4.add(v128.load(to + at), v128.load(from + at)));
  }
}

export function gatherBackward(
  task: usize,
  tasks: usize,
  _scratch: usize,
  dOut: usize,
  targets: usize,
  starts: usize,
  sources: usize,
  dTable: usize,
  count: usize,
  width: usize,
): void {
  const end = shareStart(count, task + 1, tasks);
  for (let target = shareStart(count, task, tasks); target < end; target++) {
    const to = dTable + word(targets, target) * width * 4;
    for (let i = word(starts, target); i < word(starts, target + 1); i++) {
      addRow(dOut + word(sources, i) * width * 4, to, width);
    }
  }
}

/** Adds every row to `sum`, in order. One task. */
export function sumRows(
  _task: usize,
  _tasks: usize,
  _scratch: usize,
  x: usize,
  sum: usize,
  rows: usize,
  width: usize,
): void {
  for (let row: usize = 0; row < rows; row++) addRow(x + row * width * 4, sum, width);
}

function inverseRms(x: usize, width: usize, epsilon: f32): f32 {
  return 1 / sqrt(dot(x, x, width) / f32(width) + epsilon);
}

export function rmsNorm(
  task: usize,
  tasks: usize,
  _scratch: usize,
  x: usize,
  gain: usize,
  y: usize,
  rows: usize,
  width: usize,
  epsilon: f32,
): void {
  const bytes = width * 4, end = shareStart(rows, task + 1, tasks) * bytes;
  for (let row = shareStart(rows, task, tasks) * bytes; row < end; row += bytes) {
    const inverse = f32x4.splat(inverseRms(x + row, width, epsilon));
    for (let at: usize = 0; at < bytes; at += 16) {
      const normed = f32x4.mul(v128.load(x + row + at), inverse);
      v128.store(y + row + at, f32x4.mul(normed, v128.load(gain + at)));
    }
  }
}

/** Unless `gainShares` is 0, each task adds its share of the gain's gradient to its own row of it. */
export function rmsNormBackward(
  task: usize,
  tasks: usize,
  _scratch: usize,
  x: usize,
  gain: usize,
  dy: usize,
  dx: usize,
  gainShares: usize,
  rows: usize,
  width: usize,
  epsilon: f32,
  accumulate: bool,
): void {
  const bytes = width * 4, end = shareStart(rows, task + 1, tasks) * bytes;
  const share = gainShares + task * bytes;
  for (let row = shareStart(rows, task, tasks) * bytes; row < end; row += bytes) {
    const inverse = inverseRms(x + row, width, epsilon);
    let along = f32x4.splat(0);
    for (let at: usize = 0; at < bytes; at += 16) {
      const dNormed = f32x4.mul(v128.load(dy + row + at), v128.load(gain + at));
      along = madd(dNormed, v128.load(x + row + at), along);
    }
    const pull = f32x4.splat(-sumLanes(along) * inverse / f32(width));
    for (let at: usize = 0; at < bytes; at += 16) {
      const normed = f32x4.mul(v128.load(x + row + at), f32x4.splat(inverse));
      const slope = v128.load(dy + row + at);
      const tangent = madd(normed, pull, f32x4.mul(slope, v128.load(gain + at)));
      const before = accumulate ? v128.load(dx + row + at) : f32x4.splat(0);
      v128.store(dx + row + at, madd(tangent, f32x4.splat(inverse), before));
      if (gainShares) v128.store(share + at, madd(slope, normed, v128.load(share + at)));
    }
  }
}

export function rope(
  task: usize,
  tasks: usize,
  _scratch: usize,
  x: usize,
  positions: usize,
  angles: usize,
  rows: usize,
  heads: usize,
  dim: usize,
  direction: f32,
): void {
  const half = dim * 2, end = shareStart(rows, task + 1, tasks);
  for (let row = shareStart(rows, task, tasks); row < end; row++) {
    const cosines = angles + word(positions, row) * dim * 4;
    for (let at: usize = 0; at < half; at += 16) {
      const cos = v128.load(cosines + at);
      const sin = f32x4.mul(v128.load(cosines + half + at), f32x4.splat(direction));
      for (let head: usize = 0; head < heads; head++) {
        const pair = x + (row * heads + head) * dim * 4 + at;
        const first = v128.load(pair), second = v128.load(pair + half);
        v128.store(pair, f32x4.sub(f32x4.mul(first, cos), f32x4.mul(second, sin)));
        v128.store(pair + half, madd(second, cos, f32x4.mul(first, sin)));
      }
    }
  }
}

function sigmoid(x: v128): v128 {
  return f32x4.div(f32x4.splat(1), f32x4.add(f32x4.splat(1), inline.always(exp(f32x4.neg(x)))));
}

export function swiglu(
  task: usize,
  tasks: usize,
  _scratch: usize,
  gate: usize,
  up: usize,
  out: usize,
  length: usize,
): void {
  const end = shareStart(length / 4, task + 1, tasks) * 16;
  for (let at = shareStart(length / 4, task, tasks) * 16; at < end; at += 16) {
    const x = v128.load(gate + at);
    v128.store(out + at, f32x4.mul(f32x4.mul(x, inline.always(sigmoid(x))), v128.load(up + at)));
  }
}

export function swigluBackward(
  task: usize,
  tasks: usize,
  _scratch: usize,
  gate: usize,
  up: usize,
  dOut: usize,
  length: usize,
): void {
  const end = shareStart(length / 4, task + 1, tasks) * 16;
  for (let at = shareStart(length / 4, task, tasks) * 16; at < end; at += 16) {
    const x = v128.load(gate + at), slope = v128.load(dOut + at);
    const open = inline.always(sigmoid(x)), silu = f32x4.mul(x, open);
    const dSilu = madd(silu, f32x4.sub(f32x4.splat(1), open), open);
    v128.store(gate + at, f32x4.mul(f32x4.mul(slope, v128.load(up + at)), dSilu));
    v128.store(up + at, f32x4.mul(slope, silu));
  }
}
