// What sampling and the loss share, so that both compute the same log-probabilities: the softmax of
// one row of logits[rows, columns] over its allowed columns, which are its "options".

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> allowedStarts: array<u32>;
@group(0) @binding(2) var<storage, read> allowed: array<u32>;
@group(0) @binding(3) var<storage, read_write> logits: array<f32>;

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

fn columnOf(policy: Policy, option: u32) -> u32 {
  if policy.listed == 0u { return option; }
  return allowed[policy.listStart + option];
}

fn allows(policy: Policy, column: u32) -> bool {
  if policy.listed == 0u { return true; }
  var low = policy.listStart;
  for (var count = policy.listed; count > 1u; count -= count / 2u) {
    if allowed[low + count / 2u] <= column { low += count / 2u; }
  }
  return allowed[low] == column;
}

// How far a column's score is below the best. Never negative, so its bits sort as it does.
fn gapOf(policy: Policy, column: u32) -> f32 {
  return abs(policy.top - logits[policy.rowStart + column]) / params.temperature;
}

fn logProbOf(policy: Policy, column: u32) -> f32 {
  return -gapOf(policy, column) - policy.logSum;
}

// A row's softmax. The whole team must call this together.
fn policyOf(lane: u32, row: u32) -> Policy {
  var policy: Policy;
  policy.rowStart = row * params.columns;
  policy.listStart = allowedStarts[row];
  policy.listed = allowedStarts[row + 1u] - policy.listStart;
  policy.options = select(policy.listed, params.columns, policy.listed == 0u);

  var top = LOWEST;
  for (var option = lane; option < policy.options; option += TEAM) {
    top = max(top, logits[policy.rowStart + columnOf(policy, option)]);
  }
  policy.top = teamMax(lane, vec4f(top)).x;

  var sums = vec4f();
  for (var option = lane; option < policy.options; option += TEAM) {
    let gap = gapOf(policy, columnOf(policy, option));
    sums += exp(-gap) * vec4f(1.0, gap, 0.0, 0.0);
  }
  sums = teamSum(lane, sums);
  policy.logSum = log(sums.x);
  policy.entropy = policy.logSum + sums.y / sums.x;
  return policy;
}
