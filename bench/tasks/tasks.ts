/** The tasks in plain words. docs/results.md says which of them had a part in choosing the defaults. */

import type { Environment } from "../../mod.ts";

export interface Task {
  name: string;
  set: "examples" | "tuning" | "held_out";
  /** The URL of its module. */
  path: string;
  /** The best mean reward by attempt 3, if the environment does not compute it. */
  ceiling?: number;
}

/** The dilemma's is the mean of 17, 17, 25 and 5 points, which the best play against each partner earns. */
const EXAMPLE_CEILINGS = { mastermind: 1, bandit: 3.61, dilemma: 16 };

const SETS = {
  tuning: ["buried_treasure", "corner_cafe", "lost_luggage", "mushroom_walk", "penalty_keeper"],
  held_out: [
    "ferry_pilot",
    "fishing_grounds",
    "grandmothers_soup",
    "office_umbrella",
    "sealed_bid",
  ],
};

export const TASKS: readonly Task[] = [
  ...Object.entries(EXAMPLE_CEILINGS).map(([name, ceiling]): Task => (
    { name, set: "examples", path: import.meta.resolve(`../../examples/${name}.ts`), ceiling }
  )),
  ...(["tuning", "held_out"] as const).flatMap((set) =>
    SETS[set].map((name) => ({ name, set, path: import.meta.resolve(`./${set}/${name}.ts`) }))
  ),
];

/** The same environment with every reward multiplied. Its text and its ceiling stay as they are. */
export function scaleRewards(env: Environment, factor: number): Environment {
  if (factor === 1) return env;
  return {
    ...env,
    async *play(setup) {
      const play = env.play(setup);
      let step = await play.next();
      while (!step.done) {
        step = await play.next(yield { ...step.value, reward: factor * (step.value.reward ?? 0) });
      }
      return { ...step.value, reward: factor * step.value.reward };
    },
  };
}
