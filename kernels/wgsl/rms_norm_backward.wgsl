// dx[rows, width] = f · (g − x · f² · mean(g · x)), where g = gain · dy and f = 1 / rms(x).
// One team per row, each lane with SHARE quads in registers. Leaves f in factors[rows] for
// rms_norm_gain.wgsl.

struct Params { width: u32, epsilon: f32, accumulate: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> x: array<vec4f>;
@group(0) @binding(2) var<storage, read> gain: array<vec4f>;
@group(0) @binding(3) var<storage, read> dy: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> dx: array<vec4f>;
@group(0) @binding(5) var<storage, read_write> factors: array<f32>;

fn run(row: u32, lane: u32) {
  let quads = params.width / 4u;

  var inputs: array<vec4f, SHARE>;
  var slopes: array<vec4f, SHARE>;
  var sums = vec2f();
  for (var i = 0u; i < SHARE; i++) {
    let quad = lane + i * TEAM;
    inputs[i] = select(vec4f(), x[row * quads + quad], quad < quads);
    slopes[i] = select(vec4f(), gain[quad] * dy[row * quads + quad], quad < quads);
    sums += vec2f(dot(inputs[i], inputs[i]), dot(inputs[i], slopes[i]));
  }
  let means = teamSum(lane, vec4f(sums, 0.0, 0.0)).xy / f32(params.width);
  let factor = inverseSqrt(means.x + params.epsilon);
  if lane == 0u { factors[row] = factor; }

  for (var i = 0u; i < SHARE; i++) {
    let quad = lane + i * TEAM;
    if quad < quads {
      var gradient = factor * (slopes[i] - inputs[i] * (factor * factor * means.y));
      if params.accumulate != 0u { gradient += dx[row * quads + quad]; }
      dx[row * quads + quad] = gradient;
    }
  }
}
