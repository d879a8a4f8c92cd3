/**
 * Counts the Kuhn deals that a run's agent wins within its attempts, and how many of those very deals
 * can be won at all, in the paper's two settings.
 *
 *     deno run -A bench/figures/winnable.ts RUN
 */

import { kuhn } from "../../envs/kuhn/mod.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import {
  type Environment,
  evaluate,
  type EvaluateOptions,
  type Outcome,
  type Setup,
} from "../../mod.ts";

const INSTANCES = 20_000;
/** Every way to play a hand. */
const LINES = [["bet"], ["pass", "bet"], ["pass", "pass"]];

async function outcomeOf(setup: Setup, line: readonly string[]): Promise<Outcome> {
  const play = kuhn.play({ ...setup, random: new RandomStream(hash(setup.instance)) });
  let step = await play.next();
  for (let turn = 0; !step.done; turn++) step = await play.next(line[turn]);
  return step.value;
}

/** Won, without a move, if any line wins the deal. That is exact against deterministic opponents. */
const clairvoyant: Environment = {
  ...kuhn,
  // deno-lint-ignore require-yield
  async *play(setup: Setup): AsyncGenerator<never, Outcome> {
    let won = false;
    for (const line of LINES) won ||= (await outcomeOf(setup, line)).won;
    return { observation: "", reward: 0, won };
  },
};

async function wins(options: EvaluateOptions): Promise<number> {
  const { success } = await evaluate(Deno.args[0], {
    ...options,
    instances: INSTANCES,
    seed: 1,
    solve: false,
  });
  return Math.round(success.at(-1)! * INSTANCES);
}

const settings: Record<string, EvaluateOptions> = {
  "training mix, first seat": { seat: "first" },
  "training mix, second seat": { seat: "second" },
  "cfr, second seat": { opponent: "cfr", seat: "second" },
};
for (const [name, options] of Object.entries(settings)) {
  const winnable = await wins({ ...options, env: clairvoyant, attempts: 1 });
  console.log(`${name}: won ${await wins(options)} of ${winnable} winnable, in ${INSTANCES} deals`);
}
