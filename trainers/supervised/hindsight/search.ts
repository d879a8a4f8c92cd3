/**
 * Searches one attempt for its best line of play, by the environment's rewards alone. The seed fixes
 * the secret, the dice and the opponent's draws, so the search may edit its best line and try again.
 */

import type { Turn } from "../../../envs/environment.ts";
import type { RandomStream } from "../../../kernels/random.ts";
import type { Attempt } from "../../rollout/attempts.ts";
import { canChoose, countChoices, editAction, exploringAction } from "./actions.ts";

/** Picks the action for a turn, given how many moves came before. */
export type Chooser = (turn: Turn, step: number) => string;

/** Plays one and the same attempt from its start. */
export type Simulator = (choose: Chooser) => Promise<Attempt>;

export interface SearchLimits {
  /** The most moves in all. */
  maxMoves: number;
  /** Once rewards have differed, the most lines in a row that may gain nothing. */
  patience: number;
}

export interface SearchResult {
  best: Attempt;
  /** Whether any two lines earned different rewards. */
  hasSignal: boolean;
  /** The least patience with which the search would have found as good a line. */
  patienceNeeded: number;
}

/** However patient, a search ends after trying each edit of one move about this often in vain. */
const TRIES_PER_EDIT = { withSignal: 3, withoutSignal: 16 };

/** Random lines, then the greedy line that they suggest, and then hill climbing. */
export async function searchAttempt(
  simulate: Simulator,
  start: Attempt,
  { maxMoves, patience }: SearchLimits,
  random: RandomStream,
): Promise<SearchResult> {
  const result = { best: start, hasSignal: false, patienceNeeded: 0 };
  if (start.moves.length === 0) return result;
  let moves = 0, failures = 0;
  const tryLine = async (choose: Chooser): Promise<Attempt> => {
    const attempt = await simulate(choose), { best, hasSignal } = result;
    const order = compareAttempts(attempt, best);
    moves += attempt.moves.length + 1;
    result.hasSignal ||= compareRewards(attempt.reward, best.reward) !== 0;
    if (order > 0 && hasSignal) {
      result.patienceNeeded = Math.max(result.patienceNeeded, failures + 1);
    }
    failures = order > 0 || result.hasSignal !== hasSignal ? 0 : failures + 1;
    // Taking equals too lets the search drift across a plateau.
    if ((order || compareProgress(attempt, best)) >= 0) result.best = attempt;
    return attempt;
  };
  const mayGoOn = (): boolean => {
    const edits = countEdits(result.best);
    const limit = result.hasSignal
      ? Math.min(patience, TRIES_PER_EDIT.withSignal * edits)
      : TRIES_PER_EDIT.withoutSignal * edits;
    return moves < maxMoves && failures < limit;
  };

  const table = new StepRewards(start), lines = countEdits(start) / start.moves.length;
  for (let line = 1; line < lines && moves < maxMoves / 2 && mayGoOn(); line++) {
    table.add(await tryLine((turn, step) => table.untried(turn, step, random)));
  }
  await tryLine((turn, step) => table.greedy(turn, step) ?? exploringAction(turn, random));
  while (mayGoOn()) await tryLine(randomEdit(result.best, random));
  return result;
}

/** Compares rewards, and ignores the rounding by which equal sums differ. */
export function compareRewards(a: number, b: number): number {
  return Math.abs(a - b) <= 1e-9 * Math.max(Math.abs(a), Math.abs(b)) ? 0 : Math.sign(a - b);
}

/** Positive if `a` is better: by reward, then by being won, and among wins by being shorter. */
export function compareAttempts(a: Attempt, b: Attempt): number {
  return compareRewards(a.reward, b.reward) || Number(a.outcome.won) - Number(b.outcome.won) ||
    (a.outcome.won ? b.moves.length - a.moves.length : 0);
}

/** Among equal failures, the one that lasted longer or saw more is more likely near a reward. */
function compareProgress(a: Attempt, b: Attempt): number {
  const seen = ({ moves }: Attempt): number =>
    new Set(moves.map(({ turn }) => turn.state ?? turn.observation)).size;
  return a.moves.length - b.moves.length || (a.moves.length > 2 ? seen(a) - seen(b) : 0);
}

function countEdits({ moves }: Attempt): number {
  return moves.reduce((sum, { turn }) => sum + countChoices(turn), 0);
}

/** What each action paid at once at each step. Where moves are paid one by one, that is a good line. */
class StepRewards {
  readonly #steps: Map<string, number>[] = [];

  constructor(first: Attempt) {
    this.add(first);
  }

  add({ moves }: Attempt): void {
    moves.forEach(({ text, reward }, step) => (this.#steps[step] ??= new Map()).set(text, reward));
  }

  /** A random action, or the next in the list that has not been tried at this step. */
  untried(turn: Turn, step: number, random: RandomStream): string {
    const drawn = exploringAction(turn, random), tried = this.#steps[step], { actions } = turn;
    if (!tried?.has(drawn)) return drawn;
    const from = actions.indexOf(drawn), isNew = (action: string): boolean => !tried.has(action);
    return actions.find((action, at) => at > from && isNew(action)) ?? actions.find(isNew) ?? drawn;
  }

  greedy(turn: Turn, step: number): string | undefined {
    const paid = [...this.#steps[step] ?? []].sort((a, b) => b[1] - a[1]);
    return paid.find(([action]) => canChoose(turn, action))?.[0];
  }
}

const EDITS = ["replace", "replace", "replace", "delete", "insert", "repeat", "restart"] as const;

/** Follows a line up to a random move, and edits it there. Where the rest is not legal, it explores. */
function randomEdit({ moves }: Attempt, random: RandomStream): Chooser {
  const at = random.int(moves.length), edit = random.pick(EDITS);
  let previous: string | undefined;
  const planned = (turn: Turn, step: number): string | undefined => {
    if (step < at) return moves[step].text;
    switch (edit) {
      case "replace":
        return step === at ? editAction(turn, moves[at].text, random) : moves[step]?.text;
      case "delete":
        return moves[step + 1]?.text;
      case "insert":
        return step === at ? undefined : moves[step - 1]?.text;
      case "repeat":
        return step === at ? undefined : previous;
      case "restart":
        return undefined;
    }
  };
  return (turn, step) => {
    const action = planned(turn, step);
    return previous = canChoose(turn, action) ? action : exploringAction(turn, random);
  };
}
