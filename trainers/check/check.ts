/**
 * Tries an environment before a run depends on it. An error is a fault under which no run can be
 * right. Whatever a sound environment might also do, such as rolling dice, is at most a warning.
 */

import { z } from "npm:zod@4.6.7";
import type { Environment } from "../../envs/environment.ts";
import { checkEnvironmentShape } from "../../envs/registry.ts";
import { hash } from "../../kernels/random.ts";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import { instanceFor } from "../algorithm/keys.ts";
import { configSchema } from "../config/schema.ts";
import { isLegal } from "../rollout/action_trie.ts";
import { stepError } from "../rollout/stepper.ts";
import {
  playTrials,
  type Policy,
  randomPolicy,
  type Start,
  type Trial,
  type TrialOptions,
} from "./trial.ts";

/** The run's settings. By default, the environment's own `defaults`, else the general ones. */
export interface CheckOptions {
  /** The wording to try. Default `terse`. */
  text?: "terse" | "full";
  /** The most turns in an attempt. */
  maxTurns?: number;
  /** The seconds that a step may take. */
  stepTimeout?: number;
  /** Whether each attempt draws a new instance, so that none is ever restarted. */
  freshInstances?: boolean;
  /** Stops the check at its next move. */
  signal?: AbortSignal;
}

/** What {@link checkEnvironment} found in an environment that it passed. */
export interface CheckResult {
  /** What is suspicious, but may be meant. */
  warnings: string[];
}

const optionsSchema = configSchema.pick({ maxTurns: true, stepTimeout: true, freshInstances: true })
  .extend({ text: z.enum(["terse", "full"]).default("terse") });

const INSTANCES = 6;
const OPENING_ACTIONS = 32;
/** A carelessly drawn secret may take several restarts of an instance to show. */
const RESTARTS = 10;
/** How many times running a difference must recur to count as shared state, not chance. */
const CONFIRMATIONS = 12;
const REWARD_MOVES = 20_000;
const LONG_ATTEMPT = 5000;
/** A slow environment gets fewer trials: each part of the check stops after this long. */
const PART_MILLISECONDS = 1000;

/**
 * Plays an environment at random to find what would silently spoil a run: a restart that is not the
 * same instance, state that open attempts share, a legal action that throws, a reward that is not
 * finite, and an attempt that hangs or never ends. It throws an {@link InputError} with the
 * instance, the step and the cause. `train` calls it before anything is written.
 *
 * @example
 * ```ts
 * import assert from "node:assert/strict";
 * import { checkEnvironment } from "./check.ts";
 *
 * let games = 0;
 * const check = checkEnvironment({
 *   name: "coin",
 *   rules: "call the coin",
 *   *play({ random }) {
 *     const actions = ["heads", "tails"], side = random.pick(actions);
 *     const won = side === (yield { observation: `game ${++games}`, actions });
 *     return { observation: side, reward: Number(won), won };
 *   },
 * });
 * await assert.rejects(check, /a restart is not the same instance/);
 * ```
 */
export async function checkEnvironment(
  env: Environment,
  { signal, ...options }: CheckOptions = {},
): Promise<CheckResult> {
  const defaults = checkEnvironmentShape(env, "env").defaults ?? {};
  const { freshInstances, ...limits } = validate(optionsSchema, {
    ...options,
    maxTurns: options.maxTurns ?? defaults.maxTurns,
    stepTimeout: options.stepTimeout ?? defaults.stepTimeout,
    freshInstances: options.freshInstances ?? defaults.freshInstances,
  }, "bad option");
  const trialOptions = { env, ...limits, signal, interruptsLoops: true };

  const trials: Trial[] = [];
  for (const index of whileThereIsTime(INSTANCES)) {
    trials.push(...await playTrials(trialOptions, [createStart(env, index), randomPolicy(index)]));
  }
  const [{ start, steps }] = trials;
  for (const index of whileThereIsTime(Math.min(steps[0].actions?.length ?? 0, OPENING_ACTIONS))) {
    await playTrials({ ...trialOptions, maxTurns: 1 }, [start, ({ actions }) => actions[index]]);
  }
  const chance = await checkRestarts(trialOptions, trials, freshInstances);
  if ((env.concurrency ?? Infinity) > 1) await checkIsolation(trialOptions, trials);
  const rewards = await checkRewards({ ...trialOptions, interruptsLoops: false });
  return { warnings: [chance, rewards].filter((warning) => warning !== undefined) };
}

/** Counts up to `count`, but stops after 2 once a part's time, times `factor`, is used up. */
function* whileThereIsTime(count: number, factor = (): number => 1): Generator<number> {
  const start = performance.now();
  for (let index = 0; index < count; index++) {
    if (index >= 2 && performance.now() - start > PART_MILLISECONDS * factor()) return;
    yield index;
  }
}

function createStart(env: Environment, index: number): Start {
  const seat = env.opponents && index % 2 === 1 ? "second" : "first";
  return { instance: instanceFor(hash(index), false), seat };
}

