// A check that runs after every kernel on a software adapter. llvmpipe allows a thread 65,535 loop
// iterations in all, and from then on silently leaves each loop after one. So a last loop that
// should run twice tells whether the kernel's own loops ran to their ends.

@group(0) @binding(15) var<storage, read_write> cutOff: array<u32>;

@compute @workgroup_size(WORKGROUP_SIZE)
fn checkedMain(id: Invocation) {
  main(id);
  // The grid's depth is 1, but the compiler cannot know that, and so cannot remove this loop.
  var turns = 0u;
  while turns <= id.groups.z { turns++; }
  if turns != 2u { cutOff[0] = 1u; }
}
