// norm[1] = the root of the sums that square_sums.wgsl left in partials[parts], or NaN if it met a
// number that is not finite. One team.

struct Params { parts: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> partials: array<vec2f>;
@group(0) @binding(2) var<storage, read_write> norm: array<u32>;

fn run(job: u32, lane: u32) {
  var own = vec2f();
  for (var part = lane; part < params.parts; part += TEAM) {
    own += partials[part];
  }
  let sums = teamSum(lane, vec4f(own, 0.0, 0.0));
  if lane == 0u { norm[0] = select(bitcast<u32>(sqrt(sums.x)), NAN_BITS, sums.y > 0.0); }
}
