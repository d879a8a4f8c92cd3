/** The paper's limit on the turns of an attempt. */
export const MAX_TURNS = 12;

const shared = {
  groupSize: 4,
  maxTurns: MAX_TURNS,
  memory: "history",
  reflection: { maxTokens: 4 },
  credit: { stepGamma: 0.95, attemptGamma: 0.7, standardize: true },
};

/** The defaults for each view. */
export const defaults = {
  summary: {
    ...shared,
    env: { view: "summary" },
    // Random play is mostly clicks on options, and teaches little more than the words.
    builtin: { tokens: 40_000, tokenizer: "words", search: 0 },
    demonstrations: { steps: 800 },
    iterations: 900,
    groups: 48,
    update: { learningRate: 2e-3, entropy: 0.03 },
  },
  original: {
    ...shared,
    env: { view: "original" },
    builtin: { width: 96, heads: 3, kvHeads: 3, tokenizer: "clauses", tokens: 0 },
    demonstrations: { from: "environment", steps: 2500, batch: 4 },
    iterations: 10,
    groups: 8,
    update: { learningRate: 1e-4, minibatches: 1, entropy: 0.005 },
    evaluation: { checkpointInstances: 0 },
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
    evaluation: { instances: 128 },
  },
};
