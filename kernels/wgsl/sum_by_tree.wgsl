// The sum over the slices of linear.wgsl, as a tree in workgroup memory.

var<workgroup> partialSums: array<array<vec4f, TEAM>, BLOCK_ROWS>;

// Gives slice r the sum of all slices' `block[r]`. The whole team must call this together.
fn sumSlices(lane: u32, block: mat4x4f) -> vec4f {
  let slice = lane % SLICES;
  workgroupBarrier();
  for (var r = 0u; r < BLOCK_ROWS; r++) {
    partialSums[r][lane] = block[r];
  }
  workgroupBarrier();
  // At each level, the additions of all rows are dealt out among all slices.
  for (var half = SLICES / 2u; half > 0u; half /= 2u) {
    for (var pair = slice; pair < half * BLOCK_ROWS; pair += SLICES) {
      let left = lane - slice + pair / BLOCK_ROWS;
      partialSums[pair % BLOCK_ROWS][left] += partialSums[pair % BLOCK_ROWS][left + half];
    }
    workgroupBarrier();
  }
  return partialSums[slice % BLOCK_ROWS][lane - slice];
}
