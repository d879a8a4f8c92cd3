// An adapter matrix's gradient: partials[part, rank, width] = thin[rows, rank]ᵀ · wide[rows,
// width], stored as [part, width, rank] if TRANSPOSED.
//
// The result is too small to fill a device and the sum is long, so each part sums `span` rows and
// sum_parts.wgsl adds the parts. One thread per RANK_BLOCKS × WIDTH blocks of a part.

struct Params { jobs: u32, rows: u32, width: u32, rank: u32, span: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> thin: array<vec4f>;
@group(0) @binding(2) var<storage, read> wide: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> partials: array<vec4f>;

@compute @workgroup_size(WORKGROUP_SIZE)
fn main(id: Invocation) {
  let job = jobOf(id);
  if job >= params.jobs { return; }
  let quads = params.width / 4u;
  let rankQuads = params.rank / 4u;
  let across = quads / WIDTH;
  let down = rankQuads / RANK_BLOCKS;
  let column = job % across * WIDTH;
  let firstRank = job / across % down * RANK_BLOCKS;
  let part = job / (across * down);

  var sums: array<array<mat4x4f, WIDTH>, RANK_BLOCKS>;
  let end = min((part + 1u) * params.span, params.rows);
  for (var row = part * params.span; row < end; row++) {
    var right: array<vec4f, WIDTH>;
    for (var j = 0u; j < WIDTH; j++) {
      right[j] = wide[row * quads + column + j];
    }
    for (var r = 0u; r < RANK_BLOCKS; r++) {
      let left = thin[row * rankQuads + firstRank + r];
      for (var j = 0u; j < WIDTH; j++) {
        for (var l = 0u; l < 4u; l++) {
          sums[r][j][l] += left[l] * right[j];
        }
      }
    }
  }

  for (var r = 0u; r < RANK_BLOCKS; r++) {
    for (var j = 0u; j < WIDTH; j++) {
      let block = transposeIf(TRANSPOSED, sums[r][j]);
      let at = part * params.rank * quads + select(
        blockRows(firstRank + r, column + j, params.width),
        blockRows(column + j, firstRank + r, params.rank),
        TRANSPOSED,
      );
      for (var l = 0u; l < 4u; l++) {
        partials[at[l]] = block[l];
      }
    }
  }
}
