/** Checks the turns and outcomes that an environment returns. */

import type { NumberRange, Outcome, Turn } from "./environment.ts";
import { MAX_DECIMALS, MAX_MAGNITUDE, MAX_NUMBERS, unitBounds } from "./numeric_actions.ts";

/** Rewards are summed and squared in f32. */
const MAX_REWARD = 1e9;

function checkObservationAndReward(value: Turn | Outcome, kind: string, reward: unknown): void {
  if (typeof value?.observation !== "string") {
    throw new Error(`${kind} needs an observation that is a string`);
  }
  if (typeof reward !== "number" || !(Math.abs(reward) <= MAX_REWARD)) {
    throw new Error(`the reward is ${String(reward)}, not a finite number within ±${MAX_REWARD}`);
  }
}

function isStringArray(value: unknown): boolean {
  return Array.isArray(value) && value.every((item) => typeof item === "string");
}

function isRange(range: NumberRange): boolean {
  const { min, max, decimals = 0, name = "", ...others } = range ?? {};
  return [min, max].every((end) => typeof end === "number" && Math.abs(end) <= MAX_MAGNITUDE) &&
    Number.isInteger(decimals) && decimals >= 0 && decimals <= MAX_DECIMALS &&
    typeof name === "string" && Object.keys(others).length === 0;
}

export function checkNumbers(numbers: readonly NumberRange[]): void {
  const count = Array.isArray(numbers) ? numbers.length : 0;
  if (count < 1 || count > MAX_NUMBERS || !numbers.every(isRange)) {
    throw new Error(
      `numbers must be an array of 1 to ${MAX_NUMBERS} ranges such as { min: 0, max: 1, decimals: 2 }, ` +
        `within ±${MAX_MAGNITUDE} and with at most ${MAX_DECIMALS} decimals`,
    );
  }
  for (const range of numbers) {
    const [low, high] = unitBounds(range), { min, max, decimals = 0 } = range;
    if (low > high) throw new Error(`no number with ${decimals} decimals is from ${min} to ${max}`);
  }
}

export function checkTurn(turn: Turn): void {
  checkObservationAndReward(turn, "a turn", turn?.reward ?? 0);
  const { actions, open, numbers, lenient, state = "", task = "" } = turn;
  if (
    open && !(isStringArray([open.prefix, open.suffix]) && isStringArray(open.words) &&
      open.words.every((word) => /^\S+$/.test(word)) && (open.maxWords ?? 1) >= 1)
  ) {
    throw new Error("an open action needs a prefix, a suffix, and words that hold no space");
  }
  if (numbers !== undefined) checkNumbers(numbers);
  if (!isStringArray(actions) || !(actions.length || open?.words.length || numbers || lenient)) {
    throw new Error(
      "a turn needs actions: an array of at least one string, or an empty one beside numbers",
    );
  }
  if (typeof state !== "string" || typeof task !== "string") {
    throw new Error("a turn's state and task must be strings");
  }
}

export function checkOutcome(outcome: Outcome): void {
  checkObservationAndReward(outcome, "the returned outcome", outcome?.reward);
  if (typeof outcome.won !== "boolean") {
    throw new Error("the returned outcome needs won: true or false");
  }
}
