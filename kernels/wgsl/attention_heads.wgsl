// What the attention kernels share. A head is HEAD_QUADS quads. A team takes BUNDLE query heads (at
// most 4) of one key head at a time, so that they share each read of k and v, and keeps their
// scores in the components of one vec4f.
//
// Each kernel walks a list, TEAM entries a round: every lane scores one entry and posts the result,
// then adds the whole round into its own SHARE quads of the head. No score matrix is ever stored.

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> q: array<vec4f>;
@group(1) @binding(2) var<storage, read> k: array<vec4f>;
@group(1) @binding(3) var<storage, read> v: array<vec4f>;

alias Head = array<vec4f, HEAD_QUADS>;

const SCORE_SCALE = inverseSqrt(f32(4u * HEAD_QUADS));

// The key head that a query head reads. `query` may count heads across rows.
fn kvHeadOf(query: u32) -> u32 {
  return query % params.heads / (params.heads / params.kvHeads);
}

// Quad `i` of a lane's share. Lanes past the end of the head repeat its last quad and store
// nothing.
fn laneQuad(lane: u32, i: u32) -> u32 {
  return min(lane + i * TEAM, HEAD_QUADS - 1u);
}

fn ownsQuad(lane: u32, i: u32) -> bool {
  return lane + i * TEAM < HEAD_QUADS;
}

// What the backward pass needs of a bundle's softmaxes. An average is dOut · out: the mean of the
// weights' gradients, under the weights.
struct Summary { logSums: vec4f, averages: vec4f }

// The softmax weights, rebuilt from the products q · k.
fn weightsOf(summary: Summary, products: vec4f) -> vec4f {
  return exp(SCORE_SCALE * products - summary.logSums);
}

fn dProductsOf(summary: Summary, weights: vec4f, dWeights: vec4f) -> vec4f {
  return SCORE_SCALE * weights * (dWeights - summary.averages);
}
