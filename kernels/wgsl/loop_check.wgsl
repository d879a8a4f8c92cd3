// A check that runs after every kernel on llvmpipe, which allows a thread 65,535 loop iterations in
// all, and from then on silently leaves each loop after one. So a last loop that should run twice
// tells whether the kernel's own loops ran to their ends.

@group(0) @binding(15) var<storage, read_write> cutOff: array<u32>;

// The grid's depth is 1, but the compiler cannot know that, and so cannot remove the loop.
fn checkLoops(gridDepth: u32) {
  var turns = 0u;
  while turns <= gridDepth { turns++; }
  if turns != 2u { cutOff[0] = 1u; }
}
