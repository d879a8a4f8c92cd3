// The tiled products that all attention kernels are made of.
//
// A team owns OWNED heads (queries, or keys) of one key head, and sums a result for each. It goes
// through a list of heads of the other kind, ENTRIES in a round. Every head that it loads from
// storage passes through workgroup memory, where the whole team uses it. No score matrix is stored.
//
// The team is a grid of DOWN × ACROSS lanes. A lane has four owned heads, from `4 · down` on. Its
// part of a round is four entries, ACROSS apart, held as a block whose `block[j]` is entry j's
// value for each owned head. Its part of a result is SHARE quads of each, also ACROSS apart.

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> q: array<vec4f>;
@group(1) @binding(2) var<storage, read> k: array<vec4f>;
@group(1) @binding(3) var<storage, read> v: array<vec4f>;

// The arrays of heads, as arguments of the kernel's `loadQuad`: naga takes no storage pointers.
const Q = 0u;
const K = 1u;
const V = 2u;
const D_OUT = 3u;

const OWNED = 4u * DOWN;
const ENTRIES = 4u * ACROSS;

// `multiplyHeads` stages four quads of every head at a time: [quad][owned heads, then entries].
// The padding puts the four in different banks.
const QUAD_STRIDE = OWNED + ENTRIES + 2u;
// `addWeightedHeads` stages STAGED whole entries at a time: [entry][quad].
const ENTRY_STRIDE = SHARE * ACROSS;
const STAGED_QUADS = STAGED * ENTRY_STRIDE;

var<workgroup> panel: array<vec4f, max(4u * QUAD_STRIDE, STAGED_QUADS)>;
// Each head's index in its array. Places past the end of a list repeat its last head.
var<workgroup> ownedHeads: array<u32, OWNED>;
var<workgroup> entryHeads: array<u32, ENTRIES>;

// A lane's part of a result: `sums[s][i]` is quad `across + s · ACROSS` of its owned head i.
alias Sums = array<mat4x4f, SHARE>;

// The query heads that read each key head.
fn groupSize() -> u32 {
  return params.heads / params.kvHeads;
}

// The index in q of a key head's `query`-th query, counting on from row to row.
fn locateQuery(kvHead: u32, query: u32) -> u32 {
  return query / groupSize() * params.heads + kvHead * groupSize() + query % groupSize();
}

fn firstOwned(lane: u32) -> u32 {
  return lane / ACROSS * 4u;
}

// The place in the round of a lane's entry j.
fn laneEntry(lane: u32, j: u32) -> u32 {
  return lane % ACROSS + j * ACROSS;
}

// The quad of a head that a lane sums in `sums[s]`. It may be past the head's end.
fn laneQuad(lane: u32, s: u32) -> u32 {
  return lane % ACROSS + s * ACROSS;
}

fn loadPadded(source: u32, head: u32, quad: u32) -> vec4f {
  let value = loadQuad(source, head * params.headQuads + min(quad, params.headQuads - 1u));
  return select(vec4f(), value, quad < params.headQuads);
}

fn readPanel(first: u32, stride: u32) -> mat4x4f {
  return mat4x4f(
    panel[first], panel[first + stride], panel[first + 2u * stride], panel[first + 3u * stride]
  );
}

// The whole team must call the functions below together.

// The dot product of each owned head in one array with each entry's head in another.
fn multiplyHeads(lane: u32, ownedSource: u32, entrySource: u32) -> mat4x4f {
  var products: mat4x4f;
  for (var start = 0u; start < params.headQuads; start += 4u) {
    let quad = start + lane % 4u;
    let line = lane % 4u * QUAD_STRIDE;
    workgroupBarrier();
    // All loads begin before the first is needed.
    var loaded: array<vec4f, PANEL_LOADS>;
    for (var i = 0u; i < OWNED_LOADS; i++) {
      loaded[i] = loadPadded(ownedSource, ownedHeads[(lane + i * TEAM) / 4u], quad);
    }
    for (var i = 0u; i < ENTRY_LOADS; i++) {
      loaded[OWNED_LOADS + i] = loadPadded(entrySource, entryHeads[(lane + i * TEAM) / 4u], quad);
    }
    for (var i = 0u; i < PANEL_LOADS; i++) {
      panel[line + (lane + i * TEAM) / 4u] = loaded[i];
    }
    workgroupBarrier();
    for (var first = 0u; first < 4u * QUAD_STRIDE; first += QUAD_STRIDE) {
      let owned = readPanel(first + firstOwned(lane), 1u);
      let entries = readPanel(first + OWNED + laneEntry(lane, 0u), ACROSS);
      products = addProduct(products, entries, transpose(owned));
    }
  }
  return products;
}

// Adds to each owned head's sum the entries' heads in an array, times their weights.
fn addWeightedHeads(lane: u32, sums: ptr<function, Sums>, weights: mat4x4f, source: u32) {
  // The next weights are moved to the front, as a block stays in registers only if no index varies.
  var pending = weights;
  for (var start = 0u; start < ENTRIES; start += STAGED) {
    workgroupBarrier();
    if start % ACROSS == 0u {
      laneValues[lane] = pending[0];
      pending = mat4x4f(pending[1], pending[2], pending[3], pending[0]);
    }
    var loaded: array<vec4f, STAGED_LOADS>;
    for (var i = 0u; i < STAGED_LOADS; i++) {
      let place = (lane + i * TEAM) % STAGED_QUADS;
      let head = entryHeads[start + place / ENTRY_STRIDE];
      loaded[i] = loadPadded(source, head, place % ENTRY_STRIDE);
    }
    for (var i = 0u; i < STAGED_LOADS; i++) {
      if lane + i * TEAM < STAGED_QUADS { panel[lane + i * TEAM] = loaded[i]; }
    }
    workgroupBarrier();
    for (var entry = 0u; entry < STAGED; entry += 2u) {
      for (var e = 0u; e < 2u; e++) {
        let weight = laneValues[lane / ACROSS * ACROSS + start % ACROSS + entry + e];
        for (var s = 0u; s < SHARE; s++) {
          let quad = panel[(entry + e) * ENTRY_STRIDE + laneQuad(lane, s)];
          for (var i = 0u; i < 4u; i++) {
            (*sums)[s][i] = fma(vec4f(weight[i]), quad, (*sums)[s][i]);
          }
        }
      }
    }
  }
}
