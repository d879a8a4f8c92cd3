// The prelude of every kernel. A kernel's work is a list of jobs, each done by a team of TEAM
// threads. A lane is one thread of a team, and a quad is four consecutive values, read as one vec4.
//
// A team of several threads is a whole workgroup. For a team of one, the host makes workgroup
// memory private and drops the barriers, so the same source serves wide rows and narrow ones.
//
// A kernel defines `run(job, lane)`. The host adds the entry point that calls it (main_*.wgsl), and
// adds the range of a dispatch, `firstJob .. endJob`, to the kernel's `Params`.

fn total(quad: vec4f) -> f32 {
  return (quad.x + quad.y) + (quad.z + quad.w);
}

// A finite stand-in for −infinity: WGSL leaves arithmetic on infinities undefined.
const LOWEST = -1e30f;

// The values that the lanes of a team exchange, one for each lane.
var<workgroup> laneValues: array<vec4f, TEAM>;

// The whole team must call the functions below together.

// Makes each lane's value readable by its team, as `laneValues[lane]`.
fn exchange(lane: u32, value: vec4f) {
  workgroupBarrier();
  laneValues[lane] = value;
  workgroupBarrier();
}

fn teamSum(lane: u32, value: vec4f) -> vec4f {
  exchange(lane, value);
  for (var half = TEAM / 2u; half > 0u; half /= 2u) {
    if lane < half { laneValues[lane] += laneValues[lane + half]; }
    workgroupBarrier();
  }
  return laneValues[0];
}

fn teamMax(lane: u32, value: vec4f) -> vec4f {
  exchange(lane, value);
  for (var half = TEAM / 2u; half > 0u; half /= 2u) {
    if lane < half { laneValues[lane] = max(laneValues[lane], laneValues[lane + half]); }
    workgroupBarrier();
  }
  return laneValues[0];
}
