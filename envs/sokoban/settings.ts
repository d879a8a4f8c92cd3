/** The defaults for each view. */
export const defaults = {
  original: {
    env: { view: "original" },
    memory: "history",
    builtin: { width: 96, layers: 4, heads: 6, kvHeads: 6, tokenizer: "clauses", tokens: 0 },
    demonstrations: { from: "environment", steps: 6000 },
    iterations: 300,
    groups: 48,
    groupSize: 4,
    update: { learningRate: 2e-4, minibatches: 1, entropy: 0.005 },
    credit: { rewardScale: 0.1, stepGamma: 0.95, attemptGamma: 0.6 },
  },
  summary: {
    env: { view: "summary" },
    memory: "history",
    builtin: { layers: 2, kvHeads: 4, tokens: 500_000, tokenizer: "words", search: 0 },
    iterations: 1200,
    update: { learningRate: 2.5e-3, minibatches: 4, entropy: 0.12, entropyDecay: 0.4 },
    credit: { rewardScale: 0.1, stepGamma: 0.95, attemptGamma: 0.6 },
  },
};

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
