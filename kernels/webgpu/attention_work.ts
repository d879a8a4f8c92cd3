/**
 * The length of the list that each attention team goes through, from which its work is counted.
 * Where the host has not written the tree itself, these are the most that the shapes allow.
 */

import type { Attention, AttentionBackward } from "../backend.ts";
import type { WrittenIndices } from "./written_indices.ts";

/** An upper bound on the length of a path, from the shapes alone. */
export function boundPathLength({ k, paths, kvHeads, headDim }: Attention): number {
  return Math.min(paths.length, Math.floor(k.length / (kvHeads * headDim)));
}

/**
 * The keys of each tile of `owned` queries (see attention_paths.wgsl). A start that two different
 * lists have in common is counted twice.
 */
export function countKeysPerTile(
  indices: WrittenIndices,
  args: Attention,
  owned: number,
): number[] {
  const { rows } = args, group = args.heads / args.kvHeads;
  const positions = indices.find(args.positions, rows),
    starts = indices.find(args.pathStarts, rows);
  return Array.from({ length: Math.ceil(rows * group / owned) }, (_, tile) => {
    const first = Math.floor(tile * owned / group);
    const end = Math.min(rows, Math.ceil((tile + 1) * owned / group));
    if (!positions || !starts) return (end - first) * boundPathLength(args);
    let keys = positions[first] + 1;
    for (let row = first + 1; row < end; row++) {
      const overlap = starts[row] === starts[row - 1] ? positions[row - 1] + 1 : 0;
      keys += Math.max(0, positions[row] + 1 - overlap);
    }
    return keys;
  });
}

/** The queries in a range of rows that each tile of `owned` keys, up to the range's end, takes. */
export function countQueriesPerTile(
  indices: WrittenIndices,
  args: AttentionBackward,
  { firstRow, endRow }: { firstRow: number; endRow: number },
  owned: number,
): number[] {
  const ends = indices.find(args.ends, args.rows), group = args.heads / args.kvHeads;
  return Array.from({ length: Math.ceil(endRow / owned) }, (_, tile) => {
    const firstKey = tile * owned, tileEnds = ends?.subarray(firstKey, firstKey + owned);
    const end = Math.min(endRow, tileEnds?.reduce((a, b) => Math.max(a, b)) ?? endRow);
    return Math.max(0, end - Math.max(firstKey, firstRow)) * group;
  });
}
