/** Tree attention: the tile that a team takes (see attention_tile.wgsl), and the launches. */

import type { Attention, AttentionBackward } from "../backend.ts";
import { boundPathLength, countKeysPerTile, countQueriesPerTile } from "./attention_work.ts";
import type { Launcher } from "./launcher.ts";
import { splitIntoRanges } from "./matrix.ts";
import type { Constants, Shader } from "./shader.ts";
import * as shaders from "./shaders.ts";
import type { Plan } from "./variants.ts";

/** The heads that a team owns. In decoding, only the rows of one group have keys in common. */
const OWNED = { training: 64, decoding: 16 };
/** The teams that keep a large card busy. A call with fewer also divides each path into parts. */
const BUSY_TEAMS = 1024;
const MIN_PART_KEYS = 64;
const MAX_PARTS = 32;
/**
 * The most queries of a key head in one launch of the keys' gradients. It bounds the work of one
 * team, and keeps a thread under the 65,535 loop iterations that llvmpipe allows.
 */
const MAX_QUERIES_PER_LAUNCH = 2 ** 12;
/** Words in the `Summary` of attention_summary.wgsl. */
const SUMMARY_LENGTH = 4;

interface Tile {
  owned: number;
  /** The entries in a round. */
  entries: number;
  constants: Constants;
  params: { headQuads: number; scoreScale: number };
}

/**
 * A tile that fits WebGPU's default 256 threads and 16 KiB of workgroup memory. Heads fall into four
 * sizes, each of which is compiled once.
 */
function chooseTile(owned: number, headDim: number): Tile {
  const DOWN = owned / 4, ACROSS = headDim <= 16 ? 4 : 16;
  const SHARE = headDim <= 64 ? 1 : headDim <= 128 ? 2 : 4;
  const STAGED = SHARE <= 2 ? ACROSS : ACROSS / 2;
  const OWNED_LOADS = 16 / ACROSS, ENTRY_LOADS = 16 / DOWN;
  const constants = {
    ...{ TEAM: DOWN * ACROSS, DOWN, ACROSS, SHARE, STAGED, OWNED_LOADS, ENTRY_LOADS },
    PANEL_LOADS: OWNED_LOADS + ENTRY_LOADS,
    STAGED_LOADS: Math.ceil(STAGED * SHARE / DOWN),
  };
  const params = { headQuads: headDim / 4, scoreScale: headDim ** -0.5 };
  return { owned, entries: 4 * ACROSS, constants, params };
}

/** The multiply-adds of `products` products over each tile's list, for all key heads. */
function countWork(args: Attention, tile: Tile, lengths: number[], products: number): number[] {
  const perRound = products * tile.owned * tile.entries * args.kvHeads * args.headDim;
  return lengths.map((length) => Math.ceil(length / tile.entries) * perRound);
}

/** Whether rows attend mostly to a cache, each with a path list of its own. */
function isDecoding({ rows, k, paths, kvHeads, headDim }: Attention): boolean {
  return k.length >= 2 * rows * kvHeads * headDim && paths.length >= 16 * rows;
}

export function attention(launcher: Launcher, { indices }: Plan, args: Attention): void {
  const { rows, heads, kvHeads, headDim } = args, decoding = isDecoding(args);
  const tile = chooseTile(decoding ? OWNED.decoding : OWNED.training, headDim);
  const keys = countKeysPerTile(indices, args, tile.owned), teams = keys.length * kvHeads;
  const mostParts = Math.min(
    decoding ? MAX_PARTS : 1,
    BUSY_TEAMS / teams,
    boundPathLength(args) / MIN_PART_KEYS,
    launcher.maxBindingWords / (rows * heads * headDim),
  );
  const parts = Math.max(1, Math.floor(mostParts));
  const work = countWork(args, tile, keys.map((count) => count / parts), 2 * parts);
  const launch = { ...args, ...tile.params, parts, jobs: teams * parts, work };
  if (parts === 1) return launcher.launch(shaders.ATTENTION, launch, tile.constants);

  using partOuts = launcher.scratch(parts * rows * heads * headDim);
  using partLogSums = launcher.scratch(parts * rows * heads);
  const inParts = { ...launch, out: partOuts, logSums: partLogSums };
  launcher.launch(shaders.ATTENTION, inParts, tile.constants);
  launcher.launch(shaders.ATTENTION_MERGE, {
    ...args,
    ...{ ...tile.params, partOuts, partLogSums, parts },
    jobs: rows * heads * headDim / 4,
  });
}

export function attentionBackward(launcher: Launcher, plan: Plan, args: AttentionBackward): void {
  const { rows, heads, kvHeads, headDim } = args, tile = chooseTile(OWNED.training, headDim);
  using summaries = launcher.scratch(rows * heads * SUMMARY_LENGTH);
  const shared = { ...args, ...tile.params, summaries, parts: 1 };
  launcher.launch(shaders.ATTENTION_SUMMARIZE, { ...shared, jobs: rows * heads });

  const launch = (shader: Shader, own: object, lengths: number[], products: number): void => {
    const size = { jobs: lengths.length * kvHeads, work: countWork(args, tile, lengths, products) };
    launcher.launch(shader, { ...shared, ...own, ...size }, tile.constants);
  };
  const keys = countKeysPerTile(plan.indices, args, tile.owned);
  launch(shaders.ATTENTION_BACKWARD_QUERIES, {}, keys, 3);

  // A range is whole tiles, so each tile's gradient is first replaced, and from then on added to.
  const span = Math.ceil(MAX_QUERIES_PER_LAUNCH / (heads / kvHeads) / tile.owned) * tile.owned;
  for (const [firstRow, count] of splitIntoRanges(rows, span)) {
    const range = { firstRow, endRow: firstRow + count };
    const queries = countQueriesPerTile(plan.indices, args, range, tile.owned);
    const { ATTENTION_BACKWARD_KEYS: shader } = shaders;
    launch(shader, { ...range, gradient: args.dk, forKeys: true }, queries, 3);
    launch(shader, { ...range, gradient: args.dv, forKeys: false }, queries, 2);
  }
}
