// The gain's gradient: partials[part, width] = the sum of dy · x · factor over a part's `span`
// rows. One job per quad of a part; sum_parts.wgsl adds the parts.

struct Params { rows: u32, width: u32, span: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> x: array<vec4f>;
@group(0) @binding(2) var<storage, read> dy: array<vec4f>;
@group(0) @binding(3) var<storage, read> factors: array<f32>;
@group(0) @binding(4) var<storage, read_write> partials: array<vec4f>;

fn run(job: u32, lane: u32) {
  let quads = params.width / 4u;
  let start = job / quads * params.span;
  let end = min(start + params.span, params.rows);
  var sum = vec4f();
  for (var row = start; row < end; row++) {
    let index = row * quads + job % quads;
    sum += dy[index] * x[index] * factors[row];
  }
  partials[job] = sum;
}
