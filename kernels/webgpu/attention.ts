/** Tree attention: how heads are divided among teams of threads, and rows among dispatches. */

import type { Attention, AttentionBackward } from "../backend.ts";
import { MAX_WORK } from "./batch.ts";
import type { Launcher } from "./launcher.ts";
import { splitIntoRanges } from "./matrix.ts";
import * as shaders from "./shaders.ts";
import { largestDivisor } from "./split.ts";
import type { Plan } from "./variants.ts";

/**
 * The largest head for which one thread takes a whole bundle. On a GPU it must fit in registers.
 */
const SOLO_MAX_HEAD_DIM = { wide: 32, narrow: 128 };
/** The quads of a bundle's heads that one thread may hold. More are slow to compile and to run. */
const MAX_BUNDLE_QUADS = { forward: 48, backward: 16 };

/**
 * The most bundles in a backward dispatch. One team sums a root key's gradient over every row, and
 * llvmpipe cuts a thread off after 65,535 loop iterations.
 */
const BUNDLES_PER_DISPATCH = 2 ** 14;
/** The fewest rows in a dispatch. Work is overestimated in decoding, which should take only one. */
const MIN_ROWS_PER_DISPATCH = 512;

/** The threads that keep a GPU busy. A call with fewer also divides each path into parts. */
const BUSY_THREADS = 2 ** 16;
const MIN_PART_KEYS = 128;
const MAX_PARTS = 32;

/** Words in a `Summary` of attention_heads.wgsl. */
const SUMMARY_LENGTH = 8;

type HeadConstants = Record<"TEAM" | "HEAD_QUADS" | "SHARE" | "BUNDLE" | "BUNDLES", number>;

function chooseConstants(
  { teams }: Plan,
  { heads, kvHeads, headDim }: Attention,
  maxQuads: number,
): HeadConstants {
  const TEAM = headDim <= SOLO_MAX_HEAD_DIM[teams] ? 1 : 32;
  const HEAD_QUADS = headDim / 4, SHARE = Math.ceil(HEAD_QUADS / TEAM);
  const BUNDLE = largestDivisor(heads / kvHeads, Math.min(4, Math.floor(maxQuads / SHARE) || 1));
  return { TEAM, HEAD_QUADS, SHARE, BUNDLE, BUNDLES: heads / kvHeads / BUNDLE };
}

/** An upper bound on the length of a path: only the device knows the real lengths. */
function longestPath({ k, paths, kvHeads, headDim }: Attention): number {
  return Math.min(paths.length, Math.floor(k.length / (kvHeads * headDim)));
}

/** The most multiply-adds that one product with a row's keys or values can take. */
function workPerRow(args: Attention): number {
  return longestPath(args) * args.heads * args.headDim;
}

function rowsPerDispatch(rowWork: number): number {
  return Math.max(MIN_ROWS_PER_DISPATCH, Math.floor(MAX_WORK / rowWork));
}

export function attention(launcher: Launcher, plan: Plan, args: Attention): void {
  const { rows, heads, headDim } = args;
  const constants = chooseConstants(plan, args, MAX_BUNDLE_QUADS.forward);
  const bundlesPerRow = heads / constants.BUNDLE, rowWork = 2 * workPerRow(args);
  const parts = plan.teams === "narrow" || rows > MIN_ROWS_PER_DISPATCH ? 1 : Math.floor(Math.min(
    MAX_PARTS,
    BUSY_THREADS / (rows * bundlesPerRow * constants.TEAM),
    longestPath(args) / MIN_PART_KEYS,
    launcher.maxBindingWords / (rows * heads * headDim),
  ));

  if (parts <= 1) {
    for (const [first, count] of splitIntoRanges(rows, rowsPerDispatch(rowWork))) {
      const share = { firstBundle: first * bundlesPerRow, jobs: count * bundlesPerRow };
      const work = count * rowWork;
      launcher.launch(shaders.ATTENTION, { ...args, ...share, parts: 1, work }, constants);
    }
    return;
  }
  using partOuts = launcher.scratch(parts * rows * heads * headDim);
  using partLogSums = launcher.scratch(parts * rows * heads);
  launcher.launch(shaders.ATTENTION, {
    ...args,
    ...{ out: partOuts, logSums: partLogSums, firstBundle: 0, parts },
    jobs: parts * rows * bundlesPerRow,
    work: rows * rowWork,
  }, constants);
  launcher.launch(shaders.ATTENTION_MERGE, {
    ...args,
    ...{ partOuts, partLogSums, parts, headQuads: headDim / 4 },
    jobs: rows * heads * headDim / 4,
  });
}

export function attentionBackward(launcher: Launcher, plan: Plan, args: AttentionBackward): void {
  const constants = chooseConstants(plan, args, MAX_BUNDLE_QUADS.backward);
  const bundlesPerRow = args.heads / constants.BUNDLE, rowWork = 4 * workPerRow(args);
  using summaries = launcher.scratch(args.rows * bundlesPerRow * SUMMARY_LENGTH);
  const longest = Math.min(
    rowsPerDispatch(rowWork),
    Math.ceil(BUNDLES_PER_DISPATCH / constants.BUNDLES),
  );
  for (const [firstRow, count] of splitIntoRanges(args.rows, longest)) {
    const shared = { ...args, summaries, work: count * rowWork }, endRow = firstRow + count;
    const queries = { firstBundle: firstRow * bundlesPerRow, jobs: count * bundlesPerRow };
    launcher.launch(shaders.ATTENTION_BACKWARD_QUERIES, { ...shared, ...queries }, constants);
    const keys = { firstRow, endRow, jobs: endRow * args.kvHeads };
    launcher.launch(shaders.ATTENTION_BACKWARD_KEYS, { ...shared, ...keys }, constants);
  }
}
