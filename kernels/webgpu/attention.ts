/** Tree attention: how heads are dealt out to teams. */

import type { Attention, AttentionBackward } from "../backend.ts";
import type { Launcher } from "./launcher.ts";
import { ATTENTION, ATTENTION_BACKWARD_KEYS, ATTENTION_BACKWARD_QUERIES } from "./shaders.ts";
import { largestDivisor } from "./split.ts";

/** Up to this size, a bundle of heads fits in one thread's registers. */
const SOLO_MAX_HEAD_DIM = 32;

/**
 * A root key is read by every row, all summed by one team. Taking this many bundles per dispatch
 * keeps it under the 65,535 loop iterations after which llvmpipe cuts a thread off.
 */
const BUNDLES_PER_DISPATCH = 2 ** 14;

/** Words in a `Summary` of attention_heads.wgsl. */
const SUMMARY_LENGTH = 8;

type HeadConstants = Record<"TEAM" | "HEAD_QUADS" | "SHARE" | "BUNDLE" | "BUNDLES", number>;

function constantsOf({ heads, kvHeads, headDim }: Attention): HeadConstants {
  const TEAM = headDim <= SOLO_MAX_HEAD_DIM ? 1 : 32;
  const BUNDLE = largestDivisor(heads / kvHeads, 4);
  const HEAD_QUADS = headDim / 4;
  return {
    TEAM,
    HEAD_QUADS,
    SHARE: Math.ceil(HEAD_QUADS / TEAM),
    BUNDLE,
    BUNDLES: heads / kvHeads / BUNDLE,
  };
}

export function attention(launcher: Launcher, args: Attention): void {
  const constants = constantsOf(args);
  launcher.launch(
    ATTENTION,
    { ...args, jobs: args.rows * args.heads / constants.BUNDLE },
    constants,
  );
}

export function attentionBackward(launcher: Launcher, args: AttentionBackward): void {
  const constants = constantsOf(args);
  const bundles = args.rows * args.heads / constants.BUNDLE;
  using summaries = launcher.scratch(bundles * SUMMARY_LENGTH);
  launcher.launch(ATTENTION_BACKWARD_QUERIES, { ...args, summaries, jobs: bundles }, constants);

  const rowsPerDispatch = Math.ceil(BUNDLES_PER_DISPATCH / constants.BUNDLES);
  for (let firstRow = 0; firstRow < args.rows; firstRow += rowsPerDispatch) {
    const endRow = Math.min(firstRow + rowsPerDispatch, args.rows);
    const jobs = endRow * args.kvHeads;
    launcher.launch(
      ATTENTION_BACKWARD_KEYS,
      { ...args, summaries, firstRow, endRow, jobs },
      constants,
    );
  }
}
