/** Environments small enough to reason about, in the words that the tiny model knows. */

import type { Environment, Opponent, Setup } from "../../envs/environment.ts";

export const ARMS = ["a", "b", "c"];
export const PICK = { observation: "pick", actions: ARMS };
export const MISS = { observation: "miss", reward: 0, won: false };

function verdict(won: boolean) {
  return { observation: won ? "win" : "miss", reward: Number(won), won };
}

/** One move, and `b` always wins. */
export const bandit: Environment = {
  name: "bandit",
  rules: "rules",
  *play() {
    return verdict("b" === (yield PICK));
  },
};

/** One move, and the instance decides which wins. */
export const doors: Environment = {
  name: "doors",
  rules: "rules",
  *play({ random }) {
    const prize = random.pick(ARMS);
    return verdict(prize === (yield { ...PICK, task: "goal" }));
  },
};

export const always = (action: string): Opponent => () => action;

/** Two moves each, in turn. The agent wins if its last move differs from the opponent's. */
export const duel: Environment = {
  name: "duel",
  rules: "rules",
  opponents: {
    always: (action = "a") => always(action),
    random: () => ({ actions }, random) => random.pick(actions),
  },
  async *play({ seat, opponent }) {
    let own = "pick", theirs = "pick";
    for (let move = 0; move < 4; move++) {
      if (move % 2 === (seat === "first" ? 0 : 1)) {
        own = yield { observation: theirs, actions: ARMS };
      } else theirs = await opponent({ observation: own, actions: ARMS });
    }
    return verdict(own !== theirs);
  },
};

/** The same environment, which also lists the setup of every attempt. */
export function watched(env: Environment) {
  const setups: Setup[] = [];
  const play = (setup: Setup) => {
    setups.push(setup);
    return env.play(setup);
  };
  return { env: { ...env, play }, setups };
}
