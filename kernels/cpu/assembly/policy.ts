// The loss over logits[rows, columns]; a task takes a range of rows.
//
// A row's allowed logits are moved to its front, worked on as one dense vector, and spread out
// again, so any vocabulary fits without scratch memory. `sample` shares `shift` and `totalOf`, which
// is why a sampled log-probability equals the trained one.

import {
  clearWords,
  exp,
  loadSome,
  madd,
  MASKED,
  maxLanes,
  shareStart,
  storeSome,
  sumLanes,
  word,
} from "./simd.ts";

export function compact(row: usize, allowed: usize, count: usize): void {
  for (let i: usize = 0; i < count; i++) {
    store<f32>(row + i * 4, load<f32>(row + word(allowed, i) * 4));
  }
}

/** Undoes `compact`, with 0 in the other columns. */
export function spread(row: usize, allowed: usize, count: usize, columns: usize): void {
  while (count--) {
    const column = word(allowed, count), value = load<f32>(row + count * 4);
    inline.always(clearWords(row + column * 4 + 4, columns - column - 1));
    store<f32>(row + column * 4, value);
    columns = column;
  }
  clearWords(row, columns);
}

export function scoresAt(row: usize, i: usize, count: usize): v128 {
  return inline.always(loadSome(row + i * 4, count - i, MASKED));
}

/** Turns logits into scores, of which the highest is 0. */
export function shift(row: usize, count: usize, temperature: f32): void {
  let tops = f32x4.splat(MASKED);
  for (let i: usize = 0; i < count; i += 4) {
    tops = f32x4.pmax(tops, inline.always(scoresAt(row, i, count)));
  }
  const top = f32x4.splat(maxLanes(tops)), sharpness = f32x4.splat(1 / temperature);
  for (let i: usize = 0; i < count; i += 4) {
    const scores = f32x4.mul(f32x4.sub(v128.load(row + i * 4), top), sharpness);
    inline.always(storeSome(row + i * 4, count - i, scores));
  }
}

/** The sum of the scores' exponentials. Leaves the sum of each times its score at `moment`. */
export function totalOf(row: usize, count: usize, moment: usize): f32 {
  let total = f32x4.splat(0), weighted = total;
  for (let i: usize = 0; i < count; i += 4) {
    const scores = inline.always(scoresAt(row, i, count)), weights = inline.always(exp(scores));
    total = f32x4.add(total, weights), weighted = madd(weights, scores, weighted);
  }
  store<f32>(moment, sumLanes(weighted));
  return sumLanes(total);
}

/** Replaces each score with `exp(score) · (score · gain + offset)`. */
export function toGradients(row: usize, count: usize, gain: f32, offset: f32): void {
  for (
    let i: usize = 0, gains = f32x4.splat(gain), offsets = f32x4.splat(offset);
    i < count;
    i += 4
  ) {
    const scores = v128.load(row + i * 4);
    const gradients = f32x4.mul(inline.always(exp(scores)), madd(scores, gains, offsets));
    inline.always(storeSome(row + i * 4, count - i, gradients));
  }
}

export function policyLoss(
  task: usize,
  tasks: usize,
  scratch: usize,
  logits: usize,
  allowedStarts: usize,
  allowedColumns: usize,
  chosen: usize,
  targets: usize,
  stats: usize,
  rows: usize,
  columns: usize,
  temperature: f32,
  clipped: bool,
  clip: f32,
  clipHigh: f32,
  dualClip: f32,
  scale: f32,
): void {
  const end = shareStart(rows, task + 1, tasks);
  for (let r = shareStart(rows, task, tasks); r < end; r++) {
    const row = logits + r * columns * 4, allowed = allowedColumns + word(allowedStarts, r) * 4;
    const listed = word(allowedStarts, r + 1) - word(allowedStarts, r);
    const count = listed ? listed : columns;
    let pick: usize = listed ? 0 : word(chosen, r);
    while (pick + 1 < listed && word(allowed, pick) != word(chosen, r)) pick++;
    compact(row, allowed, listed);
    shift(row, count, temperature);
    const total = totalOf(row, count, scratch), logTotal = Mathf.log(total);

    const logProb = load<f32>(row + pick * 4) - logTotal, mean = load<f32>(scratch) / total;
    const entropy = logTotal - mean;
    const target = targets + r * 20, advantage = load<f32>(target);
    const entropyWeight = load<f32>(target, 12), klWeight = load<f32>(target, 16);
    let gain = -advantage * logProb, slope = -advantage;
    if (clipped) {
      const ratio = Mathf.exp(min<f32>(logProb - load<f32>(target, 4), 80));
      const free = -advantage * ratio;
      gain = max(free, -advantage * min(max(ratio, 1 - clip), 1 + clipHigh));
      if (advantage < 0) gain = min(gain, -dualClip * advantage);
      slope = gain == free ? free : 0;
    }
    const gap = load<f32>(target, 8) - logProb, growth = Mathf.exp(gap);
    const kl = min<f32>(growth - gap - 1, 10);
    if (kl < 10) slope += klWeight * (1 - growth);
    const loss = gain - entropyWeight * entropy + klWeight * kl;
    v128.store(stats + r * 16, f32x4(loss, logProb, entropy, kl));

    const unit = scale / temperature, share = unit / total;
    toGradients(row, count, entropyWeight * share, -(entropyWeight * mean + slope) * share);
    store<f32>(row + pick * 4, load<f32>(row + pick * 4) + slope * unit);
    if (listed) spread(row, allowed, listed, columns);
  }
}
