// The entry point for teams of one thread. The grid is rounded up, so some threads have no job.

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) grid: vec3u,
  @builtin(local_invocation_index) thread: u32,
) {
  let job = params.firstJob + (group.y * grid.x + group.x) * WORKGROUP_SIZE + thread;
  if job < params.endJob { run(job, 0u); }
}
