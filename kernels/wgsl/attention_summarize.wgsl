// The first step of attention's backward pass: summaries[rows, heads]. One job per query head.

struct Params { heads: u32, headQuads: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> positions: array<u32>;
@group(0) @binding(2) var<storage, read> pathStarts: array<u32>;
@group(0) @binding(3) var<storage, read> out: array<vec4f>;
@group(0) @binding(4) var<storage, read> logSums: array<f32>;
@group(0) @binding(5) var<storage, read> dOut: array<vec4f>;
@group(0) @binding(6) var<storage, read_write> summaries: array<Summary>;

fn run(job: u32, lane: u32) {
  var products = vec4f();
  for (var quad = job * params.headQuads; quad < (job + 1u) * params.headQuads; quad++) {
    products += dOut[quad] * out[quad];
  }
  let row = job / params.heads;
  summaries[job] = Summary(logSums[job], total(products), pathStarts[row], positions[row] + 1u);
}
