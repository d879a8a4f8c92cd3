// Replaces gate[length] and up[length] with their gradients under out = silu(gate) · up.
// One job per quad.

struct Params { jobs: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> dOut: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> gate: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> up: array<vec4f>;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let job = jobOf(id);
  if job >= params.jobs { return; }
  let input = gate[job];
  let opening = sigmoid(input);
  let slope = dOut[job] * opening;
  gate[job] = slope * up[job] * (1.0 + input * (1.0 - opening));
  up[job] = slope * input;
}
