// out[rows, width] = the rows of `table` at `indices`. One job per quad of `out`.

struct Params { jobs: u32, width: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> table: array<vec4f>;
@group(0) @binding(2) var<storage, read> indices: array<u32>;
@group(0) @binding(3) var<storage, read_write> out: array<vec4f>;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let job = jobOf(id);
  if job >= params.jobs { return; }
  let quads = params.width / 4u;
  out[job] = table[indices[job / quads] * quads + job % quads];
}
