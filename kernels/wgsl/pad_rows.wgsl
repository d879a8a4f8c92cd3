// Copies matrix[rows, width] into rows of whole quads, padded with zeros. One job per quad.
// The matrix's start and stride count values.

struct Params { width: u32, start: u32, stride: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> matrix: array<f32>;
@group(0) @binding(2) var<storage, read_write> padded: array<vec4f>;

fn run(job: u32, lane: u32) {
  let quads = (params.width + 3u) / 4u;
  let column = job % quads * 4u;
  let first = params.start + job / quads * params.stride + column;
  var quad = vec4f();
  for (var i = 0u; i < 4u; i++) {
    if column + i < params.width { quad[i] = matrix[first + i]; }
  }
  padded[job] = quad;
}
