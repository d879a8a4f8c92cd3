// out[rows, width] = the sum over partials[parts, rows, width], whose rows are padded to whole
// quads. One job per quad adds the parts in order, so a split sum always gives the same bits.
// The start and stride of `out` count values.

struct Params { jobs: u32, parts: u32, width: u32, accumulate: u32, start: u32, stride: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> partials: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

fn run(job: u32, lane: u32) {
  var sum = vec4f();
  for (var part = 0u; part < params.parts; part++) {
    sum += partials[part * params.jobs + job];
  }

  let quads = (params.width + 3u) / 4u;
  let column = job % quads * 4u;
  let start = params.start + job / quads * params.stride + column;
  for (var i = 0u; i < 4u; i++) {
    if column + i < params.width {
      out[start + i] = sum[i] + select(0.0, out[start + i], params.accumulate != 0u);
    }
  }
}
