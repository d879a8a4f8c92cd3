// c[m, n] = a[m, k] · b[k, n] (see matmul.wgsl), with no workgroup memory and no barriers.
// One thread per tile of HEIGHT × WIDTH blocks, which stays in registers for the whole sum.

fn run(job: u32, lane: u32) {
  let tile = locateTile(job, HEIGHT, WIDTH);

  var sums: array<array<mat4x4f, WIDTH>, HEIGHT>;
  for (var depth = tile.start; depth < tile.end; depth++) {
    var right: array<mat4x4f, WIDTH>;
    for (var j = 0u; j < WIDTH; j++) {
      right[j] = loadBlockB(depth, tile.column + j);
    }
    for (var i = 0u; i < HEIGHT; i++) {
      let left = loadBlockA(tile.row + i, depth);
      for (var j = 0u; j < WIDTH; j++) {
        sums[i][j] = addProduct(sums[i][j], left, right[j]);
      }
    }
  }

  for (var i = 0u; i < HEIGHT; i++) {
    for (var j = 0u; j < WIDTH; j++) {
      storeBlock(tile.part, tile.row + i, tile.column + j, sums[i][j]);
    }
  }
}
