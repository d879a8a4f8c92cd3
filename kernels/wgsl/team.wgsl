// The prelude of every kernel. A kernel's work is a list of jobs, each done by a team of TEAM
// threads. A lane is one thread of a team, and a quad is four consecutive values, read as one vec4.
//
// A team of several threads is a whole workgroup. For a team of one, the host makes workgroup
// memory private and drops the barriers, so the same source serves wide rows and narrow ones.

struct Invocation {
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) groups: vec3u,
  @builtin(local_invocation_index) thread: u32,
}

// This thread's job, which may be past the last one, as the grid is rounded up.
fn jobOf(id: Invocation) -> u32 {
  let group = id.group.y * id.groups.x + id.group.x;
  if TEAM > 1u { return group; }
  return group * WORKGROUP_SIZE + id.thread;
}

fn laneOf(id: Invocation) -> u32 {
  return id.thread % TEAM;
}

fn total(quad: vec4f) -> f32 {
  return (quad.x + quad.y) + (quad.z + quad.w);
}

// A finite stand-in for −infinity: WGSL leaves arithmetic on infinities undefined.
const LOWEST = -1e30f;

var<workgroup> board: array<vec4f, TEAM>;

// The whole team must call the functions below together.

// Shares a lane's value with its team, through `board[lane]` in workgroup memory.
fn post(lane: u32, value: vec4f) {
  workgroupBarrier();
  board[lane] = value;
  workgroupBarrier();
}

fn teamSum(lane: u32, value: vec4f) -> vec4f {
  post(lane, value);
  for (var level = 0u; level < TEAM_LEVELS; level++) {
    let half = TEAM >> (level + 1u);
    if lane < half { board[lane] += board[lane + half]; }
    workgroupBarrier();
  }
  return board[0];
}

fn teamMax(lane: u32, value: vec4f) -> vec4f {
  post(lane, value);
  for (var level = 0u; level < TEAM_LEVELS; level++) {
    let half = TEAM >> (level + 1u);
    if lane < half { board[lane] = max(board[lane], board[lane + half]); }
    workgroupBarrier();
  }
  return board[0];
}
