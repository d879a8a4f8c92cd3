/** The built-in model before its warm start: a tokenizer learned from random play, and random weights. */

import type { Environment } from "../../envs/environment.ts";
import {
  type Architecture,
  baseShapes,
  EMBEDDING,
  freshWeights,
} from "../../models/decoder/architecture.ts";
import { composeEmbeddings } from "../../models/composed_embeddings.ts";
import type { BuiltinModel } from "../../models/hf/builtin.ts";
import { clamp } from "../../util/clamp.ts";
import { pauseForEvents } from "../../util/pause.ts";
import { keyFor } from "../algorithm/keys.ts";
import type { Config } from "../config/schema.ts";
import { toLineWithOutcome } from "../rollout/attempts.ts";
import type { Demonstrations } from "./imitation.ts";
import { TextSample } from "./text_sample.ts";

export const MAX_POSITIONS = 8192;
/**
 * The tokenizer's sample has a random move for each ten tokens of the warm start, and for each
 * demonstration that is imitated, within these limits.
 */
const SAMPLE_MOVES = { min: 4000, max: 40_000 };
/** The sample also has one demonstration for each ten that are imitated, within these limits. */
const SAMPLE_DEMONSTRATIONS = { min: 1000, max: 10_000 };

export async function createBuiltinModel(
  env: Environment,
  config: Config,
  { demonstrations, signal }: { demonstrations?: Demonstrations; signal?: AbortSignal } = {},
): Promise<BuiltinModel> {
  const sample = new TextSample(env, { ...config, stopOnWin: false });
  const { steps, batch } = config.demonstrations, shown = demonstrations ? steps * batch : 0;
  const moves = clamp(config.builtin.tokens / 10 + shown, SAMPLE_MOVES.min, SAMPLE_MOVES.max);
  await sample.play(moves, { signal });
  // Good play reaches places that random play does not.
  const sampled = clamp(shown / 10, SAMPLE_DEMONSTRATIONS.min, SAMPLE_DEMONSTRATIONS.max);
  for (let key = 0; demonstrations && key < sampled; key++) {
    await pauseForEvents(signal);
    const { earlier = [], ...last } = await demonstrations(key);
    sample.add([...earlier.map(toLineWithOutcome), last]);
  }
  const tokenizer = sample.learnTokenizer();
  const architecture = builtinArchitecture(config.builtin, tokenizer.words.length);
  const tensors = freshWeights(baseShapes(architecture), keyFor(config.seed, "weights", 0));
  if (config.builtin.tokenizer === "clauses") {
    composeEmbeddings(tensors.get(EMBEDDING)!, tokenizer, keyFor(config.seed, "weights", 1));
  }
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
