// dk = Σ dScore · q if `forKeys`, and else dv = Σ weight · dOut (see attention_backward.wgsl),
// as gradient[rows, kvHeads, headDim]. One sum at a time halves the registers that sums take.
//
// One team per tile of keys (see attention_tile.wgsl). In preorder, the rows that attend to a key
// are the range `row .. ends[row]`, so a team gathers its own sums and no float needs an atomic.
// A launch covers the queries in `firstRow .. endRow`, and adds to the tiles of earlier rows.

struct Params {
  heads: u32,
  kvHeads: u32,
  headQuads: u32,
  scoreScale: f32,
  firstRow: u32,
  endRow: u32,
  forKeys: u32,
}

@group(0) @binding(4) var<storage, read> ends: array<u32>;
@group(0) @binding(7) var<storage, read_write> gradient: array<vec4f>;

// A query's row, and its summary's two numbers. A place past the list's end has the row `endRow`.
struct Query { row: u32, logSum: f32, average: f32 }

var<workgroup> entryQueries: array<Query, ENTRIES>;
// The end of the rows that attend to each owned key, and the largest of them.
var<workgroup> keyEnds: array<u32, OWNED>;
var<workgroup> tileEnd: u32;

// Fills `ownedHeads` and `keyEnds`, and returns `tileEnd`. The whole team must call this.
fn listKeys(lane: u32, firstKey: u32, kvHead: u32) -> u32 {
  if lane < OWNED {
    let key = min(firstKey + lane, params.endRow - 1u);
    ownedHeads[lane] = key * params.kvHeads + kvHead;
    keyEnds[lane] = min(ends[key], params.endRow);
  }
  workgroupBarrier();
  if lane == 0u {
    var end = 0u;
    for (var owned = 0u; owned < OWNED; owned += 1u) {
      end = max(end, keyEnds[owned]);
    }
    tileEnd = end;
  }
  return workgroupUniformLoad(&tileEnd);
}

// Whether a row attends to each of a lane's four keys.
fn attends(lane: u32, firstKey: u32, row: u32) -> vec4<bool> {
  let first = firstOwned(lane);
  let ends = vec4u(keyEnds[first], keyEnds[first + 1u], keyEnds[first + 2u], keyEnds[first + 3u]);
  return (firstKey + first + vec4u(0u, 1u, 2u, 3u) <= vec4u(row)) & (vec4u(row) < ends);
}

fn run(job: u32, lane: u32) {
  let firstKey = job / params.kvHeads * OWNED;
  let kvHead = job % params.kvHeads;
  let first = max(firstKey, params.firstRow) * groupSize();
  let end = listKeys(lane, firstKey, kvHead) * groupSize();
  if end <= first { return; }

  let forKeys = params.forKeys != 0u;
  var sums: Sums;
  for (var start = first; start < end; start += ENTRIES) {
    if lane < ENTRIES {
      let head = locateQuery(kvHead, min(start + lane, end - 1u));
      let row = select(params.endRow, head / params.heads, start + lane < end);
      entryHeads[lane] = head;
      entryQueries[lane] = Query(row, summaries[head].logSum, summaries[head].average);
    }
    var weights = multiplyHeads(lane, K, Q);
    var dWeights = mat4x4f();
    if forKeys { dWeights = multiplyHeads(lane, V, D_OUT); }
    for (var j = 0u; j < 4u; j++) {
      let query = entryQueries[laneEntry(lane, j)];
      let attended = attends(lane, firstKey, query.row);
      weights[j] = rebuildWeights(weights[j], vec4f(query.logSum), attended);
      if forKeys {
        weights[j] = differentiateSoftmax(weights[j], dWeights[j], vec4f(query.average));
      }
    }
    addWeightedHeads(lane, &sums, weights, select(D_OUT, Q, forKeys));
  }

  for (var i = 0u; i < 4u; i++) {
    let key = firstKey + firstOwned(lane) + i;
    for (var s = 0u; s < SHARE; s++) {
      let index = (key * params.kvHeads + kvHead) * params.headQuads + laneQuad(lane, s);
      if key < params.endRow && laneQuad(lane, s) < params.headQuads {
        gradient[index] = sums[s][i] + select(vec4f(), gradient[index], key < params.firstRow);
      }
    }
  }
}
