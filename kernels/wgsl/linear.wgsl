// A layer for the few rows of decoding:
//
//   y[rows, outputs] = residual + bias + f · (g · weightᵀ + scale · low · bᵀ)
//
// where g = gain · x[rows, inputs] and f = 1 / rms(x) if NORMED, and otherwise g = x and f = 1.
// LoRA's low = g · aᵀ comes from an earlier launch of this kernel, in which f is left out.
//
// A team takes 4 · HEIGHT rows (or one) and ACROSS · COLUMN_QUADS quads of one section's outputs.
// SLICES neighbouring lanes share their outputs and interleave along the inputs, so together they
// read weights in order. `sumSlices` then adds up their sums, by a tree or by subgroups.

struct Params {
  rows: u32,
  inputs: u32,
  outputs: u32,
  // The bound weights are the outputs `first .. end`. Sections change at `second` and `third`.
  first: u32,
  second: u32,
  third: u32,
  end: u32,
  // The offset of the bound weights, in quads.
  weightStart: u32,
  // The adapter's rank, which is 0 without one, and the length of a row of `low`.
  rank: u32,
  lowStride: u32,
  scale: f32,
  epsilon: f32,
  dividesByRms: u32,
  hasBias: u32,
  hasResidual: u32,
  accumulate: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> x: array<vec4f>;
@group(1) @binding(2) var<storage, read> weight: array<vec4u>;
@group(1) @binding(3) var<storage, read> gain: array<vec4f>;
@group(0) @binding(4) var<storage, read> low: array<f32>;
@group(1) @binding(5) var<storage, read> b: array<f32>;
@group(1) @binding(6) var<storage, read> bias: array<vec4f>;
@group(0) @binding(7) var<storage, read> residual: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> y: array<vec4f>;

const ROWS = HEIGHT * BLOCK_ROWS;
const TILE_WIDTH = 4u * ACROSS * COLUMN_QUADS;

// A lane's sums: `sums[h][c][r]` is its quad c of row 4h + r, and `squares[r][h]` is that row's x².
var<private> sums: array<array<mat4x4f, COLUMN_QUADS>, HEIGHT>;
var<private> squares: mat4x4f;

// A lane's first row and output, and its section with that section's end.
struct Place { row: u32, column: u32, section: u32, end: u32 }

// A lane's place. Consecutive jobs take different rows of the same outputs, and so share weights.
fn locateLane(job: u32, lane: u32) -> Place {
  let down = (params.rows + ROWS - 1u) / ROWS;
  let starts = vec3u(params.first, params.second, params.third);
  let ends = vec3u(params.second, params.third, params.end);
  let tiles = (ends - starts + TILE_WIDTH - 1u) / TILE_WIDTH;
  let before = vec3u(0u, tiles.x, tiles.x + tiles.y);
  let tile = job / down;
  let section = u32(tile >= before.y) + u32(tile >= before.z);
  let offset = (tile - before[section]) * TILE_WIDTH + lane / SLICES * 4u * COLUMN_QUADS;
  return Place(job % down * ROWS, starts[section] + offset, section, ends[section]);
}

// Adds the inputs of one vec4u of weights. What is read past a row or an output is never stored.
fn addStep(place: Place, step: u32) {
  let quads = params.inputs / 4u;
  var words: array<array<vec4u, 4>, COLUMN_QUADS>;
  for (var c = 0u; c < COLUMN_QUADS; c++) {
    for (var l = 0u; l < 4u; l++) {
      let start = params.weightStart + (place.column + 4u * c + l - params.first) * quads;
      words[c][l] = weight[start / PACKED + step];
    }
  }
  for (var half = 0u; half < QUADS_PER_STEP; half++) {
    let quad = step * PACKED + half;
    var gains = vec4f(1.0);
    if NORMED { gains = gain[quad]; }
    var weights: array<mat4x4f, COLUMN_QUADS>;
    for (var c = 0u; c < COLUMN_QUADS; c++) {
      for (var l = 0u; l < 4u; l++) {
        weights[c][l] = unpackQuad(words[c][l], half);
      }
    }
    for (var h = 0u; h < HEIGHT; h++) {
      for (var r = 0u; r < BLOCK_ROWS; r++) {
        let input = x[(place.row + 4u * h + r) * quads + quad];
        if NORMED { squares[r][h] += dot(input, input); }
        for (var c = 0u; c < COLUMN_QUADS; c++) {
          sums[h][c][r] = addRowProduct(sums[h][c][r], gains * input, transpose(weights[c]));
        }
      }
    }
  }
}

// Adds one rank's term of the LoRA update.
fn addRank(place: Place, rank: u32) {
  var weights: array<vec4f, COLUMN_QUADS>;
  for (var c = 0u; c < COLUMN_QUADS; c++) {
    for (var l = 0u; l < 4u; l++) {
      weights[c][l] = params.scale * b[(place.column + 4u * c + l) * params.rank + rank];
    }
  }
  for (var h = 0u; h < HEIGHT; h++) {
    for (var r = 0u; r < BLOCK_ROWS; r++) {
      let rowStart = (place.row + 4u * h + r) * params.lowStride;
      let value = low[rowStart + place.section * params.rank + rank];
      for (var c = 0u; c < COLUMN_QUADS; c++) {
        sums[h][c][r] += value * weights[c];
      }
    }
  }
}

fn store(row: u32, column: u32, product: vec4f) {
  let index = (row * params.outputs + column) / 4u;
  var value = product;
  if params.hasBias != 0u { value += bias[column / 4u]; }
  if params.hasResidual != 0u { value += residual[index]; }
  if params.accumulate != 0u { value += y[index]; }
  y[index] = value;
}

fn run(job: u32, lane: u32) {
  let place = locateLane(job, lane);
  let slice = lane % SLICES;
  for (var step = slice; step < params.inputs / (4u * PACKED); step += SLICES) {
    addStep(place, step);
  }
  for (var rank = slice; rank < params.rank; rank += SLICES) {
    addRank(place, rank);
  }

  // From here on, slice r has row r of each block.
  var factors = vec4f(1.0);
  if NORMED && params.dividesByRms != 0u {
    factors = inverseSqrt(sumSlices(lane, squares) / f32(params.inputs) + params.epsilon);
  }
  for (var h = 0u; h < HEIGHT; h++) {
    for (var c = 0u; c < COLUMN_QUADS; c++) {
      let sum = sumSlices(lane, sums[h][c]);
      let row = place.row + 4u * h + slice;
      let column = place.column + 4u * c;
      if slice < BLOCK_ROWS && row < params.rows && column < place.end {
        store(row, column, factors[h] * sum);
      }
    }
  }
}
