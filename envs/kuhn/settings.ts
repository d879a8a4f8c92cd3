/** The paper's mix. */
const opponents = { conservative: 0.3, aggressive: 0.3, intermediate: 0.4 };

export const defaults = {
  opponents,
  // Only a free reply can waste turns, and that must not beat losing.
  maxTurns: 6,
  timeoutReward: -2,
  stopOnWin: false,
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
    // The settings below are ours, not the paper's. If all weights train on so few groups, the
    // agent settles early and misses deals that it could win.
    weights: "lora",
    iterations: 2000,
    update: { entropy: 1.5 },
  },
};
