// Draws one column from each row's policy (see policy.wgsl) under top-k and top-p. Writes
// chosen[rows] and logProbs[rows], and replaces logits[rows, columns] with the probabilities drawn
// from. One team per row.
//
// Nothing is sorted. Each limit is a cutoff on the gap, whose bits are found eight at a time from a
// histogram. Its counters are whole numbers, so the order of the atomic additions changes nothing.

struct Params { columns: u32, temperature: f32, topK: u32, topP: f32 }

@group(0) @binding(4) var<storage, read> draws: array<vec2u>;
@group(0) @binding(5) var<storage, read_write> chosen: array<u32>;
@group(0) @binding(6) var<storage, read_write> logProbs: array<f32>;

const KEEP_ALL = 0x7fffffffu;
const BINS = 256u;
// A weight of 1, which is the largest, in fixed point.
const UNIT_WEIGHT = 2147483648.0;

// A bin's number of options, and the low and high words of their weight in fixed point.
struct Bin { count: atomic<u32>, low: atomic<u32>, high: atomic<u32> }

// The state of the search for a cutoff. It lies in the range of gap bits from `start` on that the
// next histogram covers. The options below that range measure `below`, and must stay under `limit`.
struct Search { start: u32, below: f32, limit: f32, isSettled: u32 }

var<workgroup> histogram: array<Bin, BINS>;
var<workgroup> sharedSearch: Search;

// `mix` and `uniform` of random.ts.
fn mixBits(word: u32) -> u32 {
  let first = (word ^ (word >> 16u)) * 0x85ebca6bu;
  let second = (first ^ (first >> 13u)) * 0xc2b2ae35u;
  return second ^ (second >> 16u);
}

fn uniformDraw(key: u32, counter: u32) -> f32 {
  return f32(mixBits(key ^ mixBits(counter + 0x9e3779b9u)) >> 8u) / 16777216.0;
}

fn addToBin(bin: u32, gap: f32, byWeight: bool) {
  atomicAdd(&histogram[bin].count, 1u);
  if !byWeight { return; }
  let weight = u32(round(exp(-gap) * UNIT_WEIGHT));
  if atomicAdd(&histogram[bin].low, weight) > ~weight { atomicAdd(&histogram[bin].high, 1u); }
}

fn measureBin(bin: u32, byWeight: bool) -> f32 {
  if !byWeight { return f32(atomicLoad(&histogram[bin].count)); }
  let low = f32(atomicLoad(&histogram[bin].low)) / UNIT_WEIGHT;
  return 2.0 * f32(atomicLoad(&histogram[bin].high)) + low;
}

// Narrows a search to the last bin that starts under its limit. A bin with one option settles it.
fn narrowSearch(search: Search, shift: u32, byWeight: bool) -> Search {
  var bin = 0u;
  var below = search.below;
  for (; bin < BINS - 1u; bin++) {
    let next = below + measureBin(bin, byWeight);
    if next >= search.limit { break; }
    below = next;
  }
  let isSettled = atomicLoad(&histogram[bin].count) <= 1u || shift == 0u;
  return Search(search.start + (bin << shift), below, search.limit, u32(isSettled));
}

// A cutoff, as the bits of a gap, that keeps each option while those with a smaller gap measure
// less than `limit`: in number, or else as a share of all the weight. Options past `ceiling` are
// left out. This takes one to four passes. The whole team must call it together.
fn findCutoff(lane: u32, policy: Policy, ceiling: u32, limit: f32, byWeight: bool) -> u32 {
  var search = Search(0u, 0.0, limit, 0u);
  // The sign bit is 0, so the first bins are the exponents.
  var shift = 23u;
  var end = ceiling;
  loop {
    for (var bin = lane; bin < BINS; bin += TEAM) {
      atomicStore(&histogram[bin].count, 0u);
      atomicStore(&histogram[bin].low, 0u);
      atomicStore(&histogram[bin].high, 0u);
    }
    workgroupBarrier();
    for (var first = 4u * lane; first < policy.options; first += 4u * TEAM) {
      let gaps = loadOptionGaps(policy, first);
      let bits = bitcast<vec4u>(gaps);
      for (var i = 0u; i < 4u; i++) {
        if bits[i] >= search.start && bits[i] <= end {
          addToBin((bits[i] - search.start) >> shift, gaps[i], byWeight);
        }
      }
    }
    workgroupBarrier();
    if lane == 0u {
      if byWeight && shift == 23u {
        var mass = 0.0;
        for (var bin = 0u; bin < BINS; bin++) { mass += measureBin(bin, true); }
        search.limit *= mass;
      }
      sharedSearch = narrowSearch(search, shift, byWeight);
    }
    search = workgroupUniformLoad(&sharedSearch);
    end = min(end, search.start + (1u << shift) - 1u);
    if search.isSettled != 0u { break; }
    shift = max(shift, 8u) - 8u;
  }
  return end;
}

fn computeKeptWeights(gaps: vec4f, cutoff: u32) -> vec4f {
  return select(vec4f(), exp(-gaps), bitcast<vec4u>(gaps) <= vec4u(cutoff));
}

// A lane's run of options, with the kept weight that lies before it and in the whole row.
struct Run { start: u32, end: u32, before: f32, mass: f32 }

// The whole team must call this together.
fn weighRuns(lane: u32, policy: Policy, cutoff: u32) -> Run {
  let size = (policy.options + 4u * TEAM - 1u) / (4u * TEAM) * 4u;
  var own = Run(lane * size, min((lane + 1u) * size, policy.options), 0.0, 0.0);
  var weight = 0.0;
  for (var first = own.start; first < own.end; first += 4u) {
    weight += total(computeKeptWeights(loadOptionGaps(policy, first), cutoff));
  }
  exchange(lane, vec4f(weight));
  for (var other = 0u; other < TEAM; other++) {
    if other == lane { own.before = own.mass; }
    own.mass += laneValues[other].x;
  }
  return own;
}

// The last kept option that starts at or before `point`. Unlike the first that ends after it, there
// is one however the sums were rounded. The whole team must call this together.
fn findOption(lane: u32, policy: Policy, cutoff: u32, own: Run, point: f32) -> u32 {
  var last = 0u;
  var before = own.before;
  for (var first = own.start; first < own.end && before <= point; first += 4u) {
    let weights = computeKeptWeights(loadOptionGaps(policy, first), cutoff);
    for (var i = 0u; i < 4u; i++) {
      if weights[i] > 0.0 && before <= point { last = first + i; }
      before += weights[i];
    }
  }
  return u32(teamMax(lane, vec4f(f32(last))).x);
}

fn run(row: u32, lane: u32) {
  let policy = computePolicy(lane, row);

  var cutoff = KEEP_ALL;
  if params.topK > 0u && params.topK < params.columns {
    cutoff = findCutoff(lane, policy, cutoff, f32(params.topK), false);
  }
  if params.topP < 1.0 { cutoff = findCutoff(lane, policy, cutoff, params.topP, true); }

  let own = weighRuns(lane, policy, cutoff);
  let point = uniformDraw(draws[row].x, draws[row].y) * own.mass;
  let pick = loadColumn(policy, findOption(lane, policy, cutoff, own, point));
  if lane == 0u {
    chosen[row] = pick;
    logProbs[row] = loadLogProb(policy, pick);
  }

  // Every logit has been read before any is replaced.
  storageBarrier();
  for (var first = 4u * lane; first < params.columns; first += 4u * TEAM) {
    let weights = computeKeptWeights(loadColumnGaps(policy, first), cutoff);
    storeColumns(policy, first, weights / own.mass);
  }
}
