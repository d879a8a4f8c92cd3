export const defaults = {
  attempts: 3,
  stopOnWin: true,
  builtin: { width: 96, layers: 4, heads: 6, kvHeads: 6, tokenizer: "clauses", tokens: 0 },
  demonstrations: { from: "environment", steps: 5000 },
  iterations: 600,
  groups: 48,
  groupSize: 4,
  update: { learningRate: 2e-4, minibatches: 1, entropy: 0 },
  credit: { stepGamma: 0.95 },
};

export const presets = {
  /** LaMer's settings for training. Its boards, clicks and rewards are the environment's defaults. */
  lamer: {
    iterations: 300,
    groups: 16,
    groupSize: 8,
    memory: "reflection",
    credit: { rewardScale: 1, stepGamma: 0.95, attemptGamma: 0.6, invalidPenalty: 0.5 },
  },
};
