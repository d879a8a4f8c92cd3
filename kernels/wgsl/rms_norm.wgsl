// y[rows, width] = gain[width] · x / sqrt(mean(x²) + epsilon).
// One team per row. Each lane keeps its SHARE quads in registers, so x is read once.

struct Params { width: u32, epsilon: f32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> x: array<vec4f>;
@group(0) @binding(2) var<storage, read> gain: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> y: array<vec4f>;

fn run(row: u32, lane: u32) {
  let quads = params.width / 4u;

  var inputs: array<vec4f, SHARE>;
  var squares = vec4f();
  for (var i = 0u; i < SHARE; i++) {
    let quad = lane + i * TEAM;
    inputs[i] = select(vec4f(), x[row * quads + quad], quad < quads);
    squares += inputs[i] * inputs[i];
  }
  let factor = inverseSqrt(total(teamSum(lane, squares)) / f32(params.width) + params.epsilon);

  for (var i = 0u; i < SHARE; i++) {
    let quad = lane + i * TEAM;
    if quad < quads { y[row * quads + quad] = gain[quad] * (inputs[i] * factor); }
  }
}
