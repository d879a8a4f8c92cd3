// Fills each head of dQkv (see heads.wgsl) from dq, dk or dv: turned back, then if NORMED taken
// through the norm as in rms_norm_backward.wgsl. With GAIN_TERMS, it writes in their place each
// query's and key's term of its gain's gradient.

@group(0) @binding(5) var<storage, read> dq: array<vec4f>;
@group(0) @binding(6) var<storage, read> dk: array<vec4f>;
@group(0) @binding(7) var<storage, read> dv: array<vec4f>;
@group(0) @binding(8) var<storage, read_write> dQkv: array<vec4f>;

// The gradient before the rotation.
fn slopePair(head: Head, i: u32) -> Pair {
  let first = head.split + i;
  let second = first + params.half;
  if head.kind == VALUE { return Pair(dv[first], dv[second]); }
  var pair: Pair;
  if head.kind == QUERY {
    pair = Pair(dq[first], dq[second]);
  } else {
    pair = Pair(dk[first], dk[second]);
  }
  return rotate(head, i, pair, -1.0);
}

fn run(job: u32, lane: u32) {
  let head = locateHead(job);
  var factor = 1.0;
  var along = 0.0;
  if NORMED {
    factor = computeNormFactor(head);
    for (var i = 0u; i < params.half; i++) {
      along += meanProduct(times(gainPair(head, i), slopePair(head, i)), inputPair(head, i));
    }
  }

  for (var i = 0u; i < params.half; i++) {
    var slope = slopePair(head, i);
    if NORMED && head.kind != VALUE {
      let normed = factor * inputPair(head, i);
      if GAIN_TERMS {
        slope = times(slope, normed);
      } else {
        slope = factor * (times(gainPair(head, i), slope) - normed * (factor * along));
      }
    }
    dQkv[head.joined + i] = slope[0];
    dQkv[head.joined + params.half + i] = slope[1];
  }
}
