// The sum over the slices of linear.wgsl, where they are the whole team: first within each
// subgroup, then over those. Nothing depends on a subgroup's size, or on which lanes are in it.

// A subgroup has at least four lanes.
var<workgroup> partialSums: array<array<vec4f, BLOCK_ROWS>, TEAM / 4u>;

// Gives slice r the sum of all slices' `block[r]`. The whole team must call this together.
fn sumSlices(lane: u32, block: mat4x4f) -> vec4f {
  workgroupBarrier();
  let isFirst = subgroupMin(lane) == lane;
  var subgroupSums: mat4x4f;
  for (var r = 0u; r < BLOCK_ROWS; r++) {
    subgroupSums[r] = subgroupAdd(block[r]);
  }
  if isFirst {
    for (var r = 0u; r < BLOCK_ROWS; r++) {
      partialSums[subgroupIndex][r] = subgroupSums[r];
    }
  }
  workgroupBarrier();
  var sum = vec4f();
  if lane < BLOCK_ROWS {
    for (var subgroup = 0u; subgroup < subgroupCount; subgroup++) {
      sum += partialSums[subgroup][lane];
    }
  }
  return sum;
}
