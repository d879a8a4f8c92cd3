// The list of keys for a team that owns queries (see attention_tile.wgsl): the paths of its rows,
// without the start that each has in common with the row before. So a key is loaded once for all
// neighbouring rows that attend to it, be they one branch, several, or a group that is decoding.
//
// With several `parts`, a team takes only every `parts`-th key of each path.

@group(0) @binding(4) var<storage, read> paths: array<u32>;

// A row's slots in `paths`. The kernel's `loadPath` gives it.
struct Path { start: u32, length: u32 }

// A job: the queries `first ..= last` of a key head, which lie in `rows` rows.
struct Tile { kvHead: u32, part: u32, first: u32, last: u32, firstRow: u32, rows: u32 }

// For each row of the tile: its part of its path, how many keys at the start of that are also the
// previous row's, and where its other keys start in the list.
var<workgroup> rowPaths: array<Path, OWNED>;
var<workgroup> overlaps: array<atomic<u32>, OWNED>;
var<workgroup> listStarts: array<u32, OWNED + 1u>;
var<workgroup> listLength: u32;
// The number of keys at the start of the list that every row attends to.
var<workgroup> commonLength: u32;
// The range of the tile's rows that attends to each entry, with the end excluded.
var<workgroup> entryRows: array<vec2u, ENTRIES>;

fn locateTile(job: u32) -> Tile {
  let first = job / (params.parts * params.kvHeads) * OWNED;
  let last = min(first + OWNED, params.rows * groupSize()) - 1u;
  let firstRow = first / groupSize();
  let rows = last / groupSize() + 1u - firstRow;
  return Tile(job / params.parts % params.kvHeads, job % params.parts, first, last, firstRow, rows);
}

// The rows of a lane's four queries, counted from the tile's first.
fn laneRows(lane: u32, tile: Tile) -> vec4u {
  let queries = tile.first + firstOwned(lane) + vec4u(0u, 1u, 2u, 3u);
  return min(queries, vec4u(tile.last)) / groupSize() - tile.firstRow;
}

fn loadSlot(path: Path, index: u32) -> u32 {
  return paths[path.start + index * params.parts];
}

// Lowers each row's overlap to the first key at which its path differs from the previous row's.
fn comparePaths(lane: u32, tile: Tile) {
  for (var row = 1u; row < tile.rows; row++) {
    let previous = rowPaths[row - 1u];
    let path = rowPaths[row];
    if path.start == previous.start { continue; }
    for (var index = lane; index < min(path.length, previous.length); index += TEAM) {
      if loadSlot(path, index) != loadSlot(previous, index) {
        atomicMin(&overlaps[row], index);
        break;
      }
    }
  }
}

// Fills `ownedHeads`, lays out the list and returns its length. The whole team must call this.
fn planList(lane: u32, tile: Tile) -> u32 {
  if lane < OWNED {
    ownedHeads[lane] = locateQuery(tile.kvHead, min(tile.first + lane, tile.last));
  }
  if lane < tile.rows {
    let path = loadPath(tile.firstRow + lane);
    let length = (path.length + params.parts - 1u - tile.part) / params.parts;
    rowPaths[lane] = Path(path.start + tile.part, length);
  }
  workgroupBarrier();
  if lane < tile.rows {
    let overlap = min(rowPaths[lane].length, rowPaths[max(lane, 1u) - 1u].length);
    atomicStore(&overlaps[lane], select(overlap, 0u, lane == 0u));
  }
  workgroupBarrier();
  comparePaths(lane, tile);
  workgroupBarrier();
  if lane == 0u {
    var length = 0u;
    var shortest = rowPaths[0].length;
    for (var row = 0u; row < tile.rows; row++) {
      let overlap = atomicLoad(&overlaps[row]);
      listStarts[row] = length;
      length += rowPaths[row].length - overlap;
      if row > 0u { shortest = min(shortest, overlap); }
    }
    listStarts[tile.rows] = length;
    listLength = length;
    commonLength = shortest;
  }
  return workgroupUniformLoad(&listLength);
}

// Fills `entryHeads` and `entryRows` for the round from `start` on.
fn listRound(lane: u32, tile: Tile, start: u32) {
  if lane >= ENTRIES { return; }
  let entry = min(start + lane, listLength - 1u);
  var row = 0u;
  while listStarts[row + 1u] <= entry { row++; }
  let index = atomicLoad(&overlaps[row]) + entry - listStarts[row];
  var end = select(row + 1u, tile.rows, entry < commonLength);
  while end < tile.rows && atomicLoad(&overlaps[end]) > index { end++; }
  entryHeads[lane] = loadSlot(rowPaths[row], index) * params.kvHeads + tile.kvHead;
  entryRows[lane] = select(vec2u(), vec2u(row, end), start + lane < listLength);
}

// Whether each of a lane's queries, in `rows`, attends to its entry j.
fn attends(lane: u32, rows: vec4u, j: u32) -> vec4<bool> {
  let range = entryRows[laneEntry(lane, j)];
  return (rows >= vec4u(range.x)) & (rows < vec4u(range.y));
}
