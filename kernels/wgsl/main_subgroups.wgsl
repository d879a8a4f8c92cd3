// The entry point of main_team.wgsl, for a kernel that needs to know of its subgroups.

var<private> subgroupIndex: u32;
var<private> subgroupCount: u32;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) grid: vec3u,
  @builtin(local_invocation_index) lane: u32,
  @builtin(subgroup_id) index: u32,
  @builtin(num_subgroups) count: u32,
) {
  subgroupIndex = index;
  subgroupCount = count;
  let job = params.firstJob + group.y * grid.x + group.x;
  if job < params.endJob { run(job, lane); }
}
