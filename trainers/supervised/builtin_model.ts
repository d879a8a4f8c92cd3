/** The built-in model before its warm start: a tokenizer learned from random play, and random weights. */

import type { Environment } from "../../envs/environment.ts";
import { type Architecture, baseShapes, freshWeights } from "../../models/decoder/architecture.ts";
import type { BuiltinModel } from "../../models/hf/builtin.ts";
import { clamp } from "../../util/clamp.ts";
import { pauseForEvents } from "../../util/pause.ts";
import { keyFor } from "../algorithm/keys.ts";
import type { Config } from "../config/schema.ts";
import type { Demonstrations } from "./imitation.ts";
import { TextSample } from "./text_sample.ts";

export const MAX_POSITIONS = 8192;
/** The tokenizer's sample has a move for each ten tokens of the warm start, within these limits. */
const SAMPLE_MOVES = { min: 4000, max: 40_000 };
const SAMPLE_DEMONSTRATIONS = 1000;

export async function createBuiltinModel(
  env: Environment,
  config: Config,
  { demonstrations, signal }: { demonstrations?: Demonstrations; signal?: AbortSignal } = {},
): Promise<BuiltinModel> {
  const sample = new TextSample(env, { ...config, stopOnWin: false });
  const moves = clamp(config.builtin.tokens / 10, SAMPLE_MOVES.min, SAMPLE_MOVES.max);
  await sample.play(moves, { signal });
  // Good play reaches places that random play does not.
  for (let key = 0; demonstrations && key < SAMPLE_DEMONSTRATIONS; key++) {
    await pauseForEvents(signal);
    sample.add([await demonstrations(key)]);
  }
  const tokenizer = sample.learnTokenizer();
  const architecture = builtinArchitecture(config.builtin, tokenizer.words.length);
  const tensors = freshWeights(baseShapes(architecture), keyFor(config.seed, "weights", 0));
  return { kind: "builtin", architecture, tokenizer, tensors };
}

export function builtinArchitecture(
  { width, layers, heads, kvHeads }: Config["builtin"],
  vocabulary: number,
): Architecture {
  return {
    vocabulary,
    width,
    mlpWidth: 2 * width,
    layers,
    heads,
    kvHeads,
    headDim: width / heads,
    maxPositions: MAX_POSITIONS,
    normEpsilon: 1e-6,
    ropeTheta: 10_000,
  };
}
