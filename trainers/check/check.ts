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
import {
  atRandom,
  type Chooser,
  playTrials,
  type Start,
  type Subject,
  type Trial,
} from "./trial.ts";

/** The terms of the run. By default, the environment's own `defaults`, else the general ones. */
export interface CheckOptions {
  /** The wording to try. Default `terse`. */
  text?: "terse" | "full";
  /** The most turns in an attempt. */
  maxTurns?: number;
  /** The seconds that a step may take. */
  stepTimeout?: number;
  /** Whether each attempt draws a new instance, so that none is ever restarted. */
  freshInstances?: boolean;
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
/** To be mistaken for a fault, chance would have to go two ways by turns this many times. */
const CONFIRMATIONS = 12;
const SURVEY_MOVES = 20_000;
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
 * const check = checkEnvironment({
 *   name: "coin",
 *   rules: "call the coin",
 *   *play() {
 *     const side = Math.random() < 0.5 ? "heads" : "tails";
 *     const won = side === (yield { observation: "call", actions: ["heads", "tails"] });
 *     return { observation: side, reward: Number(won), won };
 *   },
 * });
 * await assert.rejects(check, /a restart is not the same instance/);
 * ```
 */
export async function checkEnvironment(
  env: Environment,
  options: CheckOptions = {},
): Promise<CheckResult> {
  const defaults = checkEnvironmentShape(env, "env").defaults ?? {};
  const { freshInstances, ...terms } = validate(optionsSchema, {
    ...options,
    maxTurns: options.maxTurns ?? defaults.maxTurns,
    stepTimeout: options.stepTimeout ?? defaults.stepTimeout,
    freshInstances: options.freshInstances ?? defaults.freshInstances,
  }, "bad option");
  const subject = { env, ...terms, interrupt: true };

  const lines: Trial[] = [];
  for (const index of whileThereIsTime(INSTANCES)) {
    lines.push(...await playTrials(subject, [startOf(env, index), atRandom(index)]));
  }
  await tryOpeningActions(subject, lines[0]);
  const chance = await checkRestarts(subject, lines, freshInstances);
  if ((env.concurrency ?? Infinity) > 1) await checkIsolation(subject, lines);
  const signal = await survey({ ...subject, interrupt: false });
  return { warnings: [chance, signal].filter((warning) => warning !== undefined) };
}

function* whileThereIsTime(count: number, patience = (): number => 1): Generator<number> {
  const start = performance.now();
  for (let index = 0; index < count; index++) {
    if (index >= 2 && performance.now() - start > PART_MILLISECONDS * patience()) return;
    yield index;
  }
}

function startOf(env: Environment, index: number): Start {
  const seat = env.opponents && index % 2 === 1 ? "second" : "first";
  return { instance: instanceFor(hash(index), false), seat };
}

/** Takes the same actions for as long as they are legal. */
function repeating({ actions }: Pick<Trial, "actions">): Chooser {
  return ({ actions: listed, open }, step) => {
    const action: string | undefined = actions[step];
    const isLegal = listed.includes(action) || (open && action?.startsWith(open.prefix));
    return isLegal ? action : undefined;
  };
}

async function tryOpeningActions(subject: Subject, { start, reports }: Trial): Promise<void> {
  const count = Math.min(JSON.parse(reports[0]).actions?.length ?? 0, OPENING_ACTIONS);
  for (const index of whileThereIsTime(count)) {
    await playTrials({ ...subject, maxTurns: 1 }, [start, ({ actions }) => actions[index]]);
  }
}

interface Difference {
  step: number;
  /** The first field that differs, with both values. */
  detail: string;
}

function differenceOf(first: Trial, second: Trial): Difference | undefined {
  const step = first.reports.findIndex((report, index) => report !== second.reports[index]);
  if (step < 0) return undefined;
  const [one, other] = [first, second].map(({ reports }) => JSON.parse(reports[step] ?? "{}"));
  const shown = (value: unknown): string => JSON.stringify(value) ?? "absent";
  const field = Object.keys({ ...one, ...other }).find((key) =>
    shown(one[key]) !== shown(other[key])
  )!;
  const [before, after] = [shown(one[field]), shown(other[field])];
  // Long texts are shown from shortly before the place where they part.
  const from = Math.max(0, before.split("").findIndex((letter, at) => letter !== after[at]) - 40);
  const excerpt = (text: string): string =>
    (from > 0 ? "…" : "") + text.slice(from, from + 80) + (text.length > from + 80 ? "…" : "");
  return { step, detail: `${field} was ${excerpt(before)}, then ${excerpt(after)}` };
}

async function checkRestarts(
  subject: Subject,
  lines: readonly Trial[],
  freshInstances: boolean,
): Promise<string | undefined> {
  // A secret that was drawn carelessly may take many restarts to show.
  let suspect = lines.every(drawsItsSecretUnseeded);
  let warning: string | undefined;
  for (const index of whileThereIsTime(lines.length * (suspect ? 50 : 1))) {
    const line = lines[index % lines.length], repeat = repeating(line), goOn = atRandom(index);
    // A restart that outlives its line may be the first to reach a later roll of the dice.
    const choose: Chooser = (turn, step) => repeat(turn, step) ?? goOn(turn, step);
    const [again] = await playTrials(subject, [line.start, choose]);
    const difference = differenceOf(line, again);
    if (!difference) continue;
    const { step, detail } = difference;
    suspect &&= !freshInstances && step > 0 && await openingDrawsDecide(subject, [line, again]);
    if (suspect || (step === 0 && !freshInstances)) {
      throw line.fault(
        `a restart is not the same instance: ${detail}. Draw the instance from setup.random, ` +
          "or set freshInstances if every attempt should get a new one",
        step,
      );
    }
    warning ??= `${subject.env.name} answered the same actions differently at instance ` +
      `${line.start.instance}, step ${step}: ${detail}. That is fine if chance is part of the ` +
      "game, but one seed will not repeat a run, and nothing hidden may change on a restart";
  }
  return warning;
}

/** Whether all the chance that was seen came from `Math.random`, and before the first turn. */
function drawsItsSecretUnseeded({ isSeeded, openingDraws, drawsLater }: Trial): boolean {
  return !isSeeded && openingDraws.length > 0 && !drawsLater;
}

/**
 * Whether each trial goes the same way whenever its opening gets the same draws. Dice behind an
 * `await` or on a server cannot be seen, and show only in this way.
 */
async function openingDrawsDecide(subject: Subject, trials: readonly Trial[]): Promise<boolean> {
  if (!trials.every(drawsItsSecretUnseeded)) return false;
  for (let round = 0; round < CONFIRMATIONS; round++) {
    for (const trial of trials) {
      const start = { ...trial.start, draws: trial.openingDraws };
      const [again] = await playTrials(subject, [start, repeating(trial)]);
      if (differenceOf(trial, again)) return false;
    }
  }
  return true;
}

/** A line must go the same way beside another attempt as it does alone. */
async function checkIsolation(subject: Subject, lines: readonly Trial[]): Promise<void> {
  for (const index of whileThereIsTime(lines.length)) {
    const line = lines[index];
    const neighbour = index % 3 === 1 ? line.start : startOf(subject.env, INSTANCES + 2 * index);
    const replay = async (inCompany: boolean): Promise<Difference | undefined> => {
      const company = inCompany ? [[neighbour, atRandom(hash(index))] as const] : [];
      const [again] = await playTrials(subject, [line.start, repeating(line)], ...company);
      return differenceOf(line, again);
    };
    const difference = await replay(true).catch((error) => {
      if (!(error instanceof InputError)) throw error;
      const message = `${error.message}. Another attempt was open: do they share state?`;
      throw new InputError(message, { cause: error.cause });
    });
    let confirmed = 0;
    while (difference && !await replay(false) && await replay(true)) {
      if (++confirmed < CONFIRMATIONS) continue;
      throw line.fault(
        "attempts that are open at once share state: played alone and then beside another, " +
          `${difference.detail}. Keep an attempt's state inside play(), or set concurrency to 1`,
        difference.step,
      );
    }
  }
}

