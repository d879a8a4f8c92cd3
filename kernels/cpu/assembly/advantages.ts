// Agent-specific advantage normalization over values[rows, 2] and keys[rows, 2].
//
// A task takes a range of groups. Each row scans its group with the score in one f64 lane and the
// return in the other, masked by whether the keys match. It averages differences from its own
// values, not the values themselves, so equal values give exactly 0.

import { shareStart, word } from "./simd.ts";

function valuesOf(values: usize, row: usize): v128 {
  return f64x2.promote_low_f32x4(v128.load64_zero(values + row * 8));
}

/** All ones in lane 0 if two rows share their opponent, and in lane 1 if also their anchor. */
function peers(keys: usize, row: usize, other: usize): v128 {
  const same = i32x4.eq(v128.load64_zero(keys + row * 8), v128.load64_zero(keys + other * 8));
  return v128.and(
    v128.shuffle<u32>(same, same, 0, 0, 0, 0),
    v128.shuffle<u32>(same, same, 0, 0, 1, 1),
  );
}

export function advantages(
  task: usize,
  tasks: usize,
  _scratch: usize,
  values: usize,
  keys: usize,
  groupStarts: usize,
  out: usize,
  groups: usize,
  stepWeight: f64,
  standardize: bool,
): void {
  const one = f64x2.splat(1), endGroup = shareStart(groups, task + 1, tasks);
  for (let group = shareStart(groups, task, tasks); group < endGroup; group++) {
    const start = word(groupStarts, group), end = word(groupStarts, group + 1);
    for (let row = start; row < end; row++) {
      const own = valuesOf(values, row);
      let count = f64x2.splat(0), sum = count, squares = count;
      for (let other = start; other < end; other++) {
        const mask = peers(keys, row, other);
        const lead = v128.and(f64x2.sub(own, valuesOf(values, other)), mask);
        count = f64x2.add(count, v128.and(one, mask));
        sum = f64x2.add(sum, lead);
        squares = f64x2.add(squares, f64x2.mul(lead, lead));
      }
      let centred = f64x2.div(sum, count);
      if (standardize) {
        const spread = f64x2.sub(squares, f64x2.mul(sum, centred));
        const variance = f64x2.div(spread, f64x2.max(f64x2.sub(count, one), one));
        centred = f64x2.div(centred, f64x2.add(f64x2.sqrt(variance), f64x2.splat(1e-6)));
      }
      const episode = f64x2.extract_lane(f64x2.extract_lane(count, 0) == 1 ? own : centred, 0);
      const step = f64x2.extract_lane(centred, 1);
      store<f32>(out + row * 12, f32(episode));
      store<f32>(out + row * 12, f32(step), 4);
      store<f32>(out + row * 12, f32(episode + stepWeight * step), 8);
    }
  }
}
