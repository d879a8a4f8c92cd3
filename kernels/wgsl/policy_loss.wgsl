// Log-probability, entropy, loss and gradient of each row's policy (see policy.wgsl). Writes
// stats[rows, 4] and replaces logits[rows, columns] with their gradient. One team per row.

struct Params {
  columns: u32,
  temperature: f32,
  clipped: u32,
  clip: f32,
  clipHigh: f32,
  dualClip: f32,
  scale: f32,
}

struct Targets { advantage: f32, sampled: f32, reference: f32, entropyWeight: f32, klWeight: f32 }

@group(0) @binding(4) var<storage, read> chosen: array<u32>;
@group(0) @binding(5) var<storage, read> targets: array<Targets>;
@group(0) @binding(6) var<storage, read_write> stats: array<vec4f>;

// A term of the loss, and its derivative by the chosen column's log-probability.
struct Term { value: f32, slope: f32 }

const MAX_KL = 10.0;
// A cap on exponents: far past every clip, yet far from an overflow, which WGSL leaves undefined.
const MAX_LOG_RATIO = 60.0;

fn computeGain(logProb: f32, rowTargets: Targets) -> Term {
  if params.clipped == 0u { return Term(-rowTargets.advantage * logProb, -rowTargets.advantage); }
  let ratio = exp(min(logProb - rowTargets.sampled, MAX_LOG_RATIO));
  // PPO's pessimistic maximum equals a clamp of the ratio to one interval.
  var held = min(ratio, 1.0 + params.clipHigh);
  if rowTargets.advantage < 0.0 { held = min(max(ratio, 1.0 - params.clip), params.dualClip); }
  let gain = -rowTargets.advantage * held;
  return Term(gain, select(0.0, gain, held == ratio));
}

fn computeKl(logProb: f32, rowTargets: Targets) -> Term {
  let logRatio = min(rowTargets.reference - logProb, MAX_LOG_RATIO);
  let kl = exp(logRatio) - logRatio - 1.0;
  if kl >= MAX_KL { return Term(MAX_KL, 0.0); }
  return Term(kl, 1.0 - exp(logRatio));
}

fn run(row: u32, lane: u32) {
  let policy = computePolicy(lane, row);
  let rowTargets = targets[row];
  let pick = chosen[row];
  let logProb = loadLogProb(policy, pick);
  let gain = computeGain(logProb, rowTargets);
  let kl = computeKl(logProb, rowTargets);
  let loss = gain.value - rowTargets.entropyWeight * policy.entropy +
    rowTargets.klWeight * kl.value;
  if lane == 0u { stats[row] = vec4f(loss, logProb, policy.entropy, kl.value); }

  // Every lane has read the chosen logit before any is replaced.
  storageBarrier();
  let slope = gain.slope + rowTargets.klWeight * kl.slope;
  for (var first = 4u * lane; first < params.columns; first += 4u * TEAM) {
    let gaps = loadColumnGaps(policy, first);
    let logProbs = -gaps - policy.logSum;
    let probabilities = exp(logProbs);
    let gradient = slope * (vec4f(first + FOUR == vec4u(pick)) - probabilities) +
      rowTargets.entropyWeight * probabilities * (logProbs + policy.entropy);
    let scaled = gradient * params.scale / params.temperature;
    storeColumns(policy, first, select(scaled, vec4f(), gaps == vec4f(NO_OPTION)));
  }
}
