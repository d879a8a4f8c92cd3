/** The defaults of a run with a pretrained model. docs/models.md lists them. */

/** A preset may change these. */
export const PRETRAINED_BATCH = {
  groups: 8,
  groupSize: 8,
  credit: { invalidPenalty: 0.5 },
};

export const PRETRAINED_TRAINING = {
  weights: "lora",
  iterations: 100,
  checkpointEvery: 10,
  contextTokens: 4096,
  reflection: { maxTokens: 32, entropy: 0, kl: 0.1 },
  update: { learningRate: 2e-4, minibatches: 2, entropy: 0.05, maxTokens: 2048 },
  lora: { rank: 16, alpha: 32 },
  demonstrations: { from: null, steps: 100, batch: 4, learningRate: 2e-4 },
  evaluation: { instances: 256, checkpointInstances: 32 },
};

/** Over a whole vocabulary, more than the paper's entropy bonus would turn replies into noise. */
export const PRETRAINED_FREE = {
  reflection: { maxTokens: 256 },
  update: { entropy: 0.001 },
};
