// dq[rows, heads, headDim] = Σ dScore · k over each row's path (see attention_backward.wgsl).
// One team per tile of queries (see attention_paths.wgsl), in one part.

struct Params { rows: u32, heads: u32, kvHeads: u32, headQuads: u32, scoreScale: f32, parts: u32 }

@group(0) @binding(7) var<storage, read_write> dq: array<vec4f>;

fn loadPath(row: u32) -> Path {
  return Path(summaries[row * params.heads].pathStart, summaries[row * params.heads].pathLength);
}

fn run(job: u32, lane: u32) {
  let tile = locateTile(job);
  let rows = laneRows(lane, tile);
  let length = planList(lane, tile);
  var logSums: vec4f;
  var averages: vec4f;
  for (var i = 0u; i < 4u; i++) {
    let head = ownedHeads[firstOwned(lane) + i];
    logSums[i] = summaries[head].logSum;
    averages[i] = summaries[head].average;
  }

  var sums: Sums;
  for (var start = 0u; start < length; start += ENTRIES) {
    listRound(lane, tile, start);
    let products = multiplyHeads(lane, Q, K);
    let dWeights = multiplyHeads(lane, D_OUT, V);
    var dProducts: mat4x4f;
    for (var j = 0u; j < 4u; j++) {
      let weights = rebuildWeights(products[j], logSums, attends(lane, rows, j));
      dProducts[j] = differentiateSoftmax(weights, dWeights[j], averages);
    }
    addWeightedHeads(lane, &sums, dProducts, K);
  }

  for (var i = 0u; i < 4u; i++) {
    if tile.first + firstOwned(lane) + i <= tile.last {
      let head = ownedHeads[firstOwned(lane) + i];
      for (var s = 0u; s < SHARE; s++) {
        let quad = laneQuad(lane, s);
        if quad < params.headQuads { dq[head * params.headQuads + quad] = sums[s][i]; }
      }
    }
  }
}
