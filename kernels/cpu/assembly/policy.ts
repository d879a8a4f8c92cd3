// The loss and the sampler over logits[rows, columns]; a task takes a range of rows.
//
// A row's allowed logits are moved to its front, worked on as one dense vector, and spread out
// again, so any vocabulary fits without scratch memory. Both kernels share `logSoftmax`, which is
// why a sampled log-probability equals the trained one.

import {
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

function compact(row: usize, allowed: usize, count: usize): void {
  for (let i: usize = 0; i < count; i++) {
    store<f32>(row + i * 4, load<f32>(row + word(allowed, i) * 4));
  }
}

/** Undoes `compact`, with 0 in the other columns. */
function spread(row: usize, allowed: usize, count: usize, columns: usize): void {
  while (columns--) {
    const listed = count > 0 && word(allowed, count - 1) == columns;
    store<f32>(row + columns * 4, listed ? load<f32>(row + --count * 4) : 0);
  }
}

function logSoftmax(row: usize, count: usize, temperature: f32): void {
  let tops = f32x4.splat(MASKED), total = f32x4.splat(0);
  for (let i: usize = 0; i < count; i += 4) {
    tops = f32x4.pmax(tops, loadSome(row + i * 4, count - i, MASKED));
  }
  const top = f32x4.splat(maxLanes(tops)), sharpness = f32x4.splat(1 / temperature);
  for (let i: usize = 0; i < count; i += 4) {
    const shifted = f32x4.mul(f32x4.sub(loadSome(row + i * 4, count - i, MASKED), top), sharpness);
    total = f32x4.add(total, exp(shifted));
    storeSome(row + i * 4, count - i, shifted);
  }
  const logTotal = f32x4.splat(Mathf.log(sumLanes(total)));
  for (let i: usize = 0; i < count; i += 4) {
    storeSome(row + i * 4, count - i, f32x4.sub(v128.load(row + i * 4), logTotal));
  }
}

function entropyOf(logProbs: usize, count: usize): f32 {
  let sum = f32x4.splat(0);
  for (let i: usize = 0; i < count; i += 4) {
    const logProb = loadSome(logProbs + i * 4, count - i, MASKED);
    sum = madd(exp(logProb), logProb, sum);
  }
  return -sumLanes(sum);
}

export function policyLoss(
  task: usize,
  tasks: usize,
  _scratch: usize,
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
    logSoftmax(row, count, temperature);

    const logProb = load<f32>(row + pick * 4), entropy = entropyOf(row, count);
    const target = targets + r * 20, advantage = load<f32>(target);
    const entropyWeight = load<f32>(target, 12), klWeight = load<f32>(target, 16);
    let gain = -advantage * logProb, slope = -advantage;
    if (clipped) {
      const ratio = Mathf.exp(min<f32>(logProb - load<f32>(target, 4), 80));
      const free = -advantage * ratio;
      gain = max(free, -advantage * min(max(ratio, 1 - clip), 1 + clip));
      if (advantage < 0) gain = min(gain, -dualClip * advantage);
      slope = gain == free ? free : 0;
    }
    const gap = load<f32>(target, 8) - logProb, growth = Mathf.exp(gap);
    const kl = min<f32>(growth - gap - 1, 10);
    if (kl < 10) slope += klWeight * (1 - growth);
    const loss = gain - entropyWeight * entropy + klWeight * kl;
    v128.store(stats + r * 16, f32x4(loss, logProb, entropy, kl));

    const unit = scale / temperature,
      offset = f32x4.splat((entropyWeight * entropy - slope) * unit);
    for (let i: usize = 0; i < count; i += 4) {
      const logProbs = v128.load(row + i * 4);
      const factor = madd(logProbs, f32x4.splat(entropyWeight * unit), offset);
      storeSome(row + i * 4, count - i, f32x4.mul(exp(logProbs), factor));
    }
    store<f32>(row + pick * 4, load<f32>(row + pick * 4) + slope * unit);
    if (listed) spread(row, allowed, listed, columns);
  }
}

/** The number, or the probability, of the columns whose log-probability is at least `floor`. */
function amountAbove(row: usize, count: usize, floor: f32, byMass: bool): f32 {
  let sum = f32x4.splat(0);
  for (let i: usize = 0; i < count; i += 4) {
    const logProb = loadSome(row + i * 4, count - i, -Infinity);
    const amount = byMass ? exp(logProb) : f32x4.splat(1);
    sum = f32x4.add(sum, v128.and(amount, f32x4.ge(logProb, f32x4.splat(floor))));
  }
  return sumLanes(sum);
}

/** The highest floor that keeps `needed`, by bisection over the bits of a float instead of a sort. */
function highestFloor(row: usize, count: usize, needed: f32, byMass: bool): f32 {
  let low: u32 = 0, high = reinterpret<u32>(-MASKED);
  while (low < high) {
    const middle = (low + high) >> 1;
    if (amountAbove(row, count, -reinterpret<f32>(middle), byMass) >= needed) high = middle;
    else low = middle + 1;
  }
  return -reinterpret<f32>(low);
}

function mix(x: u32): u32 {
  x = (x ^ (x >> 16)) * 0x85ebca6b;
  x = (x ^ (x >> 13)) * 0xc2b2ae35;
  return x ^ (x >> 16);
}

/** `uniform` of kernels/random.ts. */
function uniform(key: u32, counter: u32): f32 {
  return f32(mix(key ^ mix(counter + 0x9e3779b9)) >> 8) / 16777216;
}

export function sample(
  task: usize,
  tasks: usize,
  _scratch: usize,
  logits: usize,
  allowedStarts: usize,
  allowedColumns: usize,
  draws: usize,
  chosen: usize,
  logProbs: usize,
  rows: usize,
  columns: usize,
  temperature: f32,
  topK: usize,
  topP: f32,
): void {
  const end = shareStart(rows, task + 1, tasks);
  for (let r = shareStart(rows, task, tasks); r < end; r++) {
    const row = logits + r * columns * 4, allowed = allowedColumns + word(allowedStarts, r) * 4;
    const listed = word(allowedStarts, r + 1) - word(allowedStarts, r);
    const count = listed ? listed : columns;
    compact(row, allowed, listed);
    logSoftmax(row, count, temperature);

    let floor = topK > 0 && topK < count ? highestFloor(row, count, f32(topK), false) : MASKED;
    if (topP < 1) {
      floor = max(
        floor,
        highestFloor(row, count, topP * amountAbove(row, count, floor, true), true),
      );
    }
    const share: f32 = 1 / amountAbove(row, count, floor, true);
    const draw = uniform(load<u32>(draws + r * 8), load<u32>(draws + r * 8, 4));
    let pick: usize = 0, pickedLogProb: f32 = NaN, passed: f64 = 0;
    for (let i: usize = 0; i < count; i++) {
      const logProb = load<f32>(row + i * 4);
      const probability: f32 = logProb >= floor ? Mathf.exp(logProb) * share : 0;
      store<f32>(row + i * 4, probability);
      // If rounding leaves the total under the draw, the last kept column stands.
      if (probability > 0 && passed <= draw) pick = i, pickedLogProb = logProb;
      passed += probability;
    }
    store<u32>(chosen + r * 4, u32(listed ? word(allowed, pick) : pick));
    store<f32>(logProbs + r * 4, pickedLogProb);
    if (listed) spread(row, allowed, listed, columns);
  }
}
