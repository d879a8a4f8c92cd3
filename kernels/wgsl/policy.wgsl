// What sampling and the loss share, so that both compute the same log-probabilities: the softmax of
// one row of logits[rows, columns] over its allowed columns, which are its "options". A lane takes
// four consecutive options at a time, so that it waits for four loads at once.

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> allowedStarts: array<u32>;
@group(0) @binding(2) var<storage, read> allowed: array<u32>;
@group(0) @binding(3) var<storage, read_write> logits: array<f32>;

const FOUR = vec4u(0u, 1u, 2u, 3u);
// The gap of a place that is not an option. Its weight, exp(−gap), is 0.
const NO_OPTION = -LOWEST;

struct Policy {
  rowStart: u32,
  listStart: u32,
  // The number of listed columns, which is 0 when every column is allowed.
  listed: u32,
  options: u32,
  top: f32,
  logSum: f32,
  entropy: f32,
}

fn loadColumn(policy: Policy, option: u32) -> u32 {
  if policy.listed == 0u { return option; }
  return allowed[policy.listStart + option];
}

fn allows(policy: Policy, column: u32) -> bool {
  var low = policy.listStart;
  for (var count = policy.listed; count > 1u; count -= count / 2u) {
    if allowed[low + count / 2u] <= column { low += count / 2u; }
  }
  return allowed[low] == column;
}

fn loadLogits(policy: Policy, columns: vec4u) -> vec4f {
  let at = policy.rowStart + columns;
  return vec4f(logits[at.x], logits[at.y], logits[at.z], logits[at.w]);
}

// The logits of four options. Places past the last option repeat it.
fn loadOptions(policy: Policy, first: u32) -> vec4f {
  var columns = min(first + FOUR, vec4u(policy.options - 1u));
  if policy.listed != 0u {
    let at = policy.listStart + columns;
    columns = vec4u(allowed[at.x], allowed[at.y], allowed[at.z], allowed[at.w]);
  }
  return loadLogits(policy, columns);
}

// How far each score is below the best. A gap is never negative, so its bits sort as it does.
fn computeGaps(policy: Policy, values: vec4f, areOptions: vec4<bool>) -> vec4f {
  return select(vec4f(NO_OPTION), abs(policy.top - values) / params.temperature, areOptions);
}

fn loadOptionGaps(policy: Policy, first: u32) -> vec4f {
  return computeGaps(policy, loadOptions(policy, first), first + FOUR < vec4u(policy.options));
}

// The gaps of four columns, allowed or not. Places past the row's end repeat the first.
fn loadColumnGaps(policy: Policy, first: u32) -> vec4f {
  let columns = select(vec4u(first), first + FOUR, first + FOUR < vec4u(params.columns));
  var areOptions = vec4(true);
  if policy.listed != 0u {
    for (var i = 0u; i < 4u; i++) {
      areOptions[i] = allows(policy, columns[i]);
    }
  }
  return computeGaps(policy, loadLogits(policy, columns), areOptions);
}

// Replaces the logits of four columns, as far as the row goes.
fn storeColumns(policy: Policy, first: u32, values: vec4f) {
  for (var i = 0u; i < 4u; i++) {
    if first + i < params.columns { logits[policy.rowStart + first + i] = values[i]; }
  }
}

fn loadLogProb(policy: Policy, column: u32) -> f32 {
  return -abs(policy.top - logits[policy.rowStart + column]) / params.temperature - policy.logSum;
}

// A row's softmax, in two passes. The whole team must call this together.
fn computePolicy(lane: u32, row: u32) -> Policy {
  var policy: Policy;
  policy.rowStart = row * params.columns;
  policy.listStart = allowedStarts[row];
  policy.listed = allowedStarts[row + 1u] - policy.listStart;
  policy.options = select(policy.listed, params.columns, policy.listed == 0u);

  var tops = vec4f(LOWEST);
  for (var first = 4u * lane; first < policy.options; first += 4u * TEAM) {
    tops = max(tops, loadOptions(policy, first));
  }
  tops = teamMax(lane, tops);
  policy.top = max(max(tops.x, tops.y), max(tops.z, tops.w));

  var sums = vec4f();
  for (var first = 4u * lane; first < policy.options; first += 4u * TEAM) {
    let gaps = loadOptionGaps(policy, first);
    sums += vec4f(total(exp(-gaps)), dot(exp(-gaps), gaps), 0.0, 0.0);
  }
  sums = teamSum(lane, sums);
  policy.logSum = log(sums.x);
  policy.entropy = policy.logSum + sums.y / sums.x;
  return policy;
}
