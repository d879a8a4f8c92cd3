const summary = {
  env: { view: "summary" },
  iterations: 1200,
  memory: "history",
  update: { learningRate: 2.5e-3, minibatches: 4, entropy: 0.12, entropyDecay: 0.4 },
  credit: { rewardScale: 0.1, stepGamma: 0.95, attemptGamma: 0.6 },
  builtin: { layers: 2, kvHeads: 4, tokens: 500_000, tokenizer: "words", search: 0 },
};

const original = {
  ...summary,
  env: { view: "original" },
  iterations: 0,
  builtin: {
    width: 96,
    layers: 4,
    heads: 6,
    kvHeads: 6,
    tokenizer: "clauses",
    tokens: 0,
    search: 0,
  },
  demonstrations: { from: "environment", steps: 1000, batch: 16 },
};

export const defaults = { original, summary };

/** `turns` is how many an attempt needs to use all its moves: the paper's 7 at three moves a turn. */
export function presets(turns: number): Record<"paper", Record<string, unknown>> {
  return {
    paper: {
      groups: 16,
      groupSize: 8,
      attempts: 3,
      maxTurns: turns,
      stopOnWin: true,
      freshInstances: false,
      memory: "reflection",
      credit: { rewardScale: 1, stepGamma: 0.95, attemptGamma: 0.9, invalidPenalty: 0.5 },
    },
  };
}
