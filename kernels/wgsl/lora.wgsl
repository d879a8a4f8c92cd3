// Both products of a low-rank update in one dispatch:
//
//   low[rows, rank] = scale · x[rows, inputs] · down[inputs, rank]
//   y[rows, outputs] += low · up[rank, outputs]
//
// Forward, `down` and `up` are the adapter's a and b, stored TRANSPOSED. Backward they are b and a,
// which turns dy into dLow and dx. One team per HEIGHT blocks of rows keeps RANK_BLOCKS blocks of
// `low` in registers between the two products; its lanes interleave along inputs, then outputs.

struct Params { jobs: u32, rows: u32, inputs: u32, outputs: u32, rank: u32, scale: f32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> x: array<vec4f>;
@group(0) @binding(2) var<storage, read> down: array<vec4f>;
@group(0) @binding(3) var<storage, read> up: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> low: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> y: array<vec4f>;

var<private> lows: array<array<mat4x4f, RANK_BLOCKS>, HEIGHT>;

// Where the four stored rows of a block of a [height, width] weight matrix are.
fn weightRows(row: u32, column: u32, height: u32, width: u32) -> vec4u {
  if TRANSPOSED { return blockRows(column, row, height); }
  return blockRows(row, column, width);
}

fn projectDown(lane: u32, row: u32, firstRank: u32) {
  lows = array<array<mat4x4f, RANK_BLOCKS>, HEIGHT>();
  for (var depth = lane; depth < params.inputs / 4u; depth += TEAM) {
    var left: array<mat4x4f, HEIGHT>;
    for (var i = 0u; i < HEIGHT; i++) {
      let at = blockRows(row + i, depth, params.inputs);
      left[i] = mat4x4f(x[at.x], x[at.y], x[at.z], x[at.w]);
    }
    for (var r = 0u; r < RANK_BLOCKS; r++) {
      let at = weightRows(depth, firstRank + r, params.inputs, params.rank);
      let right = transposeIf(TRANSPOSED, mat4x4f(down[at.x], down[at.y], down[at.z], down[at.w]));
      for (var i = 0u; i < HEIGHT; i++) {
        lows[i][r] = addProduct(lows[i][r], left[i], right);
      }
    }
  }

  for (var i = 0u; i < HEIGHT; i++) {
    for (var r = 0u; r < RANK_BLOCKS; r++) {
      let at = blockRows(row + i, firstRank + r, params.rank);
      for (var l = 0u; l < 4u; l++) {
        lows[i][r][l] = params.scale * teamSum(lane, lows[i][r][l]);
        if lane == 0u && 4u * (row + i) + l < params.rows { low[at[l]] = lows[i][r][l]; }
      }
    }
  }
}

fn projectUp(lane: u32, row: u32, firstRank: u32) {
  for (var column = lane; column < params.outputs / 4u; column += TEAM) {
    var sums = array<mat4x4f, HEIGHT>();
    for (var r = 0u; r < RANK_BLOCKS; r++) {
      let at = weightRows(firstRank + r, column, params.rank, params.outputs);
      let right = transposeIf(TRANSPOSED, mat4x4f(up[at.x], up[at.y], up[at.z], up[at.w]));
      for (var i = 0u; i < HEIGHT; i++) {
        sums[i] = addProduct(sums[i], lows[i][r], right);
      }
    }
    for (var i = 0u; i < HEIGHT; i++) {
      let at = blockRows(row + i, column, params.outputs);
      for (var l = 0u; l < 4u; l++) {
        if 4u * (row + i) + l < params.rows { y[at[l]] += sums[i][l]; }
      }
    }
  }
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let job = jobOf(id);
  if job >= params.jobs { return; }
  for (var firstRank = 0u; firstRank < params.rank / 4u; firstRank += RANK_BLOCKS) {
    projectDown(laneOf(id), job * HEIGHT, firstRank);
    projectUp(laneOf(id), job * HEIGHT, firstRank);
  }
}