/** Plays until attempts have both ended and differed in reward, without which nothing is learned. */
async function survey(subject: Subject): Promise<string | undefined> {
  const { env, maxTurns, text } = subject, results = new Set<string>();
  const isMeant = env.defaults?.maxTurns !== undefined;
  let moves = 0, attempts = 0, someEnded = false, isOpenEnded = false;
  // A pretrained model or a demonstration may find the way out that random play does not.
  const looksEndless = (): boolean =>
    !someEnded && results.size === 1 && !isMeant &&
    text === "terse" && !isOpenEnded && !env.demonstrate;
  for (const index of whileThereIsTime(Infinity, () => looksEndless() ? 10 : 1)) {
    const [trial] = await playTrials(subject, [startOf(env, index), atRandom(hash(index, 1))]);
    results.add(`${!!trial.outcome} ${trial.reward}`);
    someEnded ||= !!trial.outcome;
    isOpenEnded ||= trial.isOpenEnded;
    attempts++;
    if (someEnded && results.size > 1) return undefined;
    if ((moves += trial.reports.length) >= SURVEY_MOVES) break;
  }
  const sample = `${attempts} random attempts at ${env.name}`;
  const flat = results.size === 1 ? ", and all earned the same reward" : "";
  if (someEnded) return `${sample} all earned the same reward, so training may find no signal`;

  if (isMeant && !flat) return undefined;
  const unended = `none of ${sample} ended within maxTurns (${maxTurns})${flat}`;
  if (looksEndless() && moves >= SURVEY_MOVES) {
    const patient = { ...subject, maxTurns: Math.max(LONG_ATTEMPT, maxTurns) };
    const [long] = await playTrials(patient, [startOf(env, 0), atRandom(0)]);
    if (long.outcome) return `${unended}. One took ${long.actions.length} turns: raise maxTurns`;
    throw long.fault(
      `the attempt never ends: ${unended}. Return an outcome from play(), or, if the turn limit ` +
        "is meant to end it, state maxTurns in the environment's defaults",
      long.actions.length,
    );
  }
  return `${unended}. An attempt that is cut short counts as lost`;
}
