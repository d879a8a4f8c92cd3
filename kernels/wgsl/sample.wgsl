// Draws one column from each row's policy (see policy.wgsl) under top-k and top-p. Writes
// chosen[rows] and logProbs[rows], and replaces logits[rows, columns] with the probabilities drawn
// from. One team per row. Nothing is sorted: both limits are a cutoff on the gap, found by its
// bits.

struct Params { jobs: u32, columns: u32, temperature: f32, topK: u32, topP: f32 }

@group(0) @binding(4) var<storage, read> draws: array<vec2u>;
@group(0) @binding(5) var<storage, read_write> chosen: array<u32>;
@group(0) @binding(6) var<storage, read_write> logProbs: array<f32>;

const KEEP_ALL = 0xffffffffu;

// `mix` and `uniform` of random.ts.
fn mixBits(word: u32) -> u32 {
  let first = (word ^ (word >> 16u)) * 0x85ebca6bu;
  let second = (first ^ (first >> 13u)) * 0xc2b2ae35u;
  return second ^ (second >> 16u);
}

fn uniformDraw(key: u32, counter: u32) -> f32 {
  return f32(mixBits(key ^ mixBits(counter + 0x9e3779b9u)) >> 8u) / 16777216.0;
}

// The largest gap, as bits, such that the options with a smaller one measure less than `limit`: by
// their weight, or else by their number. Each pass over the row settles two bits.
fn cutoffBelow(lane: u32, policy: Policy, limit: f32, byWeight: bool) -> u32 {
  var cutoff = 0u;
  for (var shift = 30; shift >= 0; shift -= 2) {
    let candidates = cutoff + (vec4u(0u, 1u, 2u, 3u) << vec4u(u32(shift)));
    var measures = vec4f();
    for (var option = lane; option < policy.options; option += TEAM) {
      let gap = gapOf(policy, columnOf(policy, option));
      let measure = select(1.0, exp(-gap), byWeight);
      measures += select(vec4f(), vec4f(measure), vec4u(bitcast<u32>(gap)) < candidates);
    }
    let fits = vec4u(teamSum(lane, measures) < vec4f(limit));
    cutoff += (fits.y + fits.z + fits.w) << u32(shift);
  }
  return cutoff;
}

fn keptWeight(policy: Policy, column: u32, cutoff: u32) -> f32 {
  let gap = gapOf(policy, column);
  return select(0.0, exp(-gap), bitcast<u32>(gap) <= cutoff);
}

// A lane's run of options, with the kept weight that lies before it and in the whole row.
struct Run { start: u32, end: u32, before: f32, mass: f32 }

fn runOf(lane: u32, policy: Policy, cutoff: u32) -> Run {
  let size = (policy.options + TEAM - 1u) / TEAM;
  var run = Run(lane * size, min((lane + 1u) * size, policy.options), 0.0, 0.0);
  var weight = 0.0;
  for (var option = run.start; option < run.end; option++) {
    weight += keptWeight(policy, columnOf(policy, option), cutoff);
  }
  post(lane, vec4f(weight));
  for (var other = 0u; other < TEAM; other++) {
    if other == lane { run.before = run.mass; }
    run.mass += board[other].x;
  }
  return run;
}

// The last kept option that starts at or before `point`. Unlike the first that ends after it, there
// is one however the sums were rounded.
fn optionAt(lane: u32, policy: Policy, cutoff: u32, run: Run, point: f32) -> u32 {
  var last = 0u;
  var before = run.before;
  for (var option = run.start; option < run.end && before <= point; option++) {
    let weight = keptWeight(policy, columnOf(policy, option), cutoff);
    if weight > 0.0 { last = option; }
    before += weight;
  }
  return u32(teamMax(lane, vec4f(f32(last))).x);
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let row = jobOf(id);
  if row >= params.jobs { return; }
  let lane = laneOf(id);
  let policy = policyOf(lane, row);

  var cutoff = KEEP_ALL;
  if params.topK > 0u && params.topK < policy.options {
    cutoff = cutoffBelow(lane, policy, f32(params.topK), false);
  }
  if params.topP < 1.0 {
    let limit = params.topP * runOf(lane, policy, cutoff).mass;
    cutoff = min(cutoff, cutoffBelow(lane, policy, limit, true));
  }

  let run = runOf(lane, policy, cutoff);
  let point = uniformDraw(draws[row].x, draws[row].y) * run.mass;
  let pick = columnOf(policy, optionAt(lane, policy, cutoff, run, point));
  if lane == 0u {
    chosen[row] = pick;
    logProbs[row] = logProbOf(policy, pick);
  }

  // The chosen logit has been read before any is replaced.
  storageBarrier();
  for (var column = lane; column < params.columns; column += TEAM) {
    var probability = 0.0;
    if allows(policy, column) { probability = keptWeight(policy, column, cutoff) / run.mass; }
    logits[policy.rowStart + column] = probability;
  }
}
