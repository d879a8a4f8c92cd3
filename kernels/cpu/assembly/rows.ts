// The kernels that treat each row of [rows, width] on its own: gathers, sums and
// SwiGLU. Widths are multiples of 4, and a task takes a range of rows.

import { BF16, bf16, bytesOf, f16, F32, loadFour } from "./formats.ts";
import { addRow, clearWords, copyWords, exp, madd, shareStart, word } from "./simd.ts";

function widenRow<T>(from: usize, to: usize, width: usize): void {
  for (let i: usize = 0; i < width; i += 4) v128.store(to + i * 4, loadFour<T>(from + i * 2));
}

export function gather(
  task: usize,
  tasks: usize,
  _scratch: usize,
  table: usize,
  indices: usize,
  out: usize,
  rows: usize,
  width: usize,
  format: u32,
): void {
  const size = bytesOf(format), end = shareStart(rows, task + 1, tasks);
  for (let row = shareStart(rows, task, tasks); row < end; row++) {
    const from = table + word(indices, row) * width * size, to = out + row * width * 4;
    if (format == F32) inline.always(copyWords(from, to, width));
    else if (format == BF16) widenRow<bf16>(from, to, width);
    else widenRow<f16>(from, to, width);
  }
}

/** Copies `length` words, or clears them if `from` is 0. */
export function copy(
  task: usize,
  tasks: usize,
  _scratch: usize,
  from: usize,
  to: usize,
  length: usize,
): void {
  const first = shareStart(length, task, tasks),
    count = shareStart(length, task + 1, tasks) - first;
  if (from) copyWords(from + first * 4, to + first * 4, count);
  else clearWords(to + first * 4, count);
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

/** Adds `bias` to every row. */
export function addBias(
  task: usize,
  tasks: usize,
  _scratch: usize,
  bias: usize,
  y: usize,
  rows: usize,
  width: usize,
): void {
  const end = shareStart(rows, task + 1, tasks);
  for (let row = shareStart(rows, task, tasks); row < end; row++) {
    addRow(bias, y + row * width * 4, width);
  }
}

const ONE = memory.data<f32>([1]);

function sigmoid(x: v128): v128 {
  const one = v128.load32_splat(ONE);
  return f32x4.div(one, f32x4.add(one, inline.always(exp(f32x4.neg(x)))));
}

export function swiglu(
  task: usize,
  tasks: usize,
  _scratch: usize,
  gateUp: usize,
  out: usize,
  rows: usize,
  width: usize,
): void {
  const bytes = width * 4, end = shareStart(rows, task + 1, tasks) * bytes;
  for (let row = shareStart(rows, task, tasks) * bytes; row < end; row += bytes) {
    let gate = gateUp + 2 * row, up = gate + bytes, to = out + row;
    for (let left = width / 4; left > 0; left--, gate += 16, up += 16, to += 16) {
      const x = v128.load(gate);
      v128.store(to, f32x4.mul(f32x4.mul(x, inline.always(sigmoid(x))), v128.load(up)));
    }
  }
}

/** The gradient of a gate, given its sigmoid and the gradient of its silu. */
function gateSlope(gate: v128, open: v128, slope: v128): v128 {
  const closed = f32x4.sub(v128.load32_splat(ONE), open);
  return f32x4.mul(slope, madd(f32x4.mul(gate, open), closed, open));
}

export function swigluBackward(
  task: usize,
  tasks: usize,
  _scratch: usize,
  gateUp: usize,
  dOut: usize,
  rows: usize,
  width: usize,
): void {
  const bytes = width * 4, end = shareStart(rows, task + 1, tasks) * bytes;
  for (let row = shareStart(rows, task, tasks) * bytes; row < end; row += bytes) {
    let gate = gateUp + 2 * row, up = gate + bytes, from = dOut + row;
    for (let left = width / 4; left > 0; left--, gate += 16, up += 16, from += 16) {
      const x = v128.load(gate), slope = v128.load(from), open = inline.always(sigmoid(x));
      v128.store(gate, inline.always(gateSlope(x, open, f32x4.mul(slope, v128.load(up)))));
      v128.store(up, f32x4.mul(slope, f32x4.mul(x, open)));
    }
  }
}
