// dTable[targets[t]] += the rows of dOut[rows, width] that target t lists in `sources`.
// One job per quad of a target, which is that quad's only writer. A dispatch binds `tableRows`
// rows of the table from `firstRow` on, and passes over other targets.

struct Params { width: u32, firstRow: u32, tableRows: u32, tableStart: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> dOut: array<vec4f>;
@group(0) @binding(2) var<storage, read> targets: array<u32>;
@group(0) @binding(3) var<storage, read> starts: array<u32>;
@group(0) @binding(4) var<storage, read> sources: array<u32>;
@group(0) @binding(5) var<storage, read_write> dTable: array<vec4f>;

fn run(job: u32, lane: u32) {
  let quads = params.width / 4u;
  let t = job / quads;
  let quad = job % quads;
  let row = targets[t] - params.firstRow;
  if row >= params.tableRows { return; }
  let end = starts[t + 1u];
  var sum = vec4f();
  for (var i = starts[t]; i < end; i++) {
    sum += dOut[sources[i] * quads + quad];
  }
  dTable[params.tableStart + row * quads + quad] += sum;
}
