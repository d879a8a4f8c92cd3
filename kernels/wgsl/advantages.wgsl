// out[rows, 3] = episode term, step term and their weighted sum, from values[rows, 2] and
// keys[rows, 2]. One job per row, which finds its group and scans it for its peers. The two terms
// travel together, in the components of a vec2f.

struct Params { groups: u32, stepWeight: f32, standardize: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> values: array<vec2f>;
@group(0) @binding(2) var<storage, read> keys: array<vec2u>;
@group(0) @binding(3) var<storage, read> groupStarts: array<u32>;
@group(0) @binding(4) var<storage, read_write> out: array<f32>;

// Whether two rows share an opponent, and whether they also share an anchor.
fn arePeers(a: vec2u, b: vec2u) -> vec2<bool> {
  return vec2(a.x == b.x, all(a == b));
}

fn computeTerms(row: u32, start: u32, end: u32) -> vec2f {
  let value = values[row];
  let key = keys[row];

  // The mean of the differences, unlike the difference from the mean, is exactly 0 among equals.
  var count = vec2f();
  var lead = vec2f();
  for (var other = start; other < end; other++) {
    let peers = arePeers(key, keys[other]);
    count += vec2f(peers);
    lead += select(vec2f(), value - values[other], peers);
  }
  lead /= count;

  var terms = lead;
  if params.standardize != 0u {
    var squares = vec2f();
    for (var other = start; other < end; other++) {
      let offset = lead - (value - values[other]);
      squares += select(vec2f(), offset * offset, arePeers(key, keys[other]));
    }
    terms /= sqrt(squares / max(count - 1.0, vec2f(1.0))) + 1e-6;
  }
  return select(vec2f(value.x, 0.0), terms, count > vec2f(1.0));
}

// The last group that starts at or before the row, which passes over empty ones.
fn findGroup(row: u32) -> u32 {
  var group = 0u;
  for (var count = params.groups; count > 1u; count -= count / 2u) {
    if groupStarts[group + count / 2u] <= row { group += count / 2u; }
  }
  return group;
}

fn run(row: u32, lane: u32) {
  if row < groupStarts[0] || row >= groupStarts[params.groups] { return; }
  let group = findGroup(row);
  let terms = computeTerms(row, groupStarts[group], groupStarts[group + 1u]);
  out[3u * row] = terms.x;
  out[3u * row + 1u] = terms.y;
  out[3u * row + 2u] = terms.x + params.stepWeight * terms.y;
}
