/** The paper's mix: half MCTS-100, three eighths preference players, one eighth random. */
const opponents = {
  "mcts:100": 8,
  "preferred:0": 1,
  "preferred:1": 1,
  "preferred:2": 1,
  "preferred:3": 1,
  "preferred:4": 1,
  "preferred:5": 1,
  "random": 2,
};

export const defaults = {
  // Only a free reply can waste turns, and that must not beat losing.
  maxTurns: 8,
  timeoutReward: -1,
  opponents,
  // The general budget does not count the time that MCTS takes.
  iterations: 500,
  groups: 32,
  // With less entropy the agent settles on the centre opening, which MCTS-100 seldom loses to.
  update: { entropy: 0.25, entropyDecay: 0.25 },
  // A search against MCTS is slow, and finds only its luck.
  builtin: { tokens: 50_000, search: 0 },
  evaluation: { opponent: "mcts:100", seat: "first" },
};

export const presets = {
  paper: {
    opponents,
    seats: ["first", "second"],
    groups: 16,
    groupSize: 8,
    attempts: 3,
    maxTurns: 8,
    stopOnWin: true,
    freshInstances: false,
    memory: "reflection",
    credit: {
      rewardScale: 10,
      stepGamma: 0.95,
      attemptGamma: 0.6,
      invalidPenalty: 0.5,
      standardize: true,
    },
    // Half the default groups, so twice the iterations.
    iterations: 1000,
    // The bonus is relative to the standardized advantages. With less, some seeds settle early.
    update: { minibatches: 4, entropy: 0.6 },
  },
};
