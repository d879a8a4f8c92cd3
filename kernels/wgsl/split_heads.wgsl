// Copies each head of qkv (see heads.wgsl) to q[rows, heads, headDim], or to k or v[rows, kvHeads,
// headDim]. Queries and keys are normalized if NORMED, then turned by their position.

@group(0) @binding(5) var<storage, read_write> q: array<vec4f>;
@group(1) @binding(6) var<storage, read_write> k: array<vec4f>;
@group(1) @binding(7) var<storage, read_write> v: array<vec4f>;

fn store(head: Head, quad: u32, value: vec4f) {
  if head.kind == QUERY {
    q[head.split + quad] = value;
  } else if head.kind == KEY {
    k[head.split + quad] = value;
  } else {
    v[head.split + quad] = value;
  }
}

fn run(job: u32, lane: u32) {
  let head = locateHead(job);
  var factor = 1.0;
  if NORMED { factor = computeNormFactor(head); }

  for (var i = 0u; i < params.half; i++) {
    var pair = inputPair(head, i);
    if head.kind != VALUE {
      if NORMED { pair = times(gainPair(head, i), factor * pair); }
      pair = rotate(head, i, pair, 1.0);
    }
    store(head, i, pair[0]);
    store(head, params.half + i, pair[1]);
  }
}
