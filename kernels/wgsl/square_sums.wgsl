// The first step of a norm: partials[jobs] = (sum of squares, number of quads that are not finite)
// over every `jobs`-th quad of gradients[length], so that neighbouring jobs read neighbouring
// quads. Each later piece of a large gradient adds to the same partials.

struct Params { jobs: u32, length: u32, accumulate: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> gradients: array<vec4u>;
@group(0) @binding(2) var<storage, read_write> partials: array<vec2f>;

fn run(job: u32, lane: u32) {
  var sums = vec2f();
  if params.accumulate != 0u { sums = partials[job]; }
  for (var quad = job; quad < params.length / 4u; quad += params.jobs) {
    let bits = gradients[quad];
    let gradient = bitcast<vec4f>(bits);
    sums += vec2f(dot(gradient, gradient), f32(!allFinite(bits)));
  }
  partials[job] = sums;
}
