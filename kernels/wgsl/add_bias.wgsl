// y[rows, width] += bias[width]. One job per quad.

struct Params { width: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> bias: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> y: array<vec4f>;

fn run(job: u32, lane: u32) {
  y[job] += bias[job % (params.width / 4u)];
}
