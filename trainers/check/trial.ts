/** Trials: attempts that are recorded, so that they can be repeated and compared. */

import type { Environment, Outcome, Setup, TextStyle, Turn } from "../../envs/environment.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { InputError } from "../../util/errors.ts";
import { pauseForEvents } from "../../util/pause.ts";
import { Watchdog } from "../../util/watchdog.ts";
import { randomAction } from "../rollout/random_play.ts";
import { Stepper } from "../rollout/stepper.ts";

export interface TrialOptions {
  env: Environment;
  text: TextStyle;
  maxTurns: number;
  stepTimeout: number;
  interruptsLoops: boolean;
  signal?: AbortSignal;
}

export type Start = Pick<Setup, "instance" | "seat">;

/** Picks the action for a turn, given how many came before. Undefined cuts the attempt short. */
export type Policy = (turn: Turn, step: number) => string | undefined;

export interface Trial {
  start: Start;
  actions: string[];
  /** Copies of each turn and of the outcome. `steps[i]` followed `i` actions. */
  steps: Partial<Turn & Outcome>[];
  hasEnded: boolean;
}

/** Awaiting the opponent lets no timer run, so a loop of nothing else has to be counted. */
const MAX_OPPONENT_MOVES = 100_000;

export function randomPolicy(key: number): Policy {
  const random = new RandomStream(key);
  return (turn) => randomAction(turn, random);
}

/** Plays attempts that are open at once, a step of each in turn. */
export async function playTrials(
  options: TrialOptions,
  ...plans: [Start, Policy][]
): Promise<Trial[]> {
  const trials = plans.map(([start]): Trial => ({
    start,
    actions: [],
    steps: [],
    hasEnded: false,
  }));
  const open = new Set(trials.map((trial, index) => stepTrial(options, trial, plans[index][1])));
  try {
    while (open.size > 0) for (const one of open) if ((await one.next()).done) open.delete(one);
  } finally {
    await Promise.allSettled([...open].map((one) => one.return()));
  }
  return trials;
}

/** Fills in `trial`, and pauses after each step. */
async function* stepTrial(
  options: TrialOptions,
  trial: Trial,
  policy: Policy,
): AsyncGenerator<void, void> {
  const { env, text, maxTurns } = options, { start, actions } = trial;
  let opponentMoves = 0;
  // deno-lint-ignore require-await
  const opponent = async (turn: Turn): Promise<string> => {
    if (!env.opponents) throw new Error("it called setup.opponent, but declares no opponents");
    if (++opponentMoves > MAX_OPPONENT_MOVES) {
      throw new Error(`the attempt never ends: the opponent has moved ${MAX_OPPONENT_MOVES} times`);
    }
    return randomAction(turn, new RandomStream(hash(start.instance, opponentMoves)));
  };
  using watchdog = new Watchdog(options.stepTimeout, options.interruptsLoops);
  const stepper = new Stepper(env, { ...start, attempt: 1, text, opponent }, watchdog);
  try {
    for (;;) {
      await pauseForEvents(options.signal);
      const action = actions.at(-1);
      const { done, value } = await stepper.next(actions.length, action).catch((error) => {
        const after = action === undefined
          ? ""
          : ` (after the legal action ${JSON.stringify(action)})`;
        throw new InputError(error.message + after, { cause: error.cause });
      });
      trial.steps.push(copyStep(value));
      trial.hasEnded = !!done;
      yield;
      const next = done || actions.length >= maxTurns ? undefined : policy(value, actions.length);
      if (next === undefined) return;
      actions.push(next);
    }
  } finally {
    await stepper.close(actions.length, { observation: "", reward: 0, won: false });
  }
}

/** An environment may change an object after it has yielded it. */
function copyStep(step: Partial<Turn & Outcome>): Partial<Turn & Outcome> {
  const { task, observation, actions, open, numbers, lenient, state, reward = 0, won } = step;
  return JSON.parse(
    JSON.stringify({ task, observation, actions, open, numbers, lenient, state, reward, won }),
  );
}
