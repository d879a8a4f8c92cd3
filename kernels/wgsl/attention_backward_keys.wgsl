// dk = Σ dScore · q and dv = Σ weight · dOut, both [rows, kvHeads, headDim], over the rows that
// attend to each key. In preorder those are the range `row .. ends[row]`, so one team per key head
// (see attention_heads.wgsl) gathers its own sums and nothing needs an atomic.
//
// A dispatch covers the queries in `firstRow .. endRow`, and adds to the keys of earlier rows.

struct Params { jobs: u32, heads: u32, kvHeads: u32, firstRow: u32, endRow: u32 }

@group(0) @binding(4) var<storage, read> ends: array<u32>;
@group(0) @binding(5) var<storage, read> dOut: array<vec4f>;
@group(0) @binding(6) var<storage, read> summaries: array<vec4f>;
@group(0) @binding(7) var<storage, read_write> dk: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> dv: array<vec4f>;

var<workgroup> key: Head;
var<workgroup> value: Head;
var<workgroup> postedWeights: array<vec4f, TEAM>;

// The first query head of a key head's `n`-th bundle, counting on from row to row.
fn queryOf(kvHead: u32, n: u32) -> u32 {
  return ((n / BUNDLES) * params.kvHeads + kvHead) * BUNDLES * BUNDLE + n % BUNDLES * BUNDLE;
}

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let job = jobOf(id);
  if job >= params.jobs { return; }
  let lane = laneOf(id);
  let row = job / params.kvHeads;
  let kvHead = job % params.kvHeads;

  for (var i = 0u; i < SHARE; i++) {
    let quad = laneQuad(lane, i);
    if ownsQuad(lane, i) {
      key[quad] = k[job * HEAD_QUADS + quad];
      value[quad] = v[job * HEAD_QUADS + quad];
    }
  }
  workgroupBarrier();

  var keySums: array<vec4f, SHARE>;
  var valueSums: array<vec4f, SHARE>;
  let end = min(ends[row], params.endRow) * BUNDLES;
  for (var start = max(row, params.firstRow) * BUNDLES; start < end; start += TEAM) {
    // Lanes past the end repeat the last bundle, with a weight of 0.
    let query = queryOf(kvHead, min(start + lane, end - 1u));
    var products = vec4f();
    var dWeights = vec4f();
    for (var quad = 0u; quad < HEAD_QUADS; quad++) {
      for (var h = 0u; h < BUNDLE; h++) {
        products[h] += dot(q[(query + h) * HEAD_QUADS + quad], key[quad]);
        dWeights[h] += dot(dOut[(query + h) * HEAD_QUADS + quad], value[quad]);
      }
    }
    let summary = Summary(summaries[query / BUNDLE * 2u], summaries[query / BUNDLE * 2u + 1u]);
    let weights = select(vec4f(), weightsOf(summary, products), start + lane < end);

    workgroupBarrier();
    postedWeights[lane] = weights;
    post(lane, dProductsOf(summary, weights, dWeights));
    for (var entry = 0u; entry < TEAM; entry++) {
      let reader = queryOf(kvHead, min(start + entry, end - 1u));
      for (var i = 0u; i < SHARE; i++) {
        for (var h = 0u; h < BUNDLE; h++) {
          let index = (reader + h) * HEAD_QUADS + laneQuad(lane, i);
          keySums[i] += board[entry][h] * q[index];
          valueSums[i] += postedWeights[entry][h] * dOut[index];
        }
      }
    }
  }

  for (var i = 0u; i < SHARE; i++) {
    let index = job * HEAD_QUADS + laneQuad(lane, i);
    if ownsQuad(lane, i) {
      dk[index] = keySums[i] + select(vec4f(), dk[index], row < params.firstRow);
      dv[index] = valueSums[i] + select(vec4f(), dv[index], row < params.firstRow);
    }
  }
}
