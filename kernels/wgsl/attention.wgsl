// out[rows, heads, headDim] = softmax(q · kᵀ) · v over each row's path, and logSums[rows, heads].
// One team per tile of queries (see attention_paths.wgsl) goes through its keys with an online
// softmax: when a round raises the running maximum, the sums so far are scaled down to match.
//
// With several `parts`, both results gain a first axis for attention_merge.wgsl to remove.

struct Params { rows: u32, heads: u32, kvHeads: u32, headQuads: u32, scoreScale: f32, parts: u32 }

@group(0) @binding(5) var<storage, read> positions: array<u32>;
@group(0) @binding(6) var<storage, read> pathStarts: array<u32>;
@group(0) @binding(7) var<storage, read_write> out: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> logSums: array<f32>;

fn loadQuad(source: u32, index: u32) -> vec4f {
  if source == Q { return q[index]; }
  if source == K { return k[index]; }
  return v[index];
}

fn loadPath(row: u32) -> Path {
  return Path(pathStarts[row], positions[row] + 1u);
}

// The maximum over the lanes that have the same queries. The whole team must call this.
fn maxAcross(lane: u32, value: vec4f) -> vec4f {
  exchange(lane, value);
  var top = value;
  for (var first = 0u; first < ACROSS; first += 4u) {
    for (var i = 0u; i < 4u; i++) {
      top = max(top, laneValues[lane / ACROSS * ACROSS + first + i]);
    }
  }
  return top;
}

// The sum over the lanes that have the same queries. The whole team must call this.
fn sumAcross(lane: u32, value: vec4f) -> vec4f {
  exchange(lane, value);
  var sum = vec4f();
  for (var other = 0u; other < ACROSS; other += 1u) {
    sum += laneValues[lane / ACROSS * ACROSS + other];
  }
  return sum;
}

fn run(job: u32, lane: u32) {
  let tile = locateTile(job);
  let rows = laneRows(lane, tile);
  let length = planList(lane, tile);

  var top = vec4f(LOWEST);
  var laneMass = vec4f();
  var sums: Sums;
  for (var start = 0u; start < length; start += ENTRIES) {
    listRound(lane, tile, start);
    var scores = multiplyHeads(lane, Q, K);
    var laneTop = top;
    for (var j = 0u; j < 4u; j++) {
      scores[j] = select(vec4f(LOWEST), params.scoreScale * scores[j], attends(lane, rows, j));
      laneTop = max(laneTop, scores[j]);
    }

    let newTop = maxAcross(lane, laneTop);
    let shrink = exp(top - newTop);
    top = newTop;
    laneMass *= shrink;
    for (var s = 0u; s < SHARE; s++) {
      for (var i = 0u; i < 4u; i++) {
        sums[s][i] *= shrink[i];
      }
    }

    var weights: mat4x4f;
    for (var j = 0u; j < 4u; j++) {
      weights[j] = select(exp(scores[j] - top), vec4f(), scores[j] == vec4f(LOWEST));
      laneMass += weights[j];
    }
    addWeightedHeads(lane, &sums, weights, V);
  }

  // The top key has a weight of 1, so this floor affects only a part that is empty.
  let mass = max(sumAcross(lane, laneMass), vec4f(0.5));
  for (var i = 0u; i < 4u; i++) {
    if tile.first + firstOwned(lane) + i <= tile.last {
      let head = tile.part * params.rows * params.heads + ownedHeads[firstOwned(lane) + i];
      if lane % ACROSS == 0u { logSums[head] = top[i] + log(mass[i]); }
      for (var s = 0u; s < SHARE; s++) {
        let quad = laneQuad(lane, s);
        if quad < params.headQuads { out[head * params.headQuads + quad] = sums[s][i] / mass[i]; }
      }
    }
  }
}
