// out[rows, heads, headDim] = softmax(q · kᵀ) · v over each row's path, and logSums[rows, heads].
// One team per bundle of query heads (see attention_heads.wgsl) walks the path with an online
// softmax: when a round raises the running maximum, the sums so far are scaled down to match.
//
// A dispatch covers the bundles from `firstBundle` on. With several `parts`, each team walks one
// part of a path, and both results gain a first axis for attention_merge.wgsl to remove.

struct Params { jobs: u32, heads: u32, kvHeads: u32, firstBundle: u32, parts: u32 }

@group(0) @binding(4) var<storage, read> positions: array<u32>;
@group(0) @binding(5) var<storage, read> pathStarts: array<u32>;
@group(0) @binding(6) var<storage, read> paths: array<u32>;
@group(0) @binding(7) var<storage, read_write> out: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> logSums: array<f32>;

var<workgroup> queries: array<Head, BUNDLE>;
var<workgroup> keys: array<u32, TEAM>;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let job = jobOf(id);
  if job >= params.jobs { return; }
  let lane = laneOf(id);
  let bundles = params.jobs / params.parts;
  let query = (params.firstBundle + job % bundles) * BUNDLE;
  let pathStart = pathStarts[query / params.heads];
  let pathLength = positions[query / params.heads] + 1u;
  let kvHead = kvHeadOf(query);
  let span = (pathLength + params.parts * TEAM - 1u) / (params.parts * TEAM) * TEAM;
  let first = job / bundles * span;
  let end = min(first + span, pathLength);

  for (var h = 0u; h < BUNDLE; h++) {
    for (var i = 0u; i < SHARE; i++) {
      let quad = laneQuad(lane, i);
      if ownsQuad(lane, i) { queries[h][quad] = SCORE_SCALE * q[(query + h) * HEAD_QUADS + quad]; }
    }
  }
  workgroupBarrier();

  var top = vec4f(LOWEST);
  var mass = vec4f();
  var sums: array<array<vec4f, SHARE>, BUNDLE>;
  for (var start = first; start < end; start += TEAM) {
    // Lanes past the path's end repeat its last key, with a weight of 0.
    let key = paths[pathStart + min(start + lane, end - 1u)] * params.kvHeads + kvHead;
    var scores = vec4f();
    for (var quad = 0u; quad < HEAD_QUADS; quad++) {
      let keyQuad = k[key * HEAD_QUADS + quad];
      for (var h = 0u; h < BUNDLE; h++) {
        scores[h] += dot(queries[h][quad], keyQuad);
      }
    }

    let newTop = max(top, teamMax(lane, scores));
    let shrink = exp(top - newTop);
    top = newTop;
    mass *= shrink;
    for (var h = 0u; h < BUNDLE; h++) {
      for (var i = 0u; i < SHARE; i++) {
        sums[h][i] *= shrink[h];
      }
    }

    keys[lane] = key;
    post(lane, select(vec4f(), exp(scores - top), start + lane < end));
    for (var entry = 0u; entry < TEAM; entry++) {
      let weights = board[entry];
      mass += weights;
      for (var i = 0u; i < SHARE; i++) {
        let value = v[keys[entry] * HEAD_QUADS + laneQuad(lane, i)];
        for (var h = 0u; h < BUNDLE; h++) {
          sums[h][i] += weights[h] * value;
        }
      }
    }
  }

  // The top key has a weight of 1, so this floor affects only a part that is empty.
  mass = max(mass, vec4f(0.5));
  let result = (params.firstBundle + job) * BUNDLE;
  for (var h = 0u; h < BUNDLE; h++) {
    if lane == 0u { logSums[result + h] = top[h] + log(mass[h]); }
    for (var i = 0u; i < SHARE; i++) {
      let index = (result + h) * HEAD_QUADS + laneQuad(lane, i);
      if ownsQuad(lane, i) { out[index] = sums[h][i] / mass[h]; }
    }
  }
}
