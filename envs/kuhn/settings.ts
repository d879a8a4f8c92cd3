/** The paper's mix. */
const opponents = { conservative: 0.3, aggressive: 0.3, intermediate: 0.4 };

export const defaults = {
  opponents,
  iterations: 300,
  groups: 32,
  stopOnWin: false,
  reflection: { maxTokens: 8 },
  update: { entropy: 0.3 },
  evaluation: { instances: 4096 },
};

export const presets = {
  paper: {
    opponents,
    seats: ["first", "second"],
    groups: 16,
    groupSize: 8,
    attempts: 3,
    maxTurns: 6,
    stopOnWin: true,
    freshInstances: false,
    memory: "reflection",
    credit: { rewardScale: 5, stepGamma: 0.95, attemptGamma: 0.6, invalidPenalty: 2 },
    // The default bonus, in the paper's reward units.
    update: { entropy: 1.5 },
  },
};
