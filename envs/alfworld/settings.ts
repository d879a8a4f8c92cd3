export const defaults = {
  iterations: 400,
  groups: 24,
  groupSize: 4,
  maxTurns: 10,
  memory: "history",
  credit: { rewardScale: 1, stepGamma: 0.95 },
  update: { learningRate: 7e-4, entropy: 0.05 },
  builtin: { tokens: 100_000, phrases: false, search: 0 },
  demonstrations: { from: "environment", steps: 700 },
};

export const presets = {
  paper: {
    groups: 8,
    groupSize: 8,
    attempts: 3,
    maxTurns: 10,
    stopOnWin: true,
    freshInstances: false,
    memory: "reflection",
    credit: { rewardScale: 10, stepGamma: 0.95, attemptGamma: 0.6, invalidPenalty: 0.5 },
  },
};
