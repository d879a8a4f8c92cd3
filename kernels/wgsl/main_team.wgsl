// The entry point for teams that are a whole workgroup. The job comes from the workgroup's place
// alone, which lets the compiler prove that all lanes reach each barrier.

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) grid: vec3u,
  @builtin(local_invocation_index) lane: u32,
) {
  let job = params.firstJob + group.y * grid.x + group.x;
  if job < params.endJob { run(job, lane); }
}
