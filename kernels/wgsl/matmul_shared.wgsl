// c[m, n] = a[m, k] · b[k, n] (see matmul.wgsl), staged through workgroup memory.
// A team of SIDE × SIDE threads copies panels of a and b that are DEPTH blocks deep, then each
// thread adds their product to its own HEIGHT × WIDTH blocks.

const PANEL_HEIGHT = SIDE * HEIGHT;
const PANEL_WIDTH = SIDE * WIDTH;

// [depth][row of the block][block]: neighbouring threads touch neighbouring quads, in distinct
// banks.
var<workgroup> panelA: array<array<array<vec4f, PANEL_HEIGHT>, 4>, DEPTH>;
var<workgroup> panelB: array<array<array<vec4f, PANEL_WIDTH>, 4>, DEPTH>;

// Blocks past the tile's end are zero, and so add nothing.
fn stagePanels(lane: u32, tile: Tile, start: u32) {
  for (var slot = lane; slot < DEPTH * PANEL_HEIGHT; slot += TEAM) {
    let depth = slot / PANEL_HEIGHT;
    let row = slot % PANEL_HEIGHT;
    var block = mat4x4f();
    if start + depth < tile.end { block = loadBlockA(tile.row + row, start + depth); }
    for (var l = 0u; l < 4u; l++) {
      panelA[depth][l][row] = block[l];
    }
  }
  for (var slot = lane; slot < DEPTH * PANEL_WIDTH; slot += TEAM) {
    let depth = slot / PANEL_WIDTH;
    let column = slot % PANEL_WIDTH;
    var block = mat4x4f();
    if start + depth < tile.end { block = loadBlockB(start + depth, tile.column + column); }
    for (var l = 0u; l < 4u; l++) {
      panelB[depth][l][column] = block[l];
    }
  }
}

fn stagedA(row: u32, depth: u32) -> mat4x4f {
  let rows = &panelA[depth];
  return mat4x4f((*rows)[0][row], (*rows)[1][row], (*rows)[2][row], (*rows)[3][row]);
}

fn stagedB(depth: u32, column: u32) -> mat4x4f {
  let rows = &panelB[depth];
  return mat4x4f((*rows)[0][column], (*rows)[1][column], (*rows)[2][column], (*rows)[3][column]);
}

fn run(job: u32, lane: u32) {
  let tile = locateTile(job, PANEL_HEIGHT, PANEL_WIDTH);
  let row = lane / SIDE;
  let column = lane % SIDE;

  var sums: array<array<mat4x4f, WIDTH>, HEIGHT>;
  for (var start = tile.start; start < tile.end; start += DEPTH) {
    stagePanels(lane, tile, start);
    workgroupBarrier();
    for (var depth = 0u; depth < DEPTH; depth++) {
      var right: array<mat4x4f, WIDTH>;
      for (var j = 0u; j < WIDTH; j++) {
        right[j] = stagedB(depth, column + j * SIDE);
      }
      for (var i = 0u; i < HEIGHT; i++) {
        let left = stagedA(row + i * SIDE, depth);
        for (var j = 0u; j < WIDTH; j++) {
          sums[i][j] = addProduct(sums[i][j], left, right[j]);
        }
      }
    }
    workgroupBarrier();
  }

  for (var i = 0u; i < HEIGHT; i++) {
    for (var j = 0u; j < WIDTH; j++) {
      storeBlock(tile.part, tile.row + row + i * SIDE, tile.column + column + j * SIDE, sums[i][j]);
    }
  }
}
