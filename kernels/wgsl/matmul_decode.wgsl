// c[m, n] = a[m, k] · b[n, k]ᵀ (see matmul.wgsl) for a few rows, where reading b is the whole cost.
// One team per block of c. Its lanes interleave along k, so together they read b's rows in order.

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let job = jobOf(id);
  if job >= params.jobs { return; }
  let lane = laneOf(id);
  let tile = tileOf(job, 1u, 1u);

  var sum: mat4x4f;
  for (var depth = tile.start + lane; depth < tile.end; depth += TEAM) {
    sum = addProduct(sum, blockOfA(tile.row, depth), blockOfB(depth, tile.column));
  }
  for (var i = 0u; i < 4u; i++) {
    sum[i] = teamSum(lane, sum[i]);
  }
  if lane == 0u { storeBlock(tile.part, tile.row, tile.column, sum); }
}
