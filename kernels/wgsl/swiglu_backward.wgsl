// Replaces gateUp[rows, 2, width] with its gradient under out = silu(gate) · up.
// One job per quad of dOut[rows, width].

struct Params { width: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> dOut: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> gateUp: array<vec4f>;

fn run(job: u32, lane: u32) {
  let quads = params.width / 4u;
  let index = job + job / quads * quads;
  let gate = gateUp[index];
  let opening = sigmoid(gate);
  let slope = dOut[job] * opening;
  gateUp[index] = slope * gateUp[index + quads] * (1.0 + gate * (1.0 - opening));
  gateUp[index + quads] = slope * gate;
}
