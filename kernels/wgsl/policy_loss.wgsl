// Log-probability, entropy, loss and gradient of each row's policy (see policy.wgsl). Writes
// stats[rows, 4] and replaces logits[rows, columns] with their gradient. One team per row.

struct Params {
  jobs: u32,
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

fn gainOf(logProb: f32, aim: Targets) -> Term {
  if params.clipped == 0u { return Term(-aim.advantage * logProb, -aim.advantage); }
  let ratio = exp(min(logProb - aim.sampled, MAX_LOG_RATIO));
  // PPO's pessimistic maximum equals a clamp of the ratio to one interval.
  var held = min(ratio, 1.0 + params.clipHigh);
  if aim.advantage < 0.0 { held = min(max(ratio, 1.0 - params.clip), params.dualClip); }
  let gain = -aim.advantage * held;
  return Term(gain, select(0.0, gain, held == ratio));
}

fn klOf(logProb: f32, aim: Targets) -> Term {
  let logRatio = min(aim.reference - logProb, MAX_LOG_RATIO);
  let kl = exp(logRatio) - logRatio - 1.0;
  if kl >= MAX_KL { return Term(MAX_KL, 0.0); }
  return Term(kl, 1.0 - exp(logRatio));
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let row = jobOf(id);
  if row >= params.jobs { return; }
  let lane = laneOf(id);
  let policy = policyOf(lane, row);
  let aim = targets[row];
  let pick = chosen[row];
  let logProb = logProbOf(policy, pick);
  let gain = gainOf(logProb, aim);
  let kl = klOf(logProb, aim);
  let loss = gain.value - aim.entropyWeight * policy.entropy + aim.klWeight * kl.value;
  if lane == 0u { stats[row] = vec4f(loss, logProb, policy.entropy, kl.value); }

  // Every lane has read the chosen logit before any is replaced.
  storageBarrier();
  let slope = gain.slope + aim.klWeight * kl.slope;
  for (var column = lane; column < params.columns; column += TEAM) {
    var gradient = 0.0;
    if allows(policy, column) {
      let own = logProbOf(policy, column);
      let probability = exp(own);
      gradient = slope * (f32(column == pick) - probability) +
        aim.entropyWeight * probability * (own + policy.entropy);
    }
    logits[policy.rowStart + column] = gradient * params.scale / params.temperature;
  }
}
