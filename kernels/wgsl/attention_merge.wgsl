// Joins the parts of paths that attention.wgsl took separately: out[queries, headDim] is the mean
// of partOuts[parts, queries, headDim], weighted by exp(partLogSums[parts, queries]).
// One job per quad.

struct Params { jobs: u32, parts: u32, headQuads: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> partOuts: array<vec4f>;
@group(0) @binding(2) var<storage, read> partLogSums: array<f32>;
@group(0) @binding(3) var<storage, read_write> out: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> logSums: array<f32>;

fn run(job: u32, lane: u32) {
  let query = job / params.headQuads;
  let queries = params.jobs / params.headQuads;

  var top = LOWEST;
  for (var part = 0u; part < params.parts; part++) {
    top = max(top, partLogSums[part * queries + query]);
  }
  var mass = 0.0;
  var sum = vec4f();
  for (var part = 0u; part < params.parts; part++) {
    let weight = exp(partLogSums[part * queries + query] - top);
    mass += weight;
    sum += weight * partOuts[part * params.jobs + job];
  }
  out[job] = sum / mass;
  if job % params.headQuads == 0u { logSums[query] = top + log(mass); }
}
