// dq[rows, heads, headDim] = Σ dScore · k over each row's path, where
// dScore = weight · (dOut · v − dOut · out) and each weight is rebuilt from logSums.
// One team per bundle of query heads (see attention_heads.wgsl). Leaves each bundle's logSums and
// dOut · out in `summaries` for attention_backward_keys.wgsl. A dispatch covers the bundles from
// `firstBundle` on.

struct Params { jobs: u32, heads: u32, kvHeads: u32, firstBundle: u32 }

@group(0) @binding(4) var<storage, read> positions: array<u32>;
@group(0) @binding(5) var<storage, read> pathStarts: array<u32>;
@group(0) @binding(6) var<storage, read> paths: array<u32>;
@group(0) @binding(7) var<storage, read> out: array<vec4f>;
@group(0) @binding(8) var<storage, read> logSums: array<f32>;
@group(0) @binding(9) var<storage, read> dOut: array<vec4f>;
@group(0) @binding(10) var<storage, read_write> dq: array<vec4f>;
@group(0) @binding(11) var<storage, read_write> summaries: array<Summary>;

var<workgroup> queries: array<Head, BUNDLE>;
var<workgroup> slopes: array<Head, BUNDLE>;
var<workgroup> keys: array<u32, TEAM>;

// Loads a bundle's q into `queries` and its dOut into `slopes`, for the whole team.
fn loadBundle(lane: u32, query: u32) -> Summary {
  var summary: Summary;
  for (var h = 0u; h < BUNDLE; h++) {
    summary.logSums[h] = logSums[query + h];
    for (var i = 0u; i < SHARE; i++) {
      let quad = laneQuad(lane, i);
      let index = (query + h) * HEAD_QUADS + quad;
      if ownsQuad(lane, i) {
        queries[h][quad] = q[index];
        slopes[h][quad] = dOut[index];
        summary.averages[h] += dot(slopes[h][quad], out[index]);
      }
    }
  }
  return Summary(summary.logSums, teamSum(lane, summary.averages));
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let job = jobOf(id);
  if job >= params.jobs { return; }
  let lane = laneOf(id);
  let query = (params.firstBundle + job) * BUNDLE;
  let pathStart = pathStarts[query / params.heads];
  let pathLength = positions[query / params.heads] + 1u;
  let kvHead = kvHeadOf(query);
  let summary = loadBundle(lane, query);
  if lane == 0u { summaries[params.firstBundle + job] = summary; }

  var sums: array<array<vec4f, SHARE>, BUNDLE>;
  for (var start = 0u; start < pathLength; start += TEAM) {
    let key = paths[pathStart + min(start + lane, pathLength - 1u)] * params.kvHeads + kvHead;
    var products = vec4f();
    var dWeights = vec4f();
    for (var quad = 0u; quad < HEAD_QUADS; quad++) {
      let keyQuad = k[key * HEAD_QUADS + quad];
      let valueQuad = v[key * HEAD_QUADS + quad];
      for (var h = 0u; h < BUNDLE; h++) {
        products[h] += dot(queries[h][quad], keyQuad);
        dWeights[h] += dot(slopes[h][quad], valueQuad);
      }
    }
    let weights = select(vec4f(), weightsOf(summary, products), start + lane < pathLength);

    workgroupBarrier();
    keys[lane] = key;
    post(lane, dProductsOf(summary, weights, dWeights));
    for (var entry = 0u; entry < TEAM; entry++) {
      let dProducts = board[entry];
      for (var i = 0u; i < SHARE; i++) {
        let keyQuad = k[keys[entry] * HEAD_QUADS + laneQuad(lane, i)];
        for (var h = 0u; h < BUNDLE; h++) {
          sums[h][i] += dProducts[h] * keyQuad;
        }
      }
    }
  }

  for (var h = 0u; h < BUNDLE; h++) {
    for (var i = 0u; i < SHARE; i++) {
      if ownsQuad(lane, i) { dq[(query + h) * HEAD_QUADS + laneQuad(lane, i)] = sums[h][i]; }
    }
  }
}
