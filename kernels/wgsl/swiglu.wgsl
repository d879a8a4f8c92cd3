// out[rows, width] = silu(gate) · up, from gateUp[rows, 2, width]. One job per quad of `out`.

struct Params { width: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> gateUp: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> out: array<vec4f>;

fn run(job: u32, lane: u32) {
  let quads = params.width / 4u;
  let index = job + job / quads * quads;
  let gate = gateUp[index];
  out[job] = gate * sigmoid(gate) * gateUp[index + quads];
}
