// out[rows, width] = the rows of a table at `indices`. One job per quad of `out`. A dispatch binds
// `tableRows` rows of the table from `firstRow` on, and leaves the picks of other rows alone.

struct Params { width: u32, firstRow: u32, tableRows: u32, tableStart: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> table: array<vec4u>;
@group(0) @binding(2) var<storage, read> indices: array<u32>;
@group(0) @binding(3) var<storage, read_write> out: array<vec4f>;

fn run(job: u32, lane: u32) {
  let quads = params.width / 4u;
  // An index before `firstRow` wraps around in u32, and so is also past the end.
  let row = indices[job / quads] - params.firstRow;
  if row >= params.tableRows { return; }
  let index = params.tableStart + row * quads + job % quads;
  out[job] = unpackQuad(table[index / PACKED], index);
}
