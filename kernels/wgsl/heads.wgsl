// What both directions of splitHeads share. One job per head of qkv[rows, heads + 2 · kvHeads,
// headDim]. A head is two halves of `half` quads, and rotary positions pair one with the other.

struct Params { heads: u32, kvHeads: u32, half: u32, epsilon: f32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> qkv: array<vec4f>;
@group(0) @binding(2) var<storage, read> gains: array<vec4f>;
@group(0) @binding(3) var<storage, read> positions: array<u32>;
@group(0) @binding(4) var<storage, read> angles: array<vec4f>;

const QUERY = 0u;
const KEY = 1u;
const VALUE = 2u;

// Where a head's first quad is: in qkv, in its own one of q, k and v, in angles and in gains.
struct Head { kind: u32, joined: u32, split: u32, angle: u32, gain: u32 }

alias Pair = mat2x4f;

fn locateHead(job: u32) -> Head {
  let quads = 2u * params.half;
  let row = job / (params.heads + 2u * params.kvHeads);
  let head = job % (params.heads + 2u * params.kvHeads);
  var kind = QUERY;
  var split = row * params.heads + head;
  if head >= params.heads {
    kind = KEY + (head - params.heads) / params.kvHeads;
    split = row * params.kvHeads + (head - params.heads) % params.kvHeads;
  }
  return Head(kind, job * quads, split * quads, positions[row] * quads, kind * quads);
}

fn inputPair(head: Head, i: u32) -> Pair {
  return Pair(qkv[head.joined + i], qkv[head.joined + params.half + i]);
}

fn gainPair(head: Head, i: u32) -> Pair {
  return Pair(gains[head.gain + i], gains[head.gain + params.half + i]);
}

fn times(left: Pair, right: Pair) -> Pair {
  return Pair(left[0] * right[0], left[1] * right[1]);
}

fn meanProduct(left: Pair, right: Pair) -> f32 {
  return (dot(left[0], right[0]) + dot(left[1], right[1])) / f32(8u * params.half);
}

// The factor of a head's RMSNorm: 1 / rms.
fn computeNormFactor(head: Head) -> f32 {
  var mean = 0.0;
  for (var i = 0u; i < params.half; i++) {
    let pair = inputPair(head, i);
    mean += meanProduct(pair, pair);
  }
  return inverseSqrt(mean + params.epsilon);
}

// The rotary position embedding. A direction of −1 gives its inverse.
fn rotate(head: Head, i: u32, pair: Pair, direction: f32) -> Pair {
  let cosines = angles[head.angle + i];
  let sines = direction * angles[head.angle + params.half + i];
  return Pair(pair[0] * cosines - pair[1] * sines, pair[1] * cosines + pair[0] * sines);
}
