// A whole layer in one dispatch, for decoding:
//
//   y[rows, outputs] = residual + bias + f · (g · weightᵀ + scale · (g · aᵀ) · bᵀ)
//
// where g = gain · x[rows, inputs] and f = 1 / rms(x) if NORMED, and otherwise g = x and f = 1.
//
// A team takes ROWS rows and ACROSS · COLUMNS outputs of one section. SLICES neighbouring lanes
// share COLUMNS outputs and interleave along the inputs, so together they read weights in order.
// Each team needs f and its section's g · aᵀ, so it computes them again in the same loop: every
// lane takes RANK_SHARE rows of `a` as if they were more weights. A vec4f of sums spans four rows.

struct Params {
  jobs: u32,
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
  scale: f32,
  epsilon: f32,
  hasBias: u32,
  hasResidual: u32,
  accumulate: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> x: array<vec4f>;
@group(1) @binding(2) var<storage, read> weight: array<vec4u>;
@group(1) @binding(3) var<storage, read> gain: array<vec4f>;
@group(1) @binding(4) var<storage, read> a: array<vec4f>;
@group(1) @binding(5) var<storage, read> b: array<vec4f>;
@group(1) @binding(6) var<storage, read> bias: array<vec4f>;
@group(0) @binding(7) var<storage, read> residual: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> y: array<vec4f>;

const TILE_WIDTH = ACROSS * COLUMNS;
// Lengths are at least 1, because WGSL has no empty arrays.
const OWN_RANKS = max(RANK_SHARE, 1u);

alias Column = array<vec4f, HEIGHT>;

var<workgroup> lows: array<Column, OWN_RANKS * ACROSS>;
var<private> sums: array<Column, COLUMNS>;
var<private> ownLows: array<Column, OWN_RANKS>;
var<private> squares: Column;

// A lane's first row and output, and its section with that section's end.
struct Place { row: u32, column: u32, section: u32, end: u32 }

// A job's tile. Consecutive jobs take different rows of the same outputs, and so share weights.
fn placeOf(job: u32, across: u32) -> Place {
  let down = (params.rows + ROWS - 1u) / ROWS;
  let starts = vec3u(params.first, params.second, params.third);
  let ends = vec3u(params.second, params.third, params.end);
  let tiles = (ends - starts + TILE_WIDTH - 1u) / TILE_WIDTH;
  let before = vec3u(0u, tiles.x, tiles.x + tiles.y);
  let tile = job / down;
  let section = u32(tile >= before.y) + u32(tile >= before.z);
  let column = starts[section] + (tile - before[section]) * TILE_WIDTH + across * COLUMNS;
  return Place(job % down * ROWS, column, section, ends[section]);
}

// Adds up the slices. Only the first of them gets the sum. The whole team must call this together.
fn sliceSum(lane: u32, value: vec4f) -> vec4f {
  if SLICES == 1u { return value; }
  post(lane, value);
  var sum = value;
  if lane % SLICES == 0u {
    for (var other = 1u; other < SLICES; other++) {
      sum += board[lane + other];
    }
  }
  return sum;
}

// Adds the inputs of one vec4u of weights. What is read past a row or an output is never stored.
fn addStep(place: Place, across: u32, step: u32) {
  let quads = params.inputs / 4u;
  var words: array<vec4u, COLUMNS>;
  for (var c = 0u; c < COLUMNS; c++) {
    let start = params.weightStart + (place.column + c - params.first) * quads;
    words[c] = weight[start / PACKED + step];
  }
  for (var half = 0u; half < QUADS_PER_STEP; half++) {
    let quad = step * PACKED + half;
    var gains = vec4f(1.0);
    if NORMED { gains = gain[quad]; }
    var inputs: array<mat4x4f, HEIGHT>;
    for (var h = 0u; h < HEIGHT; h++) {
      var block: mat4x4f;
      for (var r = 0u; r < BLOCK_ROWS; r++) {
        let input = x[(place.row + 4u * h + r) * quads + quad];
        if NORMED { squares[h][r] += dot(input, input); }
        block[r] = gains * input;
      }
      inputs[h] = transpose(block);
    }
    for (var c = 0u; c < COLUMNS; c++) {
      let weights = unpackQuad(words[c], half);
      for (var h = 0u; h < HEIGHT; h++) {
        sums[c][h] += inputs[h] * weights;
      }
    }
    for (var i = 0u; i < RANK_SHARE; i++) {
      let weights = a[(place.section * RANK + across + i * ACROSS) * quads + quad];
      for (var h = 0u; h < HEIGHT; h++) {
        ownLows[i][h] += inputs[h] * weights;
      }
    }
  }
}

// Four of an output's entries of b, with 0 past the rank.
fn quadOfB(column: u32, firstRank: u32) -> vec4f {
  let index = column * RANK + firstRank;
  if RANK % 4u == 0u { return b[index / 4u]; }
  let first = b[index / 4u];
  let second = b[index / 4u + 1u];
  var quad = select(first, vec4f(first.yzw, second.x), index % 4u == 1u);
  quad = select(quad, vec4f(first.zw, second.xy), index % 4u == 2u);
  quad = select(quad, vec4f(first.w, second.xyz), index % 4u == 3u);
  return select(vec4f(), quad, firstRank + vec4u(0u, 1u, 2u, 3u) < vec4u(RANK));
}

// Adds the LoRA update, with the ranks divided among the slices. The whole team must call this.
fn addAdapter(lane: u32, place: Place) {
  for (var i = 0u; i < RANK_SHARE; i++) {
    let rank = lane / SLICES + i * ACROSS;
    for (var h = 0u; h < HEIGHT; h++) {
      let low = params.scale * sliceSum(lane, ownLows[i][h]);
      if lane % SLICES == 0u { lows[rank][h] = select(vec4f(), low, rank < RANK); }
    }
  }
  workgroupBarrier();
  for (var rank = lane % SLICES * 4u; rank < RANK; rank += SLICES * 4u) {
    var blocks: array<mat4x4f, HEIGHT>;
    for (var h = 0u; h < HEIGHT; h++) {
      for (var l = 0u; l < 4u; l++) {
        blocks[h][l] = lows[rank + l][h];
      }
    }
    for (var c = 0u; c < COLUMNS; c++) {
      let weights = quadOfB(place.column + c, rank);
      for (var h = 0u; h < HEIGHT; h++) {
        sums[c][h] += blocks[h] * weights;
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

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let job = jobOf(id);
  if job >= params.jobs { return; }
  let lane = laneOf(id);
  let place = placeOf(job, lane / SLICES);
  for (var step = lane % SLICES; step < params.inputs / (4u * PACKED); step += SLICES) {
    addStep(place, lane / SLICES, step);
  }
  if RANK > 0u { addAdapter(lane, place); }

  for (var h = 0u; h < HEIGHT; h++) {
    var factors = vec4f(1.0);
    if NORMED {
      factors = inverseSqrt(sliceSum(lane, squares[h]) / f32(params.inputs) + params.epsilon);
    }
    for (var quad = 0u; quad < COLUMN_QUADS; quad++) {
      var block: mat4x4f;
      for (var l = 0u; l < 4u; l++) {
        block[l] = factors * sliceSum(lane, sums[4u * quad + l][h]);
      }
      block = transpose(block);
      let column = place.column + 4u * quad;
      for (var r = 0u; r < BLOCK_ROWS; r++) {
        let row = place.row + 4u * h + r;
        if lane % SLICES == 0u && row < params.rows && column < place.end {
          store(row, column, block[r]);
        }
      }
    }
  }
}
