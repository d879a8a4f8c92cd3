// Turns the pairs (x[i], x[i + headDim / 2]) of x[rows, heads, headDim] in place, by the cosines
// and sines in angles[position, headDim]. One job turns four pairs in every head of a row.

struct Params { jobs: u32, heads: u32, headDim: u32, inverse: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> positions: array<u32>;
@group(0) @binding(2) var<storage, read> angles: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> x: array<vec4f>;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let job = jobOf(id);
  if job >= params.jobs { return; }
  let half = params.headDim / 8u;
  let row = job / half;
  let angle = positions[row] * 2u * half + job % half;
  let cosines = angles[angle];
  let sines = angles[angle + half] * select(1.0, -1.0, params.inverse != 0u);

  for (var head = 0u; head < params.heads; head++) {
    let index = (row * params.heads + head) * 2u * half + job % half;
    let first = x[index];
    let second = x[index + half];
    x[index] = first * cosines - second * sines;
    x[index + half] = second * cosines + first * sines;
  }
}
