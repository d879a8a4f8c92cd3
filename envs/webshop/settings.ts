/** The paper's limit on the turns of an attempt. */
export const MAX_TURNS = 12;

const summary = {
  env: { view: "summary" },
  iterations: 900,
  groups: 48,
  groupSize: 4,
  maxTurns: MAX_TURNS,
  memory: "history",
  reflection: { maxTokens: 4 },
  // Random play is mostly clicks on options, and teaches little more than the words.
  builtin: { tokens: 40_000, tokenizer: "words", search: 0 },
  demonstrations: { steps: 400 },
  update: { learningRate: 2e-3, entropy: 0.03 },
  credit: { stepGamma: 0.95, attemptGamma: 0.7, standardize: true },
};

const original = {
  ...summary,
  env: { view: "original" },
  iterations: 0,
  builtin: {
    width: 96,
    layers: 3,
    heads: 3,
    kvHeads: 3,
    tokenizer: "clauses",
    tokens: 0,
    search: 0,
  },
  demonstrations: { from: "environment", steps: 600, batch: 4 },
};

export const defaults = { original, summary };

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