/** Plays a trial's actions again, beside any other attempts, and finds the first difference. */
async function replay(
  options: TrialOptions,
  { start, actions, steps }: Trial,
  ...others: [Start, Policy][]
): Promise<{ step: number; detail: string } | undefined> {
  const repeat: Policy = (turn, step) => {
    const action: string | undefined = actions[step];
    return action !== undefined && isLegal(turn, action) ? action : undefined;
  };
  const [again] = await playTrials(options, [start, repeat], ...others);
  for (const [step, first] of steps.entries()) {
    const second = again.steps[step] ?? {};
    for (const field of Object.keys({ ...first, ...second }) as (keyof typeof first)[]) {
      const [before, after] = [first, second].map((one) => JSON.stringify(one[field]) ?? "absent");
      if (before === after) continue;
      // Long texts are shown from shortly before the first character that differs.
      const from = Math.max(0, before.split("").findIndex((char, at) => char !== after[at]) - 40);
      const excerpt = (text: string): string =>
        (from > 0 ? "…" : "") + text.slice(from, from + 80) + (text.length > from + 80 ? "…" : "");
      return { step, detail: `${field} was ${excerpt(before)}, then ${excerpt(after)}` };
    }
  }
}

/** Refuses a restart with another opening. A later difference may be luck, and gives a warning. */
async function checkRestarts(
  options: TrialOptions,
  trials: readonly Trial[],
  freshInstances: boolean,
): Promise<string | undefined> {
  let warning: string | undefined;
  for (const index of whileThereIsTime(trials.length * RESTARTS)) {
    const trial = trials[index % trials.length], { instance } = trial.start;
    const difference = await replay({ ...options, interruptsLoops: index < trials.length }, trial);
    if (!difference) continue;
    const { step, detail } = difference;
    if (step === 0 && !freshInstances) {
      const cause = `a restart is not the same instance: ${detail}. Draw the instance from ` +
        "setup.random, or set freshInstances if every attempt should get a new one";
      throw stepError(options.env, instance, step, cause);
    }
    warning ??=
      `${options.env.name} answered the same actions differently at instance ${instance}, ` +
      `step ${step}: ${detail}. One seed will not repeat a run. Draw luck from setup.dice, and ` +
      "a secret that the agent should find from setup.random, or each attempt gets a new one";
  }
  return warning;
}

/** Refuses an environment in which a trial goes differently beside another attempt than alone. */
async function checkIsolation(options: TrialOptions, trials: readonly Trial[]): Promise<void> {
  for (const index of whileThereIsTime(trials.length)) {
    const trial = trials[index];
    const other = index % 3 === 1 ? trial.start : createStart(options.env, INSTANCES + 2 * index);
    const replayBeside = (): ReturnType<typeof replay> =>
      replay(options, trial, [other, randomPolicy(hash(index))]);
    const difference = await replayBeside().catch((error) => {
      if (!(error instanceof InputError)) throw error;
      const message = `${error.message}. Another attempt was open: do they share state?`;
      throw new InputError(message, { cause: error.cause });
    });
    let confirmed = 0;
    while (difference && !await replay(options, trial) && await replayBeside()) {
      if (++confirmed < CONFIRMATIONS) continue;
      const cause =
        "attempts that are open at once share state: played alone and then beside another, " +
        `${difference.detail}. Keep an attempt's state inside play(), or set concurrency to 1`;
      throw stepError(options.env, trial.start.instance, difference.step, cause);
    }
  }
}

/** Plays until attempts have both ended and differed in reward, without which nothing is learned. */
async function checkRewards(options: TrialOptions): Promise<string | undefined> {
  const { env, maxTurns, text } = options, results = new Set<string>();
  // Random play cannot write, so it says nothing of such an environment's rewards.
  if (env.freeText !== undefined) return undefined;
  const statesMaxTurns = env.defaults?.maxTurns !== undefined;
  let moves = 0, attempts = 0, someEnded = false, isOpenEnded = false;
  // A pretrained model or a demonstration may find the way out that random play does not.
  const looksEndless = (): boolean =>
    !someEnded && results.size === 1 && !statesMaxTurns &&
    text === "terse" && !isOpenEnded && !env.demonstrate;
  for (const index of whileThereIsTime(Infinity, () => looksEndless() ? 10 : 1)) {
    const [{ steps, hasEnded }] = await playTrials(options, [
      createStart(env, index),
      randomPolicy(hash(index, 1)),
    ]);
    results.add(`${hasEnded} ${steps.reduce((sum, { reward }) => sum + reward!, 0)}`);
    someEnded ||= hasEnded;
    isOpenEnded ||= steps.some(({ open, lenient }) => open || lenient);
    attempts++;
    if (someEnded && results.size > 1) return undefined;
    if ((moves += steps.length) >= REWARD_MOVES) break;
  }
  const sample = `${attempts} random attempts at ${env.name}`;
  const flat = results.size === 1 ? ", and all earned the same reward" : "";
  if (someEnded) return `${sample} all earned the same reward, so training may find no signal`;

  if (statesMaxTurns && !flat) return undefined;
  const unended = `none of ${sample} ended within maxTurns (${maxTurns})${flat}`;
  if (looksEndless() && moves >= REWARD_MOVES) {
    const longer = { ...options, maxTurns: Math.max(LONG_ATTEMPT, maxTurns) };
    const [{ start, actions, hasEnded }] = await playTrials(longer, [
      createStart(env, 0),
      randomPolicy(0),
    ]);
    if (hasEnded) return `${unended}. One took ${actions.length} turns: raise maxTurns`;
    const cause =
      `the attempt never ends: ${unended}. Return an outcome from play(), or, if the turn ` +
      "limit is meant to end it, state maxTurns in the environment's defaults";
    throw stepError(env, start.instance, actions.length, cause);
  }
  return `${unended}. An attempt that is cut short counts as lost`;
}
