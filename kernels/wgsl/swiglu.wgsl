// out[length] = silu(gate) · up. One job per quad.

struct Params { jobs: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> gate: array<vec4f>;
@group(0) @binding(2) var<storage, read> up: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> out: array<vec4f>;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let job = jobOf(id);
  if job >= params.jobs { return; }
  let input = gate[job];
  out[job] = input * sigmoid(input) * up[job];
}
