// partials[part, width] = the sum of a part's `span` rows of a matrix, whose start and stride count
// quads. One job per quad of a part; sum_parts.wgsl adds the parts.

struct Params { rows: u32, width: u32, span: u32, start: u32, stride: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> matrix: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> partials: array<vec4f>;

fn run(job: u32, lane: u32) {
  let quads = params.width / 4u;
  let first = job / quads * params.span;
  let end = min(first + params.span, params.rows);
  var sum = vec4f();
  for (var row = first; row < end; row++) {
    sum += matrix[params.start + row * params.stride + job % quads];
  }
  partials[job] = sum;
}
