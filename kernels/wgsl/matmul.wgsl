// What the matmul strategies share: c[part, m, n] = scale · a[m, k] · b[k, n], where each part sums
// `span` blocks along k. An operand may be stored transposed. Stored rows are padded with zeros to
// whole quads, so every access is a vec4. Starts and strides count quads.

struct Params {
  m: u32,
  n: u32,
  k: u32,
  span: u32,
  scale: f32,
  accumulate: u32,
  aStart: u32,
  aStride: u32,
  bStart: u32,
  bStride: u32,
  cStart: u32,
  cStride: u32,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> a: array<vec4f>;
@group(0) @binding(2) var<storage, read> b: array<vec4u>;
@group(0) @binding(3) var<storage, read_write> c: array<vec4f>;

// A job's first block of c, and its blocks `start .. end` along k.
struct Tile { part: u32, row: u32, column: u32, start: u32, end: u32 }

// A job's tile. Consecutive jobs take neighbouring columns, and so read the same blocks of a.
fn locateTile(job: u32, height: u32, width: u32) -> Tile {
  let across = (quadsIn(params.n) + width - 1u) / width;
  let down = (quadsIn(params.m) + height - 1u) / height;
  let part = job / (across * down);
  let start = part * params.span;
  let end = min(start + params.span, quadsIn(params.k));
  return Tile(part, job / across % down * height, job % across * width, start, end);
}

// Only k needs a guard: what is read past m or n reaches sums that are never used.
fn withinK(l: u32, quad: vec4f) -> vec4f {
  return select(vec4f(), quad, l < params.k);
}

fn loadQuadA(row: u32, quad: u32) -> vec4f {
  return a[params.aStart + row * params.aStride + quad];
}

fn loadQuadB(row: u32, quad: u32) -> vec4f {
  let index = params.bStart + row * params.bStride + quad;
  return unpackQuad(b[index / PACKED], index);
}

fn loadBlockA(row: u32, depth: u32) -> mat4x4f {
  var block: mat4x4f;
  for (var i = 0u; i < 4u; i++) {
    if A_TRANSPOSED {
      block[i] = withinK(4u * depth + i, loadQuadA(4u * depth + i, row));
    } else {
      block[i] = loadQuadA(4u * row + i, depth);
    }
  }
  return transposeIf(A_TRANSPOSED, block);
}

fn loadBlockB(depth: u32, column: u32) -> mat4x4f {
  var block: mat4x4f;
  for (var i = 0u; i < 4u; i++) {
    if B_TRANSPOSED {
      block[i] = loadQuadB(4u * column + i, depth);
    } else {
      block[i] = withinK(4u * depth + i, loadQuadB(4u * depth + i, column));
    }
  }
  return transposeIf(B_TRANSPOSED, block);
}

fn storeBlock(part: u32, row: u32, column: u32, block: mat4x4f) {
  for (var i = 0u; i < 4u; i++) {
    if 4u * row + i < params.m && column < quadsIn(params.n) {
      let index = params.cStart + (part * params.m + 4u * row + i) * params.cStride + column;
      var base = vec4f();
      if params.accumulate != 0u { base = c[index]; }
      c[index] = fma(vec4f(params.scale), block[i], base);
    }
  }
}
