/** Checks the turns and outcomes that an environment returns. */

import type { Outcome, Turn } from "./environment.ts";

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

export function checkTurn(turn: Turn): void {
  checkObservationAndReward(turn, "a turn", turn?.reward ?? 0);
  const { actions, open, state = "", task = "" } = turn;
  if (
    open && !(isStringArray([open.prefix, open.suffix]) && isStringArray(open.words) &&
      open.words.every((word) => /^\S+$/.test(word)) && (open.maxWords ?? 1) >= 1)
  ) {
    throw new Error("an open action needs a prefix, a suffix, and words that hold no space");
  }
  if (!isStringArray(actions) || actions.length + (open?.words.length ?? 0) === 0) {
    throw new Error("a turn needs actions: an array of at least one string");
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
