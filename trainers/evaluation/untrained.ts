/** Lets an evaluation play the built-in model as it was before reinforcement learning. */

import { type Model, trainedWeights } from "../../models/model.ts";
import type { Tensors } from "../../models/parameters.ts";

/** Runs `work` with the trained change taken out of `agent`, whose base weights are `base`. */
export async function withoutTraining<T>(
  agent: Model,
  base: Tensors,
  work: () => Promise<T>,
): Promise<T> {
  const weights = trainedWeights(agent), trained = await weights.read();
  if (agent.decoder.adapter) weights.backend.clear(weights.flat);
  else weights.write(base);
  try {
    return await work();
  } finally {
    weights.write(trained);
  }
}
