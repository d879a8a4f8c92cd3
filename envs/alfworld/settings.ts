/** The paper's limit on the turns of an attempt. */
export const MAX_TURNS = 10;

const shared = { groupSize: 4, maxTurns: MAX_TURNS, memory: "history" };

/** The defaults for each view. */
export const defaults = {
  original: {
    ...shared,
    env: { view: "original" },
    builtin: { width: 96, layers: 4, heads: 3, kvHeads: 3, tokenizer: "clauses", tokens: 0 },
    demonstrations: { from: "environment", steps: 6000 },
    iterations: 150,
    groups: 48,
    credit: { stepGamma: 0.95, attemptGamma: 0.6 },
    // At a higher rate, the noise of the rewards undoes what the demonstrations taught.
    update: { learningRate: 1e-4, minibatches: 1, entropy: 0.005 },
  },
  summary: {
    ...shared,
    env: { view: "summary" },
    builtin: { tokens: 100_000, tokenizer: "words", search: 0 },
    demonstrations: { from: "environment", steps: 700 },
    iterations: 400,
    groups: 24,
    credit: { rewardScale: 1, stepGamma: 0.95 },
    update: { learningRate: 7e-4, entropy: 0.05 },
  },
};

export const presets = {
  paper: {
    groups: 8,
    groupSize: 8,
    attempts: 3,
    maxTurns: MAX_TURNS,
    stopOnWin: true,
    freshInstances: false,
    memory: "reflection",
    credit: { rewardScale: 10, stepGamma: 0.95, attemptGamma: 0.6, invalidPenalty: 0.5 },
  },
};
